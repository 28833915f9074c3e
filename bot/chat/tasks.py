"""The background tasks of one platform, and how their errors reach the person who asked."""

import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from bot.agent.signal import CancelSignal
from bot.chat.events import ChatEvent
from bot.chat.platform import PlatformUnavailable, RateLimited
from bot.chat.sender import Sender
from bot.problem import explain
from bot.render.page import Page
from bot.render.text.blocks import MessageText
from bot.secrets import Secrets

log = logging.getLogger(__name__)

_EPHEMERAL_SECONDS = 900  # for as long as Discord takes an answer to an interaction
Task = Callable[[], Coroutine[Any, Any, object]]


class ChatTasks:
    """Owns the tasks that a shutdown gives some time to finish."""

    def __init__(self, group: TaskGroup, sender: Sender, secrets: Secrets) -> None:
        self.shutdown = CancelSignal()
        """Set when the shutdown begins. Tasks may still be started until `close`."""
        self._group = group
        self._sender = sender
        self._secrets = secrets
        self._is_closed = False

    @property
    def is_shutting_down(self) -> bool:
        return self.shutdown.cancelled

    def close(self) -> None:
        """Start no more tasks, because the task group has ended."""
        self._is_closed = True

    def start(self, task: Task) -> None:
        """Start a task that handles its own errors. After `close`, this does nothing."""
        if not self._is_closed:
            self._group.start_soon(task)

    def spawn(self, event: ChatEvent, task: Task) -> None:
        """Start a task for an event, and report its error to the event's author."""
        self.start(partial(self.run_reporting_errors, event, task))

    async def run_reporting_errors(self, event: ChatEvent, task: Task) -> None:
        """Run a task for an event. If it fails, tell the event's author why, and raise nothing."""
        try:
            await task()
        except Exception as error:
            reason = explain(error)
            log.info("%s in %s: %s", self._sender.platform.name, event.place.channel, reason)
            await self.reply_ephemeral(event, reason)

    async def reply_ephemeral(self, event: ChatEvent, text: MessageText) -> None:
        """Send a text to the event's author alone."""
        await self.reply_ephemeral_pages(event, self._sender.pages(self._secrets, text))

    async def reply_ephemeral_pages(self, event: ChatEvent, pages: list[Page]) -> None:
        """Send pages to the event's author alone. In an outage, a task of its own keeps trying."""
        for at, page in enumerate(pages):
            try:
                await event.reply_ephemeral(page)
            except (RateLimited, PlatformUnavailable):
                self.spawn(event, partial(self._reply_after_outage, event, pages[at:]))
                return
            except Exception as error:
                _log_undelivered(event, page, explain(error))
                return

    async def _reply_after_outage(self, event: ChatEvent, pages: list[Page]) -> None:
        reason = "The platform could not be reached."
        with self.shutdown.scope(), anyio.move_on_after(_EPHEMERAL_SECONDS):
            try:
                for page in pages:
                    await self._sender.send(
                        "post", event.place, partial(event.reply_ephemeral, page)
                    )
                return
            except Exception as error:
                reason = explain(error)
        _log_undelivered(event, pages[0], reason)


def _log_undelivered(event: ChatEvent, page: Page, reason: str) -> None:
    log.warning("%s could not be told %r: %s", event.author.name, page.text, reason)
