"""The intake, through which every event from an adapter passes on its way to `routing`.

It makes sure that each event is handled once, in its thread's order, and only if its author may
use the bot there. The steps are `receive`, `_handle_in_turn`, `_handle_latest`, `_handle_once`
and `_admit_and_route`, each of which calls the next. An app's post goes to the watches instead.
"""

import logging
import math
from collections.abc import Awaitable, Callable, Hashable
from contextlib import ExitStack, suppress
from functools import partial

import anyio
from cachetools import TTLCache

from bot.branches.branch import Branch, Branches
from bot.branches.records import AcceptedMessage
from bot.chat.access import Access, require_access
from bot.chat.cursor import MissedRanges, ReadCursor
from bot.chat.edits import apply_deletion, apply_edit, is_recent, unfinished_messages
from bot.chat.events import (
    AppPostEvent,
    ButtonEvent,
    DeletionEvent,
    EditEvent,
    MessageEvent,
    Place,
    SlashCommandEvent,
    UserEvent,
)
from bot.chat.job_records import JobSpec
from bot.chat.jobs import Job, JobRunner, require_tries_left
from bot.chat.rate_limits import KeyedLock
from bot.chat.records import EventHandled, origin_of
from bot.chat.request import Request
from bot.chat.routing import handle_event, is_for_bot, is_stop
from bot.chat.sender import Sender
from bot.chat.tasks import ChatTasks
from bot.chat.threads import Threads
from bot.forge.forges import Forges
from bot.problem import Problem, explain
from bot.telemetry import log_context

log = logging.getLogger(__name__)

_DOUBLE_CLICK = 2  # seconds
_STOP_WAITS = 2  # seconds, for the messages before it, whose files may be slow to come
_REFUSAL_MEMORY = 24 * 3600  # an ephemeral reply does not last, so a later try gets it again
_MOST_SEEN = 10_000  # keys in one `_SeenSet`
_MOST_VERSIONS = 1000
_VERSION_MEMORY = 900  # seconds; Slack tries an event again for five minutes
_KINDS = {
    MessageEvent: "message",
    EditEvent: "edit",
    ButtonEvent: "click",
    SlashCommandEvent: "command",
}


class Intake:
    """Receives one platform's events, whether they are live, missed, or cut off by a restart."""

    def __init__(
        self,
        *,
        sender: Sender,
        tasks: ChatTasks,
        jobs: JobRunner,
        threads: Threads,
        branches: Branches,
        access: Access,
        forges: Forges,
        cursor: ReadCursor,
        missed: MissedRanges,
        watch: Callable[[AppPostEvent], Awaitable[None]] | None,
    ) -> None:
        """`watch` handles the posts of apps. It is None if no channel is watched."""
        self.ready = anyio.Event()
        """Set once the jobs from before a restart have started, which new events must follow."""
        self._new_request = partial(
            Request,
            sender=sender,
            tasks=tasks,
            jobs=jobs,
            threads=threads,
            branches=branches,
            access=access,
            forges=forges,
        )
        self._sender = sender
        self._tasks = tasks
        self._jobs = jobs
        self._threads = threads
        self._cursor = cursor
        self._missed = missed
        self._watch = watch
        self._index = branches.index
        services = branches.services
        self._edits, self._idle, self._meter = services.edits, services.idle, services.meter
        self._origin = partial(origin_of, sender.platform.name)
        self._turns = KeyedLock()
        self._delivered = _SeenSet()
        self._clicked = _SeenSet(_DOUBLE_CLICK)
        self._refused = _SeenSet(_REFUSAL_MEMORY)
        self._versions = MessageVersions()

    async def receive(self, event: UserEvent | DeletionEvent | AppPostEvent) -> None:
        """Handle an event from an adapter, in a task that a shutdown lets finish."""
        handled = anyio.Event()

        async def handle() -> None:
            try:
                with self._missed.handling():
                    await self.ready.wait()
                    if isinstance(event, AppPostEvent):
                        await self._handle_app_post(event)
                    else:
                        await self._handle_in_turn(event)
            except Exception as error:
                log.warning("A message could not be handled. %s", explain(error))
            finally:
                handled.set()

        with ExitStack() as holds:
            if isinstance(event, EditEvent | DeletionEvent):
                self._versions.note(self._origin(event), event)
                holds.enter_context(self._edits.hold(self._origin(event)))
            self._tasks.start(handle)
            await handled.wait()

    def resume(self, event: ButtonEvent | SlashCommandEvent, job: Job[JobSpec]) -> None:
        """Handle an event that a restart cut off, and that the platform will not deliver again."""
        self._tasks.spawn(event, partial(self._handle_in_turn, event, job))

    async def catch_up(self, thread: Place) -> None:
        """Handle the messages that a thread has missed. A platform's error is raised."""
        await self.ready.wait()
        async with self._turns[thread]:
            for message in await self._missed.fetch_messages(thread):
                await self._handle_latest(message)

    async def catch_up_on_edits(self, branch: Branch) -> None:
        """Apply the missed edits to a branch's unfinished work. A platform's error is raised."""
        missed, fetch = self._missed.open, self._sender.platform.fetch_message
        async with self._turns[branch]:
            if missed and branch.name in missed.checked_for_edits:
                return
            for place, post in unfinished_messages(branch):
                if change := await self._sender.read(partial(fetch, place, post)):
                    await self.receive(change)
            if missed:
                missed.checked_for_edits.add(branch.name)

    async def _handle_app_post(self, event: AppPostEvent) -> None:
        """Pass an app's post to the watches once, before any reply to it is handled."""
        origin = self._origin(event)
        async with self._turns[Place(event.place.channel, event.post)]:
            if not self._watch or self._tasks.is_shutting_down or self._cursor.is_done(origin):
                return
            try:
                require_tries_left(self._cursor.begin(origin))
                with log_context(channel=event.place.channel):
                    await self._watch(event)
            except Problem as problem:  # nobody is there to be told
                log.warning("A post in %s starts no run. %s", event.place.channel, problem)
            self._cursor.finish(origin)

    async def _handle_in_turn(
        self, event: UserEvent | DeletionEvent, job: Job[JobSpec] | None = None
    ) -> None:
        """Handle an event after those before it in its thread. A stop waits only briefly."""
        turn = self._turns[_thread_place_of(event)]
        patience = _STOP_WAITS if self._is_stop(event) else None
        with anyio.move_on_after(patience) as wait:
            await turn.acquire()
        if wait.cancelled_caught:
            await self._handle_latest(event, job)
            return
        try:
            for message in await self._missed_before(event, patience):
                await self._handle_latest(message)
            await self._handle_latest(event, job)
        finally:
            turn.release()

    def _is_stop(self, event: UserEvent | DeletionEvent) -> bool:
        if isinstance(event, DeletionEvent | EditEvent):
            return False
        return is_stop(event, self._threads.in_memory_at(event.place))

    async def _missed_before(
        self, event: UserEvent | DeletionEvent, patience: float | None
    ) -> list[MessageEvent]:
        """Fetch a thread's missed messages. If that fails, the backfill gets them later."""
        if isinstance(event, MessageEvent):
            with anyio.move_on_after(patience), suppress(Exception):
                return await self._missed.fetch_messages(event.place)
        return []

    async def _handle_latest(
        self, event: UserEvent | DeletionEvent, job: Job[JobSpec] | None = None
    ) -> None:
        """Handle an event. For a message, that is the latest version that has arrived."""
        if isinstance(event, DeletionEvent):
            await self._handle_deletion(event)
        elif not isinstance(event, MessageEvent):
            await self._handle_once(event, job)
        elif message := self._versions.latest(self._origin(event), event):
            await self._handle_once(message)
            if message.edited:  # a message that was fetched again may have changed meanwhile
                await self._handle_once(EditEvent(**vars(message)))

    async def _handle_deletion(self, deletion: DeletionEvent) -> None:
        if self._tasks.is_shutting_down:  # the next start finds it
            return
        threads, origin = self._threads, self._origin(deletion)
        self._cursor.finish(origin)
        thread = await threads.find(_thread_place_of(deletion))
        if thread := thread or await threads.find_by_message(origin):
            await apply_deletion(threads, thread, deletion)

    async def _handle_once(self, event: UserEvent, job: Job[JobSpec] | None = None) -> None:
        """Handle an event, unless it has been delivered before."""
        is_message, origin = isinstance(event, MessageEvent), self._origin(event)
        version = f"{origin} {event.edited}" if isinstance(event, EditEvent) else origin
        if self._tasks.is_shutting_down and (job or is_message):  # the next start finds it
            return
        if not self._delivered.is_first(version) or self._cursor.is_done(version):
            return
        tries = self._cursor.begin(version) if is_message else 1
        self._meter.count("acts", platform=self._sender.platform.name, kind=_KINDS[type(event)])
        with log_context(channel=event.place.channel, thread=event.place.thread), self._idle.busy():
            await self._tasks.run_reporting_errors(
                event, partial(self._admit_and_route, event, job, tries)
            )
        if is_message:
            self._cursor.finish(version)
        if isinstance(event, MessageEvent) and event.edited:
            # Slack's history gives the time of the same edit in whole seconds.
            for edited in {event.edited, event.edited.replace(microsecond=0)}:
                self._cursor.finish(f"{origin} {edited}")

    async def _admit_and_route(
        self, event: UserEvent, job: Job[JobSpec] | None, tries: int
    ) -> None:
        """Route an event, unless it is refused or needs nothing. `tries` counts for a message."""
        place = _thread_place_of(event) if isinstance(event, EditEvent) else event.place
        thread = await self._threads.find(place)
        if isinstance(event, MessageEvent) and not (thread or event.to_bot):
            return
        request = self._new_request(event=event, thread=thread, event_job=job)
        try:
            if await self._apply_edit_or_skip(request) or not self._admits(request):
                await request.abandon()
                return
            if self._tasks.is_shutting_down and not isinstance(event, MessageEvent):
                raise Problem("forkbot is shutting down. Try that again once it is back.")
            if job:
                self._jobs.begin_try(job)
            require_tries_left(tries)
            with log_context(session=thread.branch.log.id if thread else None):
                await handle_event(request)
        except Exception:
            await request.abandon()
            raise
        if isinstance(event, ButtonEvent):
            self._clicked.add(_press_of(event))

    async def _apply_edit_or_skip(self, request: Request) -> bool:
        """Apply an edit to the work that it concerns. Return whether the event needs no more.

        That is also so for a double click, and for an event that was handled before a restart.
        """
        event, origin = request.event, request.origin
        if isinstance(event, EditEvent) and request.thread:
            is_new_request = await apply_edit(request, event)
            return not is_new_request or self._cursor.was_in_deleted_session(origin)
        if isinstance(event, MessageEvent) and event.declined:
            return True
        if isinstance(event, EditEvent) and (
            not is_recent(event) or self._cursor.was_in_deleted_session(origin)
        ):
            return True
        if isinstance(event, ButtonEvent) and _press_of(event) in self._clicked:
            return True
        return await self._index.has_any((AcceptedMessage, EventHandled), origin)

    def _admits(self, request: Request) -> bool:
        """Return whether the author may use the bot here.

        The reason for a refusal is raised once, and not to people who only talk to each other.
        """
        event, thread = request.event, request.thread
        try:
            require_access(request.access, request.repos, event, thread.branch if thread else None)
        except Problem as refusal:
            way = _press_of(event) if isinstance(event, ButtonEvent) else _KINDS[type(event)]
            occasion = (event.author.id, event.place, way, str(refusal))
            if is_for_bot(event, thread) and self._refused.is_first(occasion):
                raise
            return False
        return True


class MessageVersions:
    """The latest edit or deletion of each message, which may arrive before an earlier version."""

    def __init__(self) -> None:
        self._changes = TTLCache[str, EditEvent | DeletionEvent](_MOST_VERSIONS, _VERSION_MEMORY)

    def note(self, origin: str, change: EditEvent | DeletionEvent) -> None:
        """Keep a change, unless a later one is known."""
        if isinstance(change, DeletionEvent) or self.latest(origin, change) is change:
            self._changes[origin] = change

    def latest(self, origin: str, message: MessageEvent) -> MessageEvent | None:
        """Return the message as it reads now, or None if it is deleted."""
        known = self._changes.get(origin)
        if isinstance(known, DeletionEvent):
            return None
        if known and known.edited and not (message.edited and message.edited >= known.edited):
            return message if message.declined else type(message)(**vars(known))
        return message


class _SeenSet:
    """A set of bounded size, which forgets each key after some seconds."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._keys = TTLCache[Hashable, None](_MOST_SEEN, seconds)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    def add(self, key: Hashable) -> None:
        self._keys[key] = None

    def is_first(self, key: Hashable) -> bool:
        """Add a key, and return whether it is new."""
        if key in self:
            return False
        self.add(key)
        return True


def _thread_place_of(event: UserEvent | DeletionEvent) -> Place:
    """Return the thread that an event is in, or that a top-level one may open.

    A thread takes its id from its first post, so replies queue up behind that post.
    """
    own = event.post if isinstance(event, MessageEvent | DeletionEvent) else event.id
    return Place(event.place.channel, event.place.thread or own)


def _press_of(click: ButtonEvent) -> Hashable:
    """Return what the two clicks of a double click have in common."""
    return click.author.id, click.post, click.action
