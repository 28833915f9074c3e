"""The door for all that people do: once each, in order, and only from those who may."""

from collections.abc import Hashable
from contextlib import suppress
from functools import partial

import anyio

from bot.branches.records import Accepted
from bot.chat.desk import Desk
from bot.chat.incoming import Clicked, Commanded, Incoming, Place, Said
from bot.chat.intake.admission import Admission
from bot.chat.intake.gaps import Gaps
from bot.chat.intake.inbox import Inbox
from bot.chat.intake.obeying import is_stop, obey
from bot.chat.intake.repeats import Recent
from bot.chat.intake.request import Request
from bot.chat.jobs.duties import GIVEN_UP, MOST_TRIES, Duty
from bot.chat.jobs.jobs import Job
from bot.chat.lanes import Lanes
from bot.chat.records import Obeyed
from bot.chat.threads.lookup import Threads
from bot.problem import Problem
from bot.telemetry import about

_DOUBLE_CLICK = 2  # seconds
_STOP_WAITS = 2  # seconds, for the messages before it, whose files may be slow to come
_KINDS = {Said: "message", Clicked: "click", Commanded: "command"}


class Intake:
    def __init__(self, desk: Desk, threads: Threads, inbox: Inbox, gaps: Gaps) -> None:
        self.ready = anyio.Event()
        """Set once the jobs from before a restart are begun, which new acts must follow."""
        self._desk = desk
        self._threads = threads
        self._inbox = inbox
        self._gaps = gaps
        self._admission = Admission(desk)
        self._lanes = Lanes()
        self._delivered = Recent()
        self._clicked = Recent(_DOUBLE_CLICK)

    async def receive(self, act: Incoming) -> None:
        """The work is the desk's and not the connection's, so that a shutdown lets it finish."""
        handled = anyio.Event()

        async def handle() -> None:
            try:
                with self._gaps.in_hand():
                    await self.ready.wait()
                    await self._take_in_turn(act)
            finally:
                handled.set()

        self._desk.later(act, handle)
        await handled.wait()

    def resume(self, act: Clicked | Commanded, duty: Duty[Job]) -> None:
        """For an act that a crash cut off, and that the platform will not deliver again."""
        self._desk.later(act, partial(self._take_in_turn, act, duty))

    async def catch_up(self, thread: Place) -> None:
        """Take what a thread has missed. Raises what the platform does."""
        await self.ready.wait()
        async with self._lanes[thread]:
            for said in await self._gaps.missed(thread):
                await self._take_once(said)

    async def _take_in_turn(self, act: Incoming, duty: Duty[Job] | None = None) -> None:
        lane, patience = self._lanes[_lane_of(act)], _STOP_WAITS if is_stop(act) else None
        with anyio.move_on_after(patience) as wait:
            await lane.acquire()
        if wait.cancelled_caught:
            await self._take_once(act, duty)
            return
        try:
            for said in await self._missed_before(act, patience):
                await self._take_once(said)
            await self._take_once(act, duty)
        finally:
            lane.release()

    async def _missed_before(self, act: Incoming, patience: float | None) -> list[Said]:
        """If they cannot be had, they come later with the sweep, which also says why."""
        if isinstance(act, Said):
            with anyio.move_on_after(patience), suppress(Exception):
                return await self._gaps.missed(act.place)
        return []

    async def _take_once(self, act: Incoming, duty: Duty[Job] | None = None) -> None:
        desk, origin, is_message = self._desk, self._desk.origin(act), isinstance(act, Said)
        if desk.closing and (duty or is_message):  # the next start finds it
            return
        if not self._delivered.is_first(origin) or self._inbox.is_done(origin):
            return
        tries = 1
        if is_message:
            tries = self._inbox.begin(origin)
        elif duty:
            tries = duty.count_try()
        desk.services.meter.count("acts", platform=desk.platform.name, kind=_KINDS[type(act)])
        with about(channel=act.place.channel, thread=act.place.thread), desk.services.lull.busy():
            await desk.attend(act, partial(self._admit_and_obey, act, duty, tries))
        if is_message:
            self._inbox.finish(origin)

    async def _admit_and_obey(self, act: Incoming, duty: Duty[Job] | None, tries: int) -> None:
        thread = await self._threads.find(act.place)
        if isinstance(act, Said) and (act.declined or not (thread or act.to_bot)):
            return
        request = Request(self._desk, self._threads, act, thread, duty)
        try:
            if await self._is_repeat(act) or not self._admission.admits(act, thread):
                await request.abandon()
                return
            if self._desk.closing and not isinstance(act, Said):
                raise Problem("forkbot is shutting down. Try that again once it is back.")
            if tries > MOST_TRIES:
                raise Problem(GIVEN_UP)
            with about(session=thread.branch.log.id if thread else None):
                await obey(request)
        except Exception:
            await request.abandon()
            raise
        if isinstance(act, Clicked):
            self._clicked.add(_press_of(act))

    async def _is_repeat(self, act: Incoming) -> bool:
        """A double click, or an act that was carried out before a restart."""
        if isinstance(act, Clicked) and _press_of(act) in self._clicked:
            return True
        index = self._desk.services.store.index
        return await index.has_any((Accepted, Obeyed), self._desk.origin(act))


def _lane_of(act: Incoming) -> Place:
    """A thread takes its id from its first post, so replies queue up behind that post."""
    own = act.post if isinstance(act, Said) else act.id
    return Place(act.place.channel, act.place.thread or own)


def _press_of(click: Clicked) -> Hashable:
    return click.author.id, click.post, click.action
