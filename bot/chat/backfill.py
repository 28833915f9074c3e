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
    """Reads each missed range in all channels, and passes what it finds to the intake."""

    def __init__(
        self,
        platform: Platform,
        tasks: ChatTasks,
        threads: Threads,
        intake: Intake,
        index: Index,
        ranges: MissedRanges,
    ) -> None:
        self._platform = platform
        self._tasks = tasks
        self._threads = threads
        self._intake = intake
        self._index = index
        self._ranges = ranges
        self._at_once = anyio.Semaphore(_CHANNELS_AT_ONCE)
        self._failures: dict[str | None, Exception] = {}
        """The errors of the present try, by channel. None stands for listing the channels."""

    async def run(self) -> None:
        """Read each missed range until the shutdown. Advance the cursor while none is open."""
        ranges, pause = self._ranges, _TICK
        while not self._tasks.is_shutting_down:
            missed = ranges.open
            if missed is None:
                ranges.advance()
            else:
                is_read = await self._read(missed)
                if is_read and ranges.open is missed and not self._tasks.is_shutting_down:
                    ranges.open = None
                    log.info("Caught up with %s.", self._platform.name.capitalize())
            with anyio.move_on_after(pause):
                await ranges.wait_for_another(missed)
            is_failing = missed and ranges.open is missed
            pause = min(pause * 2, _LONGEST_PAUSE) if is_failing else _TICK

    async def _read(self, missed: MissedRange) -> bool:
        """Try all the channels that are still unread. Return False if another try may get more."""
        self._failures = {}
        async with anyio.create_task_group() as tasks:
            for thread in self._threads.in_memory():
                if thread.has_work_to_stop:
                    check = partial(self._intake.catch_up_on_edits, thread.branch)
                    tasks.start_soon(self._try, thread.place.channel, check)
            await self._try(None, partial(self._start_channels, missed, tasks))
        if self._failures:
            *_, last = self._failures.values()
            log.warning("Missed messages cannot be fetched yet: %s", last)
        return not self._failures

    async def _start_channels(self, missed: MissedRange, tasks: TaskGroup) -> None:
        for channel in await self._platform.channels():
            if Place(channel) not in missed.read:
                tasks.start_soon(self._try, channel, partial(self._read_channel, missed, channel))

    async def _read_channel(self, missed: MissedRange, channel: str) -> None:
        prefix = address(self._platform.name, channel, "")
        bound = await self._index.latest(ThreadBound, prefix, _KNOWN_THREADS)
        known = [each.place for each in bound]
        async with self._at_once:
            activity = await self._platform.fetch_activity(channel, missed.since, known)
        for post in activity.app_posts:  # first, because people may have replied to them
            await self._intake.receive(post)
        async with anyio.create_task_group() as places:
            for message in activity.messages:
                places.start_soon(self._try, channel, partial(self._intake.receive, message))
            for thread in activity.threads:
                places.start_soon(self._try, channel, partial(self._intake.catch_up, thread))
        if channel not in self._failures:
            missed.read.add(Place(channel))

    async def _try(self, channel: str | None, work: Task) -> None:
        """Do some work for a channel, and note the error if another try may get past it."""
        try:
            await work()
        except (PlatformUnavailable, RateLimited, TimedOut) as error:
            self._failures[channel] = error
        except Exception as error:  # another try would fare no better
            log.warning("Some missed messages cannot be fetched. %s", explain(error))
