"""Every call to a platform goes through here: in its turn, and again if it did not get through."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import repeat
from typing import TypeVar

import anyio

from bot.chat.events import Place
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
_PATIENCE_TO_READ = 30  # seconds
_PAUSE_TO_READ = 2  # seconds
_EDIT_HORIZON = 45  # seconds within which every live post should be able to show its end
_RESULTS = (
    (RateLimited, "rate_limited"),
    (PlatformUnavailable, "unavailable"),
    (PlatformRefused, "refused"),
)


class TimedOut(PlatformRefused):
    """To the person who waited, it is a refusal. Another try may well work."""


class Sender:
    def __init__(self, platform: Platform, meter: Meter) -> None:
        self.platform = platform
        self.scheduler = Scheduler(RateLimiter(platform.limits))
        self.unfinished: set[object] = set()
        """The live posts that are up, and have yet to show their end."""
        shared = [each for each in platform.limits if each.per == "bot" and "edit" in each.calls]
        rates = (each.count / each.seconds for each in shared if each.holds_back == Urgency.FINAL)
        self.edits_at_hand = min(rates, default=math.inf) * _EDIT_HORIZON
        self._meter = meter

    async def send(self, call: CallKind, place: Place, attempt: Callable[[], Awaitable[T]]) -> T:
        """For a call that may be made twice. It outlasts any outage, but not a refusal."""
        return await self.send_once(call, place, lambda tried: attempt())

    async def send_once(
        self,
        call: CallKind,
        place: Place,
        attempt: Callable[[datetime | None], Awaitable[T]],
        tried: datetime | None = None,
        *,
        has_turn: bool = False,
    ) -> T:
        """Each attempt learns the time of the first that may have got through."""
        backoff = 0.5
        while True:
            if not has_turn:
                await self.scheduler.turn(call, place, Urgency.FINAL)
            has_turn, now = False, datetime.now(UTC)
            try:
                with self.counting(call):
                    return await attempt(tried)
            except RateLimited as limited:
                log.warning("%s: %s %s", self.platform.name, call, limited)
                self.scheduler.pause(call, place, limited.seconds)
            except PlatformUnavailable as error:
                log.warning("%s: %s failed: %s", self.platform.name, call, error)
                tried = tried or now
                await anyio.sleep(backoff)
                backoff = min(backoff * 2, 30)

    @contextmanager
    def counting(self, call: CallKind) -> Iterator[None]:
        count = partial(self._meter.count, "platform_calls", platform=self.platform.name, call=call)
        try:
            yield
        except (RateLimited, PlatformUnavailable, PlatformRefused) as error:
            count(result=next(name for kind, name in _RESULTS if isinstance(error, kind)))
            raise
        count(result="ok")

    async def read(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """A look-up that a person waits for, so it has little patience."""
        with anyio.move_on_after(_PATIENCE_TO_READ):
            return await retry(attempt, repeat(_PAUSE_TO_READ))
        raise TimedOut(f"{self.platform.name.capitalize()} did not answer in time.")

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
        return as_pages(paginate(blocks, self.platform.dialect), buttons=buttons)

    async def post(
        self, place: Place, page: Page, key: str | None = None, tried: datetime | None = None
    ) -> str:
        attempt = partial(self.platform.post, place, page, key or new_id())
        return await self.send_once("post", place, attempt, tried)

    async def post_all(
        self, place: Place, pages: Sequence[Page], key: str, tried: datetime | None
    ) -> list[str]:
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
        await self.send("delete", place, partial(self.platform.delete, place, post))

    async def mark_received(self, place: Place, post: str) -> None:
        try:
            await self.send("receipt", place, partial(self.platform.mark_received, place, post))
        except PlatformRefused as refusal:  # the answer matters more, and may well get through
            log.warning("%s: no receipt: %s", self.platform.name, refusal)

    async def rename(self, place: Place, title: str) -> None:
        try:
            await self.send("rename", place, partial(self.platform.rename, place, title))
        except PlatformRefused as refusal:
            log.warning("%s: a thread keeps its name: %s", self.platform.name, refusal)
