"""Whoever is watching a branch, for what is no event of the agent's."""

from typing import Protocol

from bot.problem import Problem
from bot.workspace.config import Propose, Send


class BranchObserver(Protocol):
    is_thread: bool
    """Whether they have a thread, with its commands, buttons and attachments."""

    def tell(self, text: str) -> None:
        """Something that they must learn, in plain text."""

    def announce(self, text: str) -> None:
        """Like `tell`, for what they must still learn if forkbot goes down first."""

    def show_cloning(self, progress: str | None) -> None:
        """How far the repository's first fetch is, or None once it is over."""

    def show_setup(self, output: str | None) -> None:
        """The latest lines of the repository's setup, or None once it is over."""

    def show_place(self, place: int | None) -> None:
        """The run's place among those that wait for their turn, or None once that has come."""

    def show_summarising(self, going_on: bool) -> None:
        """The run waits for a summary of its conversation, or does so no longer."""

    def ask_about(self, host: str) -> bool:
        """Ask whether the sandbox may reach a host. False if nobody can be asked."""

    def tell_of_host(self, text: str) -> None:
        """Say why the sandbox cannot reach a host. The text may end with a setting to copy."""

    async def take(self, offer: Send | Propose) -> str:
        """Take what the agent hands over, and return the reply. A `Problem` tells it why not."""


class NullObserver:
    is_thread = False

    def tell(self, text: str) -> None:
        pass

    def announce(self, text: str) -> None:
        self.tell(text)

    def show_cloning(self, progress: str | None) -> None:
        pass

    def show_setup(self, output: str | None) -> None:
        pass

    def show_place(self, place: int | None) -> None:
        pass

    def show_summarising(self, going_on: bool) -> None:
        pass

    def ask_about(self, host: str) -> bool:
        return False

    def tell_of_host(self, text: str) -> None:
        self.tell(text)

    async def take(self, offer: Send | Propose) -> str:
        raise Problem("There is no thread here to post in. Say it in your answer instead.")
