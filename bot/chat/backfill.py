"""Fetches what was said while the bot was down or disconnected."""

import logging
from functools import partial

import anyio
from anyio.abc import TaskGroup

from bot.chat.context import ChatContext, Task
from bot.chat.cursor import MissedRange, MissedRanges
from bot.chat.events import Place
from bot.chat.intake import Intake
from bot.chat.platform import PlatformUnavailable, RateLimited
from bot.chat.records import ThreadBound, address
from bot.chat.sender import TimedOut
from bot.problem import explain

log = logging.getLogger(__name__)

_TICK = 5  # seconds between two moves of the cursor
_LONGEST_PAUSE = 60  # seconds between two sweeps that fail
_KNOWN_THREADS = 2000  # of one channel
_CHANNELS_AT_ONCE = 4


async def backfill_forever(desk: ChatContext, intake: Intake, gaps: MissedRanges) -> None:
    pause = _TICK
    while not desk.closing:
        gap = gaps.open
        if gap is None:
            gaps.advance()
        elif (
            await _Sweeper(desk, intake, gap).fetch_activity()
            and gaps.open is gap
            and not desk.closing
        ):
            gaps.open = None
            log.info("Caught up with %s.", desk.platform.name.capitalize())
        with anyio.move_on_after(pause):
            await gaps.wait_for_another(gap)
        is_failing = gap and gaps.open is gap
        pause = min(pause * 2, _LONGEST_PAUSE) if is_failing else _TICK


class _Sweeper:
    """One try at all the channels in which a gap is still open."""

    def __init__(self, desk: ChatContext, intake: Intake, gap: MissedRange) -> None:
        self._desk = desk
        self._intake = intake
        self._gap = gap
        self._at_once = anyio.Semaphore(_CHANNELS_AT_ONCE)
        self._failures: dict[str | None, Exception] = {}  # by channel; None for the list of them

    async def fetch_activity(self) -> bool:
        """Returns False if another try may fetch more."""
        async with anyio.create_task_group() as tasks:
            for thread in self._intake.threads_at_work():
                reread = partial(self._intake.fetch_message, thread.branch)
                tasks.start_soon(self._trying, thread.place.channel, reread)
            await self._trying(None, partial(self._start_channels, tasks))
        if self._failures:
            *_, last = self._failures.values()
            log.warning("Missed messages cannot be fetched yet: %s", last)
        return not self._failures

    async def _start_channels(self, tasks: TaskGroup) -> None:
        for channel in await self._desk.platform.channels():
            if Place(channel) not in self._gap.read:
                tasks.start_soon(self._trying, channel, partial(self._sweep_channel, channel))

    async def _sweep_channel(self, channel: str) -> None:
        platform, index = self._desk.platform, self._desk.services.store.index
        known = await index.latest(ThreadBound, address(platform.name, channel, ""), _KNOWN_THREADS)
        async with self._at_once:
            sweep = await platform.fetch_activity(
                channel, self._gap.since, [each.place for each in known]
            )
        async with anyio.create_task_group() as places:
            for said in sweep.said:
                places.start_soon(self._trying, channel, partial(self._intake.receive, said))
            for thread in sweep.threads:
                places.start_soon(self._trying, channel, partial(self._intake.catch_up, thread))
        if channel not in self._failures:
            self._gap.read.add(Place(channel))

    async def _trying(self, channel: str | None, work: Task) -> None:
        try:
            await work()
        except (PlatformUnavailable, RateLimited, TimedOut) as error:
            self._failures[channel] = error
        except Exception as error:  # another try would fare no better
            log.warning("Some missed messages cannot be fetched. %s", explain(error))
