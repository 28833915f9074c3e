"""What serves one platform, and how a fault reaches the person who met it."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from anyio.abc import TaskGroup

from bot.branches.services import Services
from bot.chat.access import Access
from bot.chat.incoming import Act, Commanded, Incoming, Said
from bot.chat.outbox import Outbox
from bot.chat.platform import Platform, RateLimited, Refused, Unavailable
from bot.chat.records import address
from bot.forge.github import GitHub
from bot.problem import explain
from bot.render.phrases import clip

log = logging.getLogger(__name__)

_ECHO = 600  # characters
Job = Callable[[], Awaitable[object]]


@dataclass
class Desk:
    platform: Platform
    access: Access
    services: Services
    github: GitHub
    outbox: Outbox
    tasks: TaskGroup
    """Owns the work that is allowed to finish when the bot shuts down."""
    closing: bool = False
    closed: bool = False

    def origin(self, act: Incoming) -> str:
        name = act.post if isinstance(act, Said) else act.id
        return address(self.platform.name, act.place.channel, name)

    def quote(self, command: Commanded) -> str:
        """A slash command leaves no post, so the bot repeats it for the others."""
        return f"{command.author.name}: {clip(self.services.secrets.mask(command.text), _ECHO)}"

    def require_budget(self, act: Act) -> None:
        self.services.ledger.check(act.author.id)

    async def attend(self, act: Act, job: Job) -> None:
        """Do something for a person. If it fails they are told why, and the bot serves on."""
        try:
            await job()
        except Exception as error:
            reason = self.services.secrets.mask(explain(error))
            log.info("%s in %s: %s", self.platform.name, act.place.channel, reason)
            await self.whisper(act, reason)

    def later(self, act: Act, job: Job) -> None:
        """Like `attend`, but the thread's next message need not wait for the platform."""
        if not self.closed:
            self.tasks.start_soon(self.attend, act, job)

    async def whisper(self, act: Act, text: str) -> None:
        try:
            for page in self.outbox.pages(text):
                await act.whisper(page)
        except (Refused, RateLimited, Unavailable) as error:
            log.warning("%s could not be told %r: %s", act.author.name, text, error)
        except Exception as error:
            explain(error)

    def acknowledge(self, act: Incoming) -> None:
        if isinstance(act, Said):
            self.later(act, lambda: self.outbox.receipt(act.place, act.post))
