"""The door for all that people do: once each, in order, and only from those who may."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import anyio

from bot.branches.records import Accepted
from bot.chat.admission import Admission
from bot.chat.backfill import Backfill
from bot.chat.desk import Desk
from bot.chat.duties import GIVEN_UP, MOST_TRIES, Duty
from bot.chat.inbox import Inbox
from bot.chat.incoming import Clicked, Commanded, Incoming, Place, Said
from bot.chat.jobs import Job
from bot.chat.lanes import Lanes
from bot.chat.obeying import is_stop, obey
from bot.chat.records import Obeyed
from bot.chat.repeats import Recent
from bot.chat.request import Request
from bot.chat.threads import Threads
from bot.problem import Problem
from bot.telemetry import about

_DOUBLE_CLICK = 2  # seconds
_STOP_WAITS = 2  # seconds, for the messages before it, whose files may be slow to come


class Intake:
    def __init__(self, desk: Desk, threads: Threads, inbox: Inbox) -> None:
        self.backfill = Backfill(desk, inbox)
        self.ready = anyio.Event()
        """Set once the jobs from before a restart are begun, which new acts must follow."""
        self._desk = desk
        self._threads = threads
        self._inbox = inbox
        self._admission = Admission(desk)
        self._lanes = Lanes()
        self._delivered = Recent()
        self._clicked = Recent(_DOUBLE_CLICK)

    async def receive(self, act: Incoming) -> None:
        """The work is the desk's and not the connection's, so that a shutdown lets it finish."""
        handled = anyio.Event()
        self.backfill.in_hand[handled] = datetime.now(UTC)

        async def handle() -> None:
            try:
                await self.ready.wait()
                await self._in_turn(act)
            finally:
                del self.backfill.in_hand[handled]
                handled.set()

        self._desk.later(act, handle)
        await handled.wait()

    def resume(self, act: Clicked | Commanded, duty: Duty[Job]) -> None:
        self._desk.later(act, partial(self._in_turn, act, duty))

    async def catch_up(self, thread: Place) -> None:
        """Raises what the platform does."""
        await self.ready.wait()
        async with self._lanes[thread]:
            for said in await self.backfill.missed(thread):
                await self._take(said)

    async def _in_turn(self, act: Incoming, duty: Duty[Job] | None = None) -> None:
        # A thread takes its id from its first post, so replies queue up behind that post.
        own_lane = act.post if isinstance(act, Said) else act.id
        lane = self._lanes[Place(act.place.channel, act.place.thread or own_lane)]
        with anyio.move_on_after(_STOP_WAITS if is_stop(act) else None) as wait:
            await lane.acquire()
        if wait.cancelled_caught:
            await self._take(act, duty)
            return
        try:
            for said in await self._before(act):
                await self._take(said)
            await self._take(act, duty)
        finally:
            lane.release()

    async def _before(self, act: Incoming) -> list[Said]:
        """If they cannot be had, they come later with the sweep, which also says why."""
        with anyio.move_on_after(_STOP_WAITS if is_stop(act) else None), suppress(Exception):
            return await self.backfill.missed(act.place) if isinstance(act, Said) else []
        return []

    async def _take(self, act: Incoming, duty: Duty[Job] | None = None) -> None:
        desk, origin, is_message = self._desk, self._desk.origin(act), isinstance(act, Said)
        if desk.closing and (duty or is_message):  # the next start finds it
            return
        if not self._delivered.is_first(origin) or self._inbox.is_done(origin):
            return
        gives_up = (
            self._inbox.begin(origin) > MOST_TRIES if is_message else duty and not duty.try_again()
        )
        desk.services.meter.count("acts", platform=desk.platform.name, kind=_kind(act))
        with about(channel=act.place.channel, thread=act.place.thread), desk.services.lull.busy():
            await desk.attend(act, partial(self._handle, act, duty, bool(gives_up)))
        if is_message:
            self._inbox.finish(origin)

    async def _handle(self, act: Incoming, duty: Duty[Job] | None, gives_up: bool) -> None:
        thread = await self._threads.find(act.place)
        if isinstance(act, Said) and (act.declined or not (thread or act.to_bot)):
            return
        request = Request(self._desk, self._threads, act, thread, duty=duty)
        request.home = duty.branch if duty else None
        button = (act.author.id, act.post, act.action) if isinstance(act, Clicked) else None
        try:
            if button in self._clicked or await self._handled_before(act):
                await request.abandon()
                return
            if not self._admission.admits(act, thread):
                await request.abandon()
                return
            if self._desk.closing and not isinstance(act, Said):
                raise Problem("forkbot is shutting down. Try that again once it is back.")
            if gives_up:
                raise Problem(GIVEN_UP)
            with about(session=thread.branch.log.id if thread else None):
                await obey(request)
        except Exception:
            await request.abandon()
            raise
        if button:
            self._clicked.add(button)

    async def _handled_before(self, act: Incoming) -> bool:
        """Before a restart, that is."""
        index, origin = self._desk.services.store.index, self._desk.origin(act)
        return await index.has_any((Accepted, Obeyed), origin)


def _kind(act: Incoming) -> str:
    return (
        "message" if isinstance(act, Said) else "click" if isinstance(act, Clicked) else "command"
    )
