"""What serves one platform, and how a fault reaches the person who met it."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
from anyio.abc import TaskGroup

from bot.agent.signal import CancelSignal
from bot.branches.branch import Branch
from bot.branches.services import Services
from bot.chat.access import Access
from bot.chat.events import ChatEvent, MessageEvent, SlashCommandEvent, UserEvent
from bot.chat.job_records import JobSpec, PostMessage, Requester
from bot.chat.jobs import Job, JobQueue
from bot.chat.platform import Platform, PlatformUnavailable, RateLimited
from bot.chat.records import address
from bot.chat.sender import Sender
from bot.forge.github.repository import GitHub
from bot.problem import explain
from bot.render.page import Button, Page
from bot.render.phrases import clip
from bot.render.text.blocks import Text

log = logging.getLogger(__name__)

_ECHO = 600  # characters
_WHISPER_SECONDS = 900  # for as long as Discord takes an answer to an interaction
Task = Callable[[], Awaitable[object]]


@dataclass
class ChatContext:
    platform: Platform
    access: Access
    services: Services
    github: GitHub
    outbox: Sender
    duties: JobQueue
    tasks: TaskGroup
    """Owns the work that is allowed to finish when the bot shuts down."""
    shutdown: CancelSignal = field(default_factory=CancelSignal)
    closed: bool = False

    @property
    def closing(self) -> bool:
        return self.shutdown.cancelled

    def origin(self, act: UserEvent) -> str:
        name = act.post if isinstance(act, MessageEvent) else act.id
        return address(self.platform.name, act.place.channel, name)

    def quote(self, command: SlashCommandEvent) -> str:
        """A slash command leaves no post, so the bot repeats it for the others."""
        return f"{command.author.name}: {clip(self.services.secrets.mask(command.text), _ECHO)}"

    def require_budget(self, act: ChatEvent) -> None:
        self.services.ledger.check(act.author.id)

    async def attend(self, act: ChatEvent, task: Task) -> None:
        """Do something for a person. If it fails they are told why, and the bot serves on."""
        try:
            await task()
        except Exception as error:
            reason = self.services.secrets.mask(explain(error))
            log.info("%s in %s: %s", self.platform.name, act.place.channel, reason)
            await self.reply_ephemeral(act, reason)

    def later(self, act: ChatEvent, task: Task) -> None:
        """Like `attend`, but the thread's next message need not wait for the platform."""
        if not self.closed:
            self.tasks.start_soon(self.attend, act, task)

    def tell(self, branch: Branch, act: ChatEvent, text: Text, *buttons: Button) -> None:
        """Owe a branch's thread a message."""
        self.duties.owe(branch, act, PostMessage(pages=tuple(self.outbox.pages(text, *buttons))))

    def report(self, duty: Job[JobSpec], text: str) -> None:
        """End a job with a message."""
        with duty.branch.log.together():
            duty.settle()
            self.tell(duty.branch, duty.act, text)

    def on_behalf_of(self, asker: Requester) -> ChatEvent:
        """For work on behalf of someone whom there is no private way to answer any more."""

        async def whisper(page: Page) -> None:
            await self.outbox.post(asker.place, replace(page, mention=asker.person.id))

        return ChatEvent(
            place=asker.place, author=asker.person, shared=asker.shared, reply_ephemeral=whisper
        )

    async def reply_ephemeral(self, act: ChatEvent, text: Text) -> None:
        await self.whisper_pages(act, self.outbox.pages(text))

    async def whisper_pages(self, act: ChatEvent, pages: list[Page]) -> None:
        """Tell one person alone. In an outage, that goes on without holding up the caller."""
        for at, page in enumerate(pages):
            try:
                await act.reply_ephemeral(page)
            except (RateLimited, PlatformUnavailable):
                self.later(act, partial(self._whisper_after_outage, act, pages[at:]))
                return
            except Exception as error:
                _log_untold(act, page, explain(error))
                return

    async def _whisper_after_outage(self, act: ChatEvent, pages: list[Page]) -> None:
        reason = "The platform could not be reached."
        with self.shutdown.scope(), anyio.move_on_after(_WHISPER_SECONDS):
            try:
                for page in pages:
                    await self.outbox.send("post", act.place, partial(act.reply_ephemeral, page))
                return
            except Exception as error:
                reason = explain(error)
        _log_untold(act, pages[0], reason)

    def acknowledge(self, act: UserEvent) -> None:
        if isinstance(act, MessageEvent):
            self.later(act, lambda: self.outbox.mark_received(act.place, act.post))


def _log_untold(act: ChatEvent, page: Page, reason: str) -> None:
    log.warning("%s could not be told %r: %s", act.author.name, page.text, reason)
