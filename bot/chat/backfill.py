"""Fetches the messages that were sent while the bot was down or disconnected."""

import logging
from functools import partial

import anyio
from anyio.abc import TaskGroup

from bot.chat.cursor import MissedRange, MissedRanges
from bot.chat.events import Place
from bot.chat.intake import Intake
from bot.chat.platform import Platform, PlatformUnavailable, RateLimited
from bot.chat.records import ThreadBound, address
from bot.chat.sender import TimedOut
from bot.chat.tasks import ChatTasks, Task
from bot.chat.threads import Threads
from bot.problem import explain
from bot.sessions.index import Index

log = logging.getLogger(__name__)

_TICK = 5  # seconds between two moves of the cursor
_LONGEST_PAUSE = 60  # seconds between two tries that fail
_KNOWN_THREADS = 2000  # of one channel
_CHANNELS_AT_ONCE = 4


class Backfill:
    def __init__(
        self,
        platform: Platform,
        tasks: ChatTasks,
        threads: Threads,
        intake: Intake,
        index: Index,
        missed: MissedRanges,
    ) -> None:
        self._platform = platform
        self._tasks = tasks
        self._threads = threads
        self._intake = intake
        self._index = index
        self._missed = missed
        self._at_once = anyio.Semaphore(_CHANNELS_AT_ONCE)
        self._failures: dict[str | None, Exception] = {}
        """Those of the present try, by channel. The key None is for the list of channels."""

    async def run(self) -> None:
        """Until the shutdown, read each missed range, and move the cursor on while none is open."""
        missed, pause = self._missed, _TICK
        while not self._tasks.is_shutting_down:
            gap = missed.open
            if gap is None:
                missed.advance()
            elif await self._read(gap) and missed.open is gap and not self._tasks.is_shutting_down:
                missed.open = None
                log.info("Caught up with %s.", self._platform.name.capitalize())
            with anyio.move_on_after(pause):
                await missed.wait_for_another(gap)
            is_failing = gap and missed.open is gap
            pause = min(pause * 2, _LONGEST_PAUSE) if is_failing else _TICK

    async def _read(self, gap: MissedRange) -> bool:
        """Try all the channels that are still unread. Return False if another try may get more."""
        self._failures = {}
        async with anyio.create_task_group() as tasks:
            for thread in self._threads.in_memory():
                if thread.has_work_to_stop:
                    check = partial(self._intake.catch_up_on_edits, thread.branch)
                    tasks.start_soon(self._try, thread.place.channel, check)
            await self._try(None, partial(self._start_channels, gap, tasks))
        if self._failures:
            *_, last = self._failures.values()
            log.warning("Missed messages cannot be fetched yet: %s", last)
        return not self._failures

    async def _start_channels(self, gap: MissedRange, tasks: TaskGroup) -> None:
        for channel in await self._platform.channels():
            if Place(channel) not in gap.read:
                tasks.start_soon(self._try, channel, partial(self._read_channel, gap, channel))

    async def _read_channel(self, gap: MissedRange, channel: str) -> None:
        prefix = address(self._platform.name, channel, "")
        known = [
            each.place for each in await self._index.latest(ThreadBound, prefix, _KNOWN_THREADS)
        ]
        async with self._at_once:
            activity = await self._platform.fetch_activity(channel, gap.since, known)
        async with anyio.create_task_group() as places:
            for message in activity.said:
                places.start_soon(self._try, channel, partial(self._intake.receive, message))
            for thread in activity.threads:
                places.start_soon(self._try, channel, partial(self._intake.catch_up, thread))
        if channel not in self._failures:
            gap.read.add(Place(channel))

    async def _try(self, channel: str | None, work: Task) -> None:
        try:
            await work()
        except (PlatformUnavailable, RateLimited, TimedOut) as error:
            self._failures[channel] = error
        except Exception as error:  # another try would fare no better
            log.warning("Some missed messages cannot be fetched. %s", explain(error))
