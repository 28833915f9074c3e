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
_LONGEST_PAUSE = 60  # seconds between two sweeps that fail
_KNOWN_THREADS = 2000  # of one channel
_CHANNELS_AT_ONCE = 4


class Backfill:
    def __init__(self, desk: Desk, inbox: Inbox) -> None:
        self.in_hand: dict[object, datetime] = {}
        """The messages that are being dealt with, and since when."""
        self._desk = desk
        self._inbox = inbox
        self._behind: datetime | None = None
        self._read: set[Place] = set()  # threads, and channels with all their threads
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
        if (
            since is None
            or thread.thread is None
            or not read.isdisjoint({thread, Place(thread.channel)})
        ):
            return []
        said = await self._desk.outbox.read(partial(self._desk.platform.missed, thread, since))
        read.add(thread)
        return said

    async def run(
        self,
        receive: Callable[[Said], Awaitable[None]],
        catch_up: Callable[[Place], Awaitable[None]],
    ) -> None:
        pause = _TICK
        while not self._desk.closing:
            if self._behind:
                await self._sweep(self._behind, receive, catch_up)
            elif heard := self._desk.platform.heard_at:
                self._inbox.advance(min([heard, *self.in_hand.values()]))
            with anyio.move_on_after(pause):
                await self._gap.wait()
            is_failing = self._behind and not self._gap.is_set()
            pause = min(pause * 2, _LONGEST_PAUSE) if is_failing else _TICK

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
        read, failures = self._read, dict[str | None, Exception]()

        async def trying(channel: str | None, work: Callable[[], Awaitable[None]]) -> None:
            try:
                await work()
            except (Unavailable, RateLimited, TimedOut) as error:
                failures[channel] = error
            except Exception as error:  # another try would fare no better
                log.warning("Some missed messages cannot be fetched. %s", explain(error))

        async def sweep_channel(channel: str) -> None:
            prefix = address(platform.name, channel, "")
            known = await desk.services.store.index.latest(Bound, prefix, _KNOWN_THREADS)
            async with at_once:
                sweep = await platform.sweep(channel, since, [each.place for each in known])
            async with anyio.create_task_group() as places:
                for said in sweep.said:
                    places.start_soon(trying, channel, partial(receive, said))
                for thread in sweep.threads:
                    places.start_soon(trying, channel, partial(catch_up, thread))
            if channel not in failures:
                read.add(Place(channel))

        async def sweep_all() -> None:
            for channel in await platform.channels():
                if Place(channel) not in read:
                    tasks.start_soon(trying, channel, partial(sweep_channel, channel))

        async with anyio.create_task_group() as tasks:
            await trying(None, sweep_all)
        if failures:
            log.warning("Missed messages cannot be fetched yet: %s", failures.popitem()[1])
        elif not gap.is_set() and not desk.closing:
            self._behind = None
            log.info("Caught up with %s.", platform.name.capitalize())
