"""The door for all that people do: once each, in order, and only from those who may."""

import logging
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from functools import partial

import anyio

from bot.branches.branch import Branch
from bot.branches.corrections import edit_in_progress
from bot.branches.records import Accepted
from bot.chat.context import ChatContext
from bot.chat.cursor import MissedRanges, ReadCursor, SeenSet, Versions
from bot.chat.edits import follow_deletion, follow_edit, is_recent, origin_of, unfinished_messages
from bot.chat.events import (
    ButtonEvent,
    DeletionEvent,
    EditEvent,
    MessageEvent,
    Place,
    SlashCommandEvent,
    UserEvent,
)
from bot.chat.job_records import JobSpec
from bot.chat.jobs import GIVEN_UP, MOST_TRIES, Job
from bot.chat.rate_limits import KeyedLock
from bot.chat.records import EventHandled
from bot.chat.request import Request
from bot.chat.routing import Admission, handle_event, is_stop
from bot.chat.thread import Thread, Threads
from bot.problem import Problem, explain
from bot.telemetry import log_context

log = logging.getLogger(__name__)

_DOUBLE_CLICK = 2  # seconds
_STOP_WAITS = 2  # seconds, for the messages before it, whose files may be slow to come
_KINDS = {
    MessageEvent: "message",
    EditEvent: "edit",
    ButtonEvent: "click",
    SlashCommandEvent: "command",
}


class Intake:
    def __init__(
        self, desk: ChatContext, threads: Threads, inbox: ReadCursor, gaps: MissedRanges
    ) -> None:
        self.ready = anyio.Event()
        """Set once the jobs from before a restart are begun, which new acts must follow."""
        self._desk = desk
        self._threads = threads
        self._inbox = inbox
        self._gaps = gaps
        self._admission = Admission(desk)
        self._lanes = KeyedLock()
        self._delivered = SeenSet()
        self._clicked = SeenSet(_DOUBLE_CLICK)
        self._versions = Versions()

    async def receive(self, act: UserEvent | DeletionEvent) -> None:
        """The work is the desk's and not the connection's, so that a shutdown lets it finish."""
        handled = anyio.Event()

        async def handle() -> None:
            try:
                with self._gaps.in_hand():
                    await self.ready.wait()
                    await self._take_in_turn(act)
            except Exception as error:
                log.warning("A message could not be handled. %s", explain(error))
            finally:
                handled.set()

        with ExitStack() as holds:
            if isinstance(act, EditEvent | DeletionEvent):
                origin = origin_of(self._desk, act.place, act.post)
                self._versions.note(origin, act)
                holds.enter_context(edit_in_progress(self._desk.services, origin))
            if not self._desk.closed:
                self._desk.tasks.start_soon(handle)
            await handled.wait()

    def resume(self, act: ButtonEvent | SlashCommandEvent, duty: Job[JobSpec]) -> None:
        """For an act that a crash cut off, and that the platform will not deliver again."""
        self._desk.later(act, partial(self._take_in_turn, act, duty))

    async def catch_up(self, thread: Place) -> None:
        """Take what a thread has missed. Raises what the platform does."""
        await self.ready.wait()
        async with self._lanes[thread]:
            for said in await self._gaps.fetch_messages(thread):
                await self._take_latest(said)

    def threads_at_work(self) -> list[Thread]:
        return [thread for thread in self._threads.in_memory() if thread.is_at_work]

    async def fetch_message(self, branch: Branch) -> None:
        """Look for missed edits to a branch's unfinished work. Raises what the platform does."""
        desk, gap = self._desk, self._gaps.open
        async with self._lanes[branch]:
            if gap and branch.name in gap.fetch_message:
                return
            for place, post in unfinished_messages(branch):
                if change := await desk.outbox.read(
                    partial(desk.platform.fetch_message, place, post)
                ):
                    await self.receive(change)
            if gap:
                gap.fetch_message.add(branch.name)

    async def _take_in_turn(
        self, act: UserEvent | DeletionEvent, duty: Job[JobSpec] | None = None
    ) -> None:
        lane, patience = self._lanes[_lane_of(act)], _STOP_WAITS if self._is_stop(act) else None
        with anyio.move_on_after(patience) as wait:
            await lane.acquire()
        if wait.cancelled_caught:
            await self._take_latest(act, duty)
            return
        try:
            for said in await self._missed_before(act, patience):
                await self._take_latest(said)
            await self._take_latest(act, duty)
        finally:
            lane.release()

    def _is_stop(self, act: UserEvent | DeletionEvent) -> bool:
        if isinstance(act, DeletionEvent | EditEvent):
            return False
        threads = (each for each in self._threads.in_memory() if each.place == act.place)
        return is_stop(act, next(threads, None))

    async def _missed_before(
        self, act: UserEvent | DeletionEvent, patience: float | None
    ) -> list[MessageEvent]:
        """If they cannot be had, they come later with the sweep, which also says why."""
        if isinstance(act, MessageEvent):
            with anyio.move_on_after(patience), suppress(Exception):
                return await self._gaps.fetch_messages(act.place)
        return []

    async def _take_latest(
        self, act: UserEvent | DeletionEvent, duty: Job[JobSpec] | None = None
    ) -> None:
        """Take an act. For a message, take the latest version that has arrived."""
        if isinstance(act, DeletionEvent):
            await self._take_deletion(act)
        elif not isinstance(act, MessageEvent):
            await self._take_once(act, duty)
        elif said := self._versions.latest(self._desk.origin(act), act):
            await self._take_once(said)
            if said.edited:  # a message that was fetched again may have changed meanwhile
                await self._take_once(EditEvent(**vars(said)))

    async def _take_deletion(self, gone: DeletionEvent) -> None:
        desk, threads = self._desk, self._threads
        if desk.closing:  # the next start finds it
            return
        self._inbox.finish(origin := origin_of(desk, gone.place, gone.post))
        if thread := await threads.find(_lane_of(gone)) or await threads.that_took(origin):
            await follow_deletion(desk, threads, thread, gone)

    async def _take_once(self, act: UserEvent, duty: Job[JobSpec] | None = None) -> None:
        desk, is_message = self._desk, isinstance(act, MessageEvent)
        origin = desk.origin(act)
        if isinstance(act, EditEvent):
            origin = f"{origin} {act.edited}"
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
        with (
            log_context(channel=act.place.channel, thread=act.place.thread),
            desk.services.lull.busy(),
        ):
            await desk.attend(act, partial(self._admit_and_obey, act, duty, tries))
        if is_message:
            self._inbox.finish(origin)
        if isinstance(act, MessageEvent) and act.edited:
            # Slack's history gives the time of the same edit in whole seconds.
            for edited in {act.edited, act.edited.replace(microsecond=0)}:
                self._inbox.finish(f"{desk.origin(act)} {edited}")

    async def _admit_and_obey(self, act: UserEvent, duty: Job[JobSpec] | None, tries: int) -> None:
        thread = await self._threads.find(
            _lane_of(act) if isinstance(act, EditEvent) else act.place
        )
        if isinstance(act, MessageEvent) and not (thread or act.to_bot):
            return
        request = Request(self._desk, self._threads, act, thread, duty)
        try:
            if await self._apply_or_skip(request) or not self._admission.admits(act, thread):
                await request.abandon()
                return
            if self._desk.closing and not isinstance(act, MessageEvent):
                raise Problem("forkbot is shutting down. Try that again once it is back.")
            if tries > MOST_TRIES:
                raise Problem(GIVEN_UP)
            with log_context(session=thread.branch.log.id if thread else None):
                await handle_event(request)
        except Exception:
            await request.abandon()
            raise
        if isinstance(act, ButtonEvent):
            self._clicked.add(_press_of(act))

    async def _apply_or_skip(self, request: Request) -> bool:
        """Apply an edit to the work that it concerns. Return whether the act needs no more.

        That is also so for a double click, and for an act that was carried out before a restart.
        """
        act, origin = request.act, self._desk.origin(request.act)
        if isinstance(act, EditEvent) and request.here:
            return not await follow_edit(request, act) or self._inbox.was_in_deleted_session(origin)
        if isinstance(act, MessageEvent) and act.declined:
            return True
        if isinstance(act, EditEvent) and (
            not is_recent(act) or self._inbox.was_in_deleted_session(origin)
        ):
            return True
        if isinstance(act, ButtonEvent) and _press_of(act) in self._clicked:
            return True
        return await self._desk.services.store.index.has_any((Accepted, EventHandled), origin)


def _lane_of(act: UserEvent | DeletionEvent) -> Place:
    """A thread takes its id from its first post, so replies queue up behind that post."""
    own = act.post if isinstance(act, MessageEvent | DeletionEvent) else act.id
    return Place(act.place.channel, act.place.thread or own)


def _press_of(click: ButtonEvent) -> Hashable:
    return click.author.id, click.post, click.action
