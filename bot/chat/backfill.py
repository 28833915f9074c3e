"""Fetches what was said while the bot was down or disconnected."""

import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio

from bot.chat.desk import Desk
from bot.chat.inbox import Inbox
from bot.chat.incoming import Place, Said
from bot.chat.outbox import TimedOut
from bot.chat.platform import RateLimited, Unavailable
from bot.chat.records import Bound, address
from bot.problem import explain

log = logging.getLogger(__name__)

_TICK = 5  # seconds between two moves of the cursor
_AGAIN = 3  # seconds after a failed sweep
_KNOWN_THREADS = 2000  # of one channel
_CHANNELS_AT_ONCE = 4


class Backfill:
    def __init__(self, desk: Desk, inbox: Inbox) -> None:
        self.in_hand: dict[object, datetime] = {}
        """The messages that are being dealt with, and since when."""
        self._desk = desk
        self._inbox = inbox
        self._behind: datetime | None = None
        self._read: set[Place] = set()
        self._gap = anyio.Event()

    def connected(self) -> None:
        now, since = datetime.now(UTC), self._inbox.since
        if since is None:
            self._inbox.advance(now)
            return
        oldest = now - timedelta(hours=self._desk.services.limits.backfill_hours)
        if since < oldest < now:
            log.warning("Messages from before %s UTC are not fetched.", f"{oldest:%F %R}")
        if oldest < now:
            self._behind, self._read = max(since, oldest), set()
            self._gap.set()

    async def missed(self, thread: Place) -> list[Said]:
        """What must be dealt with before a thread's next message. The caller has its turn there."""
        since, read = self._behind, self._read
        if since is None or thread.thread is None or thread in read:
            return []
        said = await self._desk.outbox.read(partial(self._desk.platform.missed, thread, since))
        read.add(thread)
        return said

    async def run(
        self,
        receive: Callable[[Said], Awaitable[None]],
        catch_up: Callable[[Place], Awaitable[None]],
    ) -> None:
        while not self._desk.closing:
            if self._behind:
                await self._sweep(self._behind, receive, catch_up)
            elif heard := self._desk.platform.heard_at:
                self._inbox.advance(min([heard, *self.in_hand.values()]))
            with anyio.move_on_after(_AGAIN if self._behind else _TICK):
                await self._gap.wait()

    async def _sweep(
        self,
        since: datetime,
        receive: Callable[[Said], Awaitable[None]],
        catch_up: Callable[[Place], Awaitable[None]],
    ) -> None:
        desk, platform, at_once = (
            self._desk,
            self._desk.platform,
            anyio.Semaphore(_CHANNELS_AT_ONCE),
        )
        self._gap = gap = anyio.Event()
        failures: list[Exception] = []

        async def trying(work: Callable[[], Awaitable[None]]) -> None:
            try:
                await work()
            except (Unavailable, RateLimited, TimedOut) as error:
                failures.append(error)
            except Exception as error:  # another try would fare no better
                log.warning("Some missed messages cannot be fetched. %s", explain(error))

        async def sweep_channel(channel: str) -> None:
            prefix = address(platform.name, channel, "")
            known = await desk.services.store.index.latest(Bound, prefix, _KNOWN_THREADS)
            async with at_once:
                sweep = await platform.sweep(channel, since, [each.place for each in known])
            for said in sweep.said:
                tasks.start_soon(trying, partial(receive, said))
            for thread in sweep.threads:
                tasks.start_soon(trying, partial(catch_up, thread))

        async def sweep_all() -> None:
            for channel in await platform.channels():
                tasks.start_soon(trying, partial(sweep_channel, channel))

        async with anyio.create_task_group() as tasks:
            await trying(sweep_all)
        if failures:
            log.warning("Missed messages cannot be fetched yet: %s", failures[0])
        elif not gap.is_set() and not desk.closing:
            self._behind = None
            log.info("Caught up with %s.", platform.name.capitalize())
