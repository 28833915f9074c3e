"""Who does each kind of job.

After a restart: takes up every job that was still owed.

One platform's life: connect, serve, and leave no post unfinished.
"""

import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from bot.agent.signal import CancelSignal
from bot.branches.branch import Branch
from bot.branches.corrections import edit_in_progress
from bot.branches.records import Withdrawn
from bot.branches.services import Services
from bot.chat import job_records as jobs
from bot.chat import pull_requests as publishing
from bot.chat import races as racing
from bot.chat import thread as retelling
from bot.chat.access import Access
from bot.chat.backfill import backfill_forever
from bot.chat.commands import about as export
from bot.chat.commands import code, model
from bot.chat.commands import model as knowledge
from bot.chat.context import ChatContext, Task
from bot.chat.cursor import MissedRanges, ReadCursor
from bot.chat.edits import origin_of, unfinished_messages
from bot.chat.events import ButtonEvent, ChatEvent, SlashCommandEvent
from bot.chat.intake import Intake
from bot.chat.job_records import (
    HandleEvent,
    JobDone,
    JobQueued,
    JobSpec,
    PushCommits,
    RunPrompt,
    RunRace,
    RunShell,
)
from bot.chat.jobs import GIVEN_UP, Job, JobQueue, unfinished_jobs
from bot.chat.platform import Platform, PlatformUnreachable
from bot.chat.pull_watch import follow_forever
from bot.chat.records import Posted, StopRequested
from bot.chat.routing import require_access
from bot.chat.runs import is_overtaken, is_taken
from bot.chat.sender import Sender
from bot.chat.thread import Thread, Threads, open_thread
from bot.forge.github.repository import GitHub
from bot.problem import Problem, explain
from bot.telemetry import log_context


class Dispatch:
    def __init__(self, desk: ChatContext, threads: Threads) -> None:
        self._desk = desk
        self._threads = threads
        self._unhoused: dict[Branch, list[Job[Any]]] = {}  # until their thread is open

    def begin(self, duty: Job[Any]) -> None:
        """Whatever a job must do before the thread's next act, it does before this returns."""
        if isinstance(duty.job, jobs.HandleEvent):  # intake is at work on it
            return
        thread = self._threads.of(duty.branch)
        with log_context(
            session=duty.branch.log.id, thread=thread.place.thread if thread else None
        ):
            if isinstance(duty.job, jobs.OpenThread):
                self._unhoused.setdefault(duty.branch, [])
                self._threads.expect(duty)
                self._desk.later(duty.act, partial(self._open, duty))
            elif thread is None:
                self._unhoused.setdefault(duty.branch, []).append(duty)
            else:
                self._begin_in(thread, duty)

    def _begin_in(self, thread: Thread, duty: Job[Any]) -> None:
        """A race, a push or a summary makes the thread busy at once, so that `!stop` finds it."""
        desk = self._desk
        match duty.job:
            case jobs.RunPrompt() | jobs.RunShell() if ending := retelling.ending_of(duty):
                self._start(duty, partial(retelling.show_run, thread, duty, ending))
            case jobs.RunPrompt() | jobs.RunShell() if is_overtaken(duty):
                duty.settle()
            case jobs.RunPrompt() | jobs.RunShell():
                thread.agenda.add(duty)
            case jobs.PostMessage():
                self._start_and_settle(duty, partial(self._tell, thread, duty))
            case jobs.PostAnswer():
                self._start(duty, partial(retelling.show_answer, thread, duty))
            case jobs.RunRace():
                race = thread.race = racing.Race(desk, thread.stage, duty)
                self._start(duty, partial(_hold_race, thread, race))
            case jobs.PushCommits():
                signal = thread.pushes[duty.id] = CancelSignal()
                self._start(duty, publishing.PushJob(desk, thread, duty, signal).carry_out)
            case _:
                self._try_in(thread, duty)

    def _try_in(self, thread: Thread, duty: Job[Any]) -> None:
        """For the jobs that do not count their own tries."""
        desk = self._desk
        if not duty.try_again():
            self._start(duty, _give_up)
            return
        match duty.job:
            case jobs.PostDiff():
                self._start_and_settle(duty, partial(code.post_diff, desk, thread, duty))
            case jobs.PostExport():
                self._start_and_settle(duty, partial(export.post_export, desk, thread, duty))
            case jobs.CompactConversation():
                signal = thread.compacting = CancelSignal()
                compact = partial(model.do_compact, desk, thread, duty, signal)
                self._start_between_runs(thread, duty, compact, signal)
            case jobs.ReloadInstructions():
                reload = partial(knowledge.do_reload, desk, thread, duty)
                self._start_between_runs(thread, duty, reload, CancelSignal())

    def _start(self, duty: Job[Any], work: Task) -> None:
        """For work that has its job settled, by live posts or a report.

        A job that fails is over too. One that a shutdown cuts off stays owed.
        """

        async def attempt() -> None:
            try:
                await work()
            except Exception:
                duty.settle()
                raise

        self._desk.later(duty.act, attempt)

    def _start_and_settle(self, duty: Job[Any], work: Task) -> None:
        """For work that is done when it returns."""

        async def finish() -> None:
            await work()
            duty.settle()

        self._start(duty, finish)

    def _start_between_runs(
        self, thread: Thread, duty: Job[Any], work: Task, signal: CancelSignal
    ) -> None:
        """Start work that changes the conversation, and so must not overtake a paused run.

        It waits for the same things as that run does, unless `signal` stops it.
        """

        async def in_turn() -> None:
            with self._desk.shutdown.scope():
                with signal.scope():
                    await thread.stage.caught_up.wait()
                    await thread.agenda.wait_for_edits()
                await work()

        self._start(duty, in_turn)

    async def _open(self, duty: Job[jobs.OpenThread]) -> None:
        try:
            await open_thread(self._desk, self._threads, duty)
        except Exception:
            for each in (*self._unhoused.pop(duty.branch), duty):  # itself last, in case of a crash
                each.settle()
            raise
        finally:
            self._threads.stop_expecting(duty)
        for each in self._unhoused.pop(duty.branch):
            self.begin(each)
        await self._desk.services.lull.wait()
        await duty.branch.commit()

    async def _tell(self, thread: Thread, duty: Job[jobs.PostMessage]) -> None:
        posts = await self._desk.outbox.post_all(thread.place, duty.job.pages, duty.id, duty.tried)
        for post in posts if duty.job.pages[-1].buttons else ():  # a reply to it needs no mention
            thread.branch.record(Posted(run=duty.id, post=post))


async def _hold_race(thread: Thread, race: racing.Race) -> None:
    try:
        await race.carry_out()
    finally:
        thread.race = None


async def _give_up() -> None:
    raise Problem(GIVEN_UP)


log = logging.getLogger(__name__)

_NO_LONGER = "{name} may no longer ask for this here, so I have stopped it."
_WAIT_FOR_A_STOP = 5  # seconds
_WAIT_FOR_EDITS = 30  # seconds


@dataclass(frozen=True)
class Recovery:
    desk: ChatContext
    threads: Threads
    intake: Intake
    dispatch: Dispatch
    after_crash: bool

    async def take_up_all(self) -> None:
        """Returns once all are begun. A session that cannot be opened holds up no other."""
        services, prefix = self.desk.services, f"{self.desk.platform.name}:"
        for session, name in await services.store.index.holders(JobQueued, prefix, unless=JobDone):
            with log_context(session=session):
                try:
                    self._take_up(Branch.of(services, await services.store.open(session), name))
                except Exception as error:
                    log.error("Unfinished work cannot be taken up. %s", explain(error))

    def _take_up(self, branch: Branch) -> None:
        desk, duties = self.desk, list[Job[JobSpec]]()
        for entry, owed in unfinished_jobs(branch).items():
            act, time = desk.on_behalf_of(owed.asker), branch.log.tree.entries[entry].time
            duties.append(Job(branch, owed.name, owed.job, owed.asker, act, time, self.after_crash))
        log.info("Taking up: %s.", ", ".join(duty.job.type for duty in duties))
        desk.services.meter.count("recoveries", len(duties), platform=desk.platform.name)
        if duties:
            desk.later(duties[0].act, partial(self._reread, branch))
        if duties and (thread := self.threads.of(branch)):
            thread.stage.caught_up = anyio.Event()
            desk.later(duties[0].act, partial(self._catch_up, thread))
        for duty in duties:
            if _is_forbidden(desk, duty):
                _call_off(desk, duty)
                if duty.work is None:  # or else it has a post, which it must still finish
                    continue
            self._begin(duty)

    def _begin(self, duty: Job[JobSpec]) -> None:
        desk, job, asker = self.desk, duty.job, duty.asker
        if isinstance(job, HandleEvent):
            self.intake.resume(_as_it_was(duty.act, job), duty)
            return
        self.dispatch.begin(duty)
        if isinstance(job, RunPrompt | RunShell) and asker.post:
            desk.later(duty.act, partial(desk.outbox.mark_received, asker.place, asker.post))

    async def _reread(self, branch: Branch) -> None:
        """Hold work back while its messages are read again. The sweep reads any that are left."""
        desk = self.desk
        with desk.shutdown.scope(), ExitStack() as holds:
            for place, post in unfinished_messages(branch):
                holds.enter_context(edit_in_progress(desk.services, origin_of(desk, place, post)))
            with anyio.move_on_after(_WAIT_FOR_EDITS), suppress(Exception):
                await self.intake.fetch_message(branch)

    async def _catch_up(self, thread: Thread) -> None:
        """Work waits only so long for what was said meanwhile, but the reading goes on."""
        caught_up = thread.stage.caught_up

        async def read() -> None:
            with suppress(Exception):  # the sweep tries again, and reports it
                await self.intake.catch_up(thread.place)
            caught_up.set()

        async with anyio.create_task_group() as reading:
            reading.start_soon(read)
            with anyio.move_on_after(_WAIT_FOR_A_STOP):
                await caught_up.wait()
            caught_up.set()


def _is_forbidden(desk: ChatContext, duty: Job[JobSpec]) -> bool:
    """By the settings as they are now."""
    if not isinstance(duty.job, RunPrompt | RunShell | RunRace | PushCommits):
        return False
    if is_taken(duty, duty.branch.pending):  # it has steered someone else's run, which goes on
        return False
    try:
        require_access(desk, duty.act, duty.branch)
    except Problem:
        return True
    return not (isinstance(duty.job, RunPrompt) or desk.access.trusts(duty.asker.person))


def _call_off(desk: ChatContext, duty: Job[JobSpec]) -> None:
    branch, note = duty.branch, _NO_LONGER.format(name=duty.asker.person.name)
    with branch.log.together():
        if isinstance(duty.job, RunPrompt):
            branch.record(Withdrawn(entry=duty.job.prompt))
        if work := duty.work:
            branch.record(StopRequested(work=work, note=note))
        else:
            desk.report(duty, note)


def _as_it_was(act: ChatEvent, job: HandleEvent) -> ButtonEvent | SlashCommandEvent:
    if job.post is None:
        return SlashCommandEvent(**vars(act), id=job.id, text=job.text)
    return ButtonEvent(**vars(act), id=job.id, post=job.post, action=job.action)


GRACE_SECONDS = 12
"""How long a shutdown lets work save its files and finish its posts."""
_QUIT = "Stopped when forkbot was closed."
_LONGEST_PAUSE = 60  # seconds between two tries to connect
_SILENCE = timedelta(seconds=90)  # two of Discord's heartbeats


class Shutdown:
    """The request to end serving. Only the first one counts."""

    def __init__(self) -> None:
        self.requested = anyio.Event()
        self.stops_runs = False

    def pause(self) -> None:
        """End in such a way that runs and races go on at the next start, as a deploy needs."""
        self.requested.set()

    def quit(self) -> None:
        """End for a person who closes the program, and so means its runs and races to stop."""
        if not self.requested.is_set():
            self.stops_runs = True
            self.requested.set()


async def serve(
    platform: Platform, access: Access, services: Services, github: GitHub, shutdown: Shutdown
) -> bool:
    """Serve until a shutdown. Returns False, with the reason logged, if turned away first."""
    ended = anyio.Event()

    async def end_after(task: Task) -> None:
        await task()
        ended.set()

    services.meter.watch("connected", partial(_is_connected, platform), platform=platform.name)
    with log_context(platform=platform.name):
        async with anyio.create_task_group() as lifelines:  # they outlast the work that needs them
            async with anyio.create_task_group() as work:
                server = _Server(platform, access, services, github, work)
                lifelines.start_soon(server.desk.outbox.scheduler.run)
                lifelines.start_soon(end_after, shutdown.requested.wait)
                lifelines.start_soon(end_after, server.listen)
                await ended.wait()
                server.wind_down(stop_runs=shutdown.stops_runs)
                work.cancel_scope.deadline = anyio.current_time() + GRACE_SECONDS
            server.desk.closed = True
            lifelines.cancel_scope.cancel()
    return shutdown.requested.is_set()


class _Server:
    """The parts that serve one platform, put together."""

    def __init__(
        self,
        platform: Platform,
        access: Access,
        services: Services,
        github: GitHub,
        work: TaskGroup,
    ) -> None:
        outbox, duties = Sender(platform, services.meter), JobQueue(platform.name, self._begin)
        self.desk = ChatContext(platform, access, services, github, outbox, duties, work)
        self._threads = Threads(self.desk)
        self._dispatch = Dispatch(self.desk, self._threads)
        self._inbox = ReadCursor(services.data_dir / "inbox" / platform.name)
        self._gaps = MissedRanges(self.desk, self._inbox)
        self._intake = Intake(self.desk, self._threads, self._inbox, self._gaps)

    async def listen(self) -> None:
        """Returns, with the reason logged, only if the platform cannot be served."""
        desk, intake = self.desk, self._intake
        try:
            async with anyio.create_task_group() as connection:
                who = await self._connect(connection)
                log.info("Connected to %s as %s.", desk.platform.name.capitalize(), who)
                crashed = self._inbox.after_crash
                await Recovery(desk, self._threads, intake, self._dispatch, crashed).take_up_all()
                intake.ready.set()
                connection.start_soon(backfill_forever, desk, intake, self._gaps)
                connection.start_soon(follow_forever, desk, self._threads)
        except* Exception as errors:
            log.error("%s", explain(errors.exceptions[0]))

    def wind_down(self, *, stop_runs: bool) -> None:
        self._inbox.note_shutdown()
        self.desk.shutdown.cancel()
        for thread in self._threads.in_memory():
            if stop_runs and (thread.run or thread.race):
                with suppress(Problem):  # the disk is full, but the work has stopped
                    thread.stop(_QUIT)
            thread.pause()

    def _begin(self, duty: Job[JobSpec]) -> None:
        """Jobs owe further jobs, so the desk needs the dispatch that is built on it."""
        self._dispatch.begin(duty)

    async def _connect(self, connection: TaskGroup) -> object:
        listen, pause = self.desk.platform.listen, 1
        has_ever_worked = self._inbox.since is not None
        while True:
            try:
                return await connection.start(listen, self._intake.receive, self._gaps.connected)
            except PlatformUnreachable as problem:
                if not has_ever_worked:  # the address is more likely wrong than down
                    raise
                log.warning("%s Trying again in %d s.", problem, pause)
            await anyio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)


def _is_connected(platform: Platform) -> float:
    heard = platform.last_alive_at
    return bool(heard and datetime.now(UTC) - heard < _SILENCE)
