"""`Sender`: makes calls to a platform within its rate limits, and retries those that fail."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import repeat
from typing import TypeVar

import anyio
from cachetools import LRUCache

from bot.chat.events import MessageEvent, Place
from bot.chat.platform import (
    CallKind,
    Platform,
    PlatformRefused,
    PlatformUnavailable,
    RateLimited,
    Urgency,
)
from bot.chat.rate_limits import RateLimiter, Scheduler, retry
from bot.render.page import Button, Page
from bot.render.posts import as_pages, plain_pages
from bot.render.text.blocks import Block, Link, MessageText, parts_of
from bot.render.text.paging import paginate
from bot.secrets import Secrets
from bot.sessions.entries import new_id
from bot.telemetry import Meter

log = logging.getLogger(__name__)

T = TypeVar("T")
_READ_SECONDS = 30
_READ_RETRY_SECONDS = 2
_FINAL_EDIT_SECONDS = 45  # every live post should be able to show its end within this time
_RECEIPT_SECONDS = 2  # how long a receipt may wait for its turn before something stands in for it
_MOST_SILENT_THREADS = 10_000
_KEPT = "I have your message, and will get to it."
_METRIC_RESULTS = (
    (RateLimited, "rate_limited"),
    (PlatformUnavailable, "unavailable"),
    (PlatformRefused, "refused"),
)


class TimedOut(PlatformRefused):
    """A look-up took too long. Callers treat that as a refusal, though another try may work."""


class Sender:
    """The chat layer's client for one platform. It also turns messages into pages."""

    def __init__(self, platform: Platform, meter: Meter) -> None:
        self.platform = platform
        self.scheduler = Scheduler(RateLimiter(platform.limits))
        self.unfinished: set[object] = set()
        """The live posts that are up, and have yet to show their end."""
        shared = [each for each in platform.limits if each.per == "bot" and "edit" in each.calls]
        rates = (each.count / each.seconds for each in shared if each.holds_back == Urgency.FINAL)
        self._most_unfinished = min(rates, default=math.inf) * _FINAL_EDIT_SECONDS
        """How many such posts the rate limit on edits could finish in good time."""
        self._silent = LRUCache[Place, set[str]](_MOST_SILENT_THREADS)
        """By thread, the accepted messages that have neither a receipt nor a later post."""
        self._has_ephemeral_replies = any("ephemeral" in each.calls for each in platform.limits)
        """Whether any message can get one. Discord has them only for clicks and commands."""
        self._meter = meter

    @property
    def is_short_of_edits(self) -> bool:
        """Whether the unfinished live posts need all the allowed edits to show their ends."""
        return len(self.unfinished) >= self._most_unfinished

    # Any call

    async def send(
        self,
        call: CallKind,
        place: Place,
        attempt: Callable[[], Awaitable[T]],
        urgency: Urgency = Urgency.FINAL,
        *,
        has_turn: bool = False,
    ) -> T:
        """Make a call that is safe to repeat. Retry through any outage, but not after a refusal."""
        return await self.send_once(
            call, place, lambda tried: attempt(), urgency=urgency, has_turn=has_turn
        )

    async def send_once(
        self,
        call: CallKind,
        place: Place,
        attempt: Callable[[datetime | None], Awaitable[T]],
        tried: datetime | None = None,
        *,
        urgency: Urgency = Urgency.FINAL,
        has_turn: bool = False,
    ) -> T:
        """Like `send`, for a call that must take effect only once.

        `attempt` gets the time of the first try that may have got through, so that it can look for
        that try's result. `has_turn` says that the caller has already waited for the first turn.
        """
        backoff = 0.5
        while True:
            if not has_turn:
                await self.scheduler.turn(call, place, urgency)
            has_turn, now = False, datetime.now(UTC)
            try:
                with self.counting(call):
                    result = await attempt(tried)
            except RateLimited as limited:
                log.warning("%s: %s %s", self.platform.name, call, limited)
                self.scheduler.pause(call, place, limited.seconds)
            except PlatformUnavailable as error:
                log.warning("%s: %s failed: %s", self.platform.name, call, error)
                tried = tried or now
                await anyio.sleep(backoff)
                backoff = min(backoff * 2, 30)
            else:
                if call == "post":  # it is a sign for every message before it
                    self._silent.pop(place, None)
                return result

    @contextmanager
    def counting(self, call: CallKind) -> Iterator[None]:
        """Count the call in the block, and its result, in the `platform_calls` metric."""
        count = partial(self._meter.count, "platform_calls", platform=self.platform.name, call=call)
        try:
            yield
        except (RateLimited, PlatformUnavailable, PlatformRefused) as error:
            count(result=next(name for kind, name in _METRIC_RESULTS if isinstance(error, kind)))
            raise
        count(result="ok")

    async def read(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Make a look-up that a person is waiting for. Retry for a short time only."""
        with anyio.move_on_after(_READ_SECONDS):
            return await retry(attempt, repeat(_READ_RETRY_SECONDS))
        raise TimedOut(f"{self.platform.name.capitalize()} did not answer in time.")

    # Pages

    def pages(self, secrets: Secrets, text: MessageText, *buttons: Button) -> list[Page]:
        """Return one of forkbot's own messages as pages. This is where its text is masked.

        A link's address is left alone, or a secret that is also a host's name would break it.
        """
        masked = tuple(
            secrets.mask(part)
            if isinstance(part, str)
            else Link(secrets.mask(part.title), part.address)
            for part in parts_of(text)
        )
        return plain_pages(masked, self.platform.dialect, *buttons)

    def pages_of(self, blocks: list[Block], *buttons: Button) -> list[Page]:
        """Return blocks as pages. Unlike `pages`, this masks nothing, so the caller must."""
        return as_pages(paginate(blocks, self.platform.dialect), buttons=buttons)

    # The platform's calls

    async def post(
        self, place: Place, page: Page, key: str | None = None, tried: datetime | None = None
    ) -> str:
        """Post a page once, and return the post's id. `Platform.post` explains the arguments."""
        attempt = partial(self.platform.post, place, page, key or new_id())
        return await self.send_once("post", place, attempt, tried)

    async def post_all(
        self, place: Place, pages: Sequence[Page], key: str, tried: datetime | None
    ) -> list[str]:
        """Post pages in order, each once, and return the ids of the posts."""
        return [await self.post(place, page, f"{key}.{at}", tried) for at, page in enumerate(pages)]

    async def upload(
        self,
        place: Place,
        name: str,
        data: bytes,
        key: str | None = None,
        tried: datetime | None = None,
    ) -> None:
        attempt = partial(self.platform.upload, place, name, data, key or new_id())
        await self.send_once("upload", place, attempt, tried)

    async def edit(self, place: Place, post: str, page: Page) -> None:
        await self.send("edit", place, partial(self.platform.edit, place, post, page))

    async def delete(self, place: Place, post: str) -> None:
        delete = partial(self.platform.delete, place, post)
        await self.send("delete", place, delete, Urgency.PROGRESS)

    async def rename(self, place: Place, title: str) -> None:
        """Retitle a thread. A refusal is only logged."""
        rename = partial(self.platform.rename, place, title)
        try:
            await self.send("rename", place, rename, Urgency.PROGRESS)
        except PlatformRefused as refusal:
            log.warning("%s: a thread keeps its name: %s", self.platform.name, refusal)

    # Signs that a message has arrived

    def owe_sign(self, message: MessageEvent) -> None:
        """Count a message's thread as silent until its receipt, or until a post there."""
        self._silent.setdefault(_thread_of(message), set()).add(message.post)

    def is_silent(self, thread: Place) -> bool:
        """Return whether a message in a thread has neither a receipt nor a later post."""
        return thread in self._silent

    async def acknowledge(self, message: MessageEvent) -> None:
        """Give a message its receipt or, if the limits hold that back, another sign.

        A post in the thread will do, and so will an ephemeral reply. The receipt is then left out,
        because a late one would use up the turn of a message that has no sign at all. An ephemeral
        reply does not last, so the thread still counts as silent after one.
        """
        thread = _thread_of(message)
        while not await self._wait_for_receipt_turn(message.place):
            if await self._give_other_sign(message):
                return
        if await self.mark_received(message.place, message.post, Urgency.FIRST_SIGN, has_turn=True):
            if others := self._silent.pop(thread, set()) - {message.post}:
                self._silent[thread] = others
            return
        while self._has_ephemeral_replies:
            await anyio.sleep(_RECEIPT_SECONDS)  # its run's post may come meanwhile
            if await self._give_other_sign(message):
                return

    async def mark_received(
        self, place: Place, post: str, urgency: Urgency, *, has_turn: bool = False
    ) -> bool:
        """Give a message its receipt, and return whether it got it. A refusal is only logged."""
        mark = partial(self.platform.mark_received, place, post)
        try:
            await self.send("receipt", place, mark, urgency, has_turn=has_turn)
        except PlatformRefused as refusal:  # the answer matters more, and may well get through
            log.warning("%s: no receipt: %s", self.platform.name, refusal)
            return False
        return True

    async def _wait_for_receipt_turn(self, place: Place) -> bool:
        """Return whether the turn came in time. With nothing to stand in, there is no limit."""
        with anyio.move_on_after(_RECEIPT_SECONDS if self._has_ephemeral_replies else None) as wait:
            await self.scheduler.turn("receipt", place, Urgency.FIRST_SIGN)
        return not wait.cancelled_caught

    async def _give_other_sign(self, message: MessageEvent) -> bool:
        """Tell the author alone that a message is kept, unless a post has followed it.

        Return False if the rate limits do not allow that yet.
        """
        if message.post not in self._silent.get(_thread_of(message), ()):
            return True
        if not self.scheduler.take_free_turn("ephemeral", message.place, Urgency.FIRST_SIGN):
            return False
        try:
            with self.counting("ephemeral"):
                await message.reply_ephemeral(Page(self.platform.dialect.escape(_KEPT)))
        except RateLimited as limited:
            self.scheduler.pause("ephemeral", message.place, limited.seconds)
            return False
        except (PlatformUnavailable, PlatformRefused) as error:  # a repeat might double it
            log.warning("%s: no reply in place of a receipt: %s", self.platform.name, error)
        return True


def _thread_of(message: MessageEvent) -> Place:
    """Return the thread that a message is in, or that a top-level one opens."""
    return Place(message.place.channel, message.place.thread or message.post)
