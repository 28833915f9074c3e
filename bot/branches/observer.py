"""The observer of a branch: whoever is shown its notices, and can be asked about its sandbox."""

from typing import NamedTuple, Protocol

from bot.notices import Notice
from bot.problem import Problem
from bot.workspace.api import McpCall, NoticeBody, Offer, QuestionAnswer, QuestionBody


class Audience(NamedTuple):
    """The channel in which a branch's work is shown."""

    channel: str
    shared: bool
    """Whether another organisation is in it."""


class BranchObserver(Protocol):
    """Shows a branch's notices to people, and passes the sandbox's requests on to them."""

    is_thread: bool
    """Whether the people have a chat thread, with its commands, buttons and attachments."""

    @property
    def audience(self) -> Audience | None:
        """None outside chat."""

    def notify(self, notice: Notice) -> None:
        """Show a notice. Callers use `Branch.notify`, which masks it first."""

    def ask_about_host(self, host: str) -> bool:
        """Ask whether the sandbox may reach a host. Return False if nobody can be asked."""

    def ask_about_call(self, call: McpCall) -> None:
        """Ask whether an MCP call may be made, or raise a `Problem` if nobody can be asked."""

    async def accept_offer(self, offer: Offer) -> str:
        """Handle the agent's file or proposal. Return the reply to it, or raise a `Problem`."""


class TrialObserver(Protocol):
    """Handles the events of a trial's workspace, in place of the branch."""

    def notify(self, notice: NoticeBody) -> None: ...

    async def answer(self, question: QuestionBody) -> QuestionAnswer: ...


class NullObserver:
    """The observer of a branch that nobody is watching."""

    is_thread = False
    audience: Audience | None = None

    def notify(self, notice: Notice) -> None:
        pass

    def ask_about_host(self, host: str) -> bool:
        return False

    def ask_about_call(self, call: McpCall) -> None:
        raise Problem(
            "That call needs a person's approval, and nobody can be asked here. "
            "Say in your answer what you would have called."
        )

    async def accept_offer(self, offer: Offer) -> str:
        raise Problem("There is no thread here to post in. Say it in your answer instead.")
