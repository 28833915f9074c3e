"""The job runner. A job is work for a thread that must be finished even if forkbot restarts.

The life of a job:

1. `enqueue` writes a `JobQueued` record. Once that is in the log, the job's handler starts in a
   task of its own. After a restart, `start` runs the same handler again.
2. The job is active until its handler returns. `stop` and `pause_all` set its stop signal.
3. The handler returns `Done`, or `Deferred` if a shutdown left work for the next start. A job
   whose handler raises is done too, and its requester gets the error.
4. Once the job's posts are final, the runner writes `JobDone`.

`handlers.py` has the table of handlers.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Generic, TypeVar

import anyio

from bot.branches.branch import Branch
from bot.branches.run import StopSignal
from bot.branches.run_log import tries_of
from bot.branches.scheduling import IdleGate
from bot.chat.events import ChatEvent, MessageEvent
from bot.chat.job_records import (
    HandleEvent,
    JobDone,
    JobQueued,
    JobRetried,
    JobRunStarted,
    JobSpec,
    PostMessage,
    Requester,
    RunPrompt,
    RunShell,
    StopRequested,
)
from bot.chat.records import ThreadBound
from bot.chat.sender import Sender
from bot.chat.tasks import ChatTasks, Task
from bot.problem import Problem, explain
from bot.render.page import Button, Page
from bot.render.text.blocks import MessageText
from bot.sessions.entries import new_id
from bot.telemetry import log_context

log = logging.getLogger(__name__)

_MOST_TRIES = 4
GIVEN_UP = (
    f"forkbot went down {_MOST_TRIES} times during this, so I have stopped it. "
    "The operator finds the cause in forkbot's log or the system's."
)
Spec = TypeVar("Spec", bound=JobSpec, covariant=True)


@dataclass(eq=False)
class Job(Generic[Spec]):
    """A job that is not done yet. Handlers read it, and only the runner changes it."""

    branch: Branch
    name: str
    """The platform's name, a colon, and the job's id."""
    spec: Spec
    requester: Requester
    event: ChatEvent
    """What asked for it. With no live event, this is a stand-in that replies in the thread."""
    tried: datetime | None = None
    """When it was queued, if an earlier process may have done part of it."""
    after_crash: bool = False
    """Whether that process crashed, as opposed to being shut down."""
    run_id: str | None = None
    """The run that was started for a prompt or a shell command, by any process."""
    stop_note: str | None = None
    """The reason to show, once someone has stopped it."""
    signal: StopSignal = field(default_factory=StopSignal)
    """Cancelled by a stop, and paused by a shutdown."""
    work_ended: anyio.Event = field(default_factory=anyio.Event)
    """Set once nothing need wait for it any more. Its posts may not be final yet."""
    subtasks: list[anyio.Event] = field(default_factory=list)
    """One event for each of its subtasks, which is set when that ends."""
    is_dropped: bool = False
    """Whether it was ended while it waited for a run."""

    @property
    def id(self) -> str:
        return self.name.partition(":")[2]

    @property
    def work_id(self) -> str | None:
        """The id by which it is stopped. A prompt or a shell command has none before its run."""
        return self.run_id if isinstance(self.spec, RunPrompt | RunShell) else self.id

    @property
    def seconds_waited(self) -> float:
        """How long its requester has waited, if an earlier process queued it. Otherwise 0."""
        return (datetime.now(UTC) - self.tried).total_seconds() if self.tried else 0

    @property
    def needs_no_run(self) -> bool:
        """Whether it is a prompt that was withdrawn, or that steered another job's run."""
        spec = self.spec
        return isinstance(spec, RunPrompt) and not (
            self.run_id or spec.prompt in self.branch.pending
        )


@dataclass(frozen=True)
class Done:
    """A handler has finished its job, or the job was stopped."""

    report: MessageText | None = None
    """A message for the thread, which is queued in the same write as the job's end."""


@dataclass(frozen=True)
class Deferred:
    """A shutdown has left the job to the next start."""


JobResult = Done | Deferred


@dataclass(frozen=True)
class Handler:
    """The function that does one kind of job."""

    run: Callable[[Job[Any]], Awaitable[JobResult]]
    counts_try: bool = False
    """Whether each start is a try. A job that waits for a turn calls `begin_try` once it has it."""


class JobRunner:
    """Runs one platform's jobs: counts their tries, stops them, and records their ends."""

    def __init__(self, sender: Sender, tasks: ChatTasks, idle: IdleGate) -> None:
        self._sender = sender
        self._tasks = tasks
        self._idle = idle
        self._handlers: dict[type[JobSpec], Handler] = {}
        self._active: dict[Branch, list[Job[Any]]] = {}

    def register(self, handlers: Mapping[type[JobSpec], Handler]) -> None:
        self._handlers.update(handlers)

    # Starting

    def enqueue(self, branch: Branch, source: ChatEvent | Requester, spec: JobSpec) -> None:
        """Log a job, and start it once the write that holds it has succeeded.

        `source` is the event that asks for the job, or a `Requester` if nobody has just asked.
        """
        branch.log.once_written(partial(self.start, self._record(branch, source, spec)))

    def post_message(
        self, branch: Branch, source: ChatEvent | Requester, text: MessageText, *buttons: Button
    ) -> None:
        """Queue a message for the branch's thread."""
        pages = self._sender.pages(branch.secrets, text, *buttons)
        self.enqueue(branch, source, PostMessage(pages=tuple(pages)))

    def record_event(self, branch: Branch, event: ChatEvent, spec: HandleEvent) -> Job[JobSpec]:
        """Log an event that the intake is handling right now, and that it will `complete`."""
        return self._record(branch, event, spec)

    def load_unfinished(self, branch: Branch, *, after_crash: bool) -> list[Job[JobSpec]]:
        """Return the jobs that an earlier process left unfinished, oldest first, unstarted."""
        runs = {each.name: each.run for each in branch.own(JobRunStarted).values()}
        notes = {each.work: each.note for each in reversed(branch.own(StopRequested).values())}
        jobs = []
        for entry, queued in unfinished_jobs(branch).items():
            event = self.stand_in_event(queued.asker, branch)
            job = Job(branch, queued.name, queued.job, queued.asker, event, after_crash=after_crash)
            job.tried, job.run_id = branch.log.tree.entries[entry].time, runs.get(job.name)
            job.stop_note = notes.get(job.work_id or "")
            jobs.append(job)
        return jobs

    def start(self, job: Job[JobSpec]) -> None:
        """Make a job active, and start its handler."""
        self._active.setdefault(job.branch, []).append(job)
        if job.stop_note:
            job.signal.cancel()
        if self._tasks.is_shutting_down:
            job.signal.pause()
        with log_context(session=job.branch.log.id):
            self._tasks.spawn(job.event, partial(self._run, job))

    # For handlers

    def begin_try(self, job: Job[JobSpec]) -> None:
        """Count a try after a crash. Raise a `Problem` if the job may be what keeps causing it."""
        if job.after_crash:
            job.branch.record(retried := JobRetried(name=job.name))
            require_tries_left(1 + [*job.branch.own(JobRetried).values()].count(retried))

    def run_keeps_crashing(self, job: Job[JobSpec], branch: Branch, run: str) -> bool:
        """Return whether a run has had its last try. A race has a run on each racer's branch."""
        return job.after_crash and tries_of(branch, run) >= _MOST_TRIES

    def record_run(self, job: Job[JobSpec], run: str) -> None:
        """Record the run that a job has started, so that a restart goes on with that run."""
        job.branch.record(JobRunStarted(name=job.name, run=run))
        job.run_id = run

    def start_subtask(self, job: Job[JobSpec], task: Task) -> None:
        """Start a task that may outlast the job's handler. The job is not done before it is."""
        ended = anyio.Event()
        job.subtasks.append(ended)

        async def run() -> None:
            try:
                await task()
            finally:
                ended.set()

        self._tasks.spawn(job.event, run)

    def end_work(self, job: Job[JobSpec]) -> None:
        """Free a job's thread for other work, even if its handler has yet to tidy up."""
        others = [each for each in self._active.pop(job.branch, ()) if each is not job]
        if others:
            self._active[job.branch] = others
        job.work_ended.set()

    # Asking and stopping

    def active(self, branch: Branch | None, *kinds: type[Spec]) -> list[Job[Spec]]:
        """Return the jobs of some kinds that wait, work or are deferred, oldest first.

        With no branch, return those of all branches.
        """
        lists = [self._active.get(branch, [])] if branch else self._active.values()
        return [job for jobs in lists for job in jobs if isinstance(job.spec, kinds)]

    def has_started(self, job: Job[JobSpec]) -> bool:
        """Return whether a job from `load_unfinished` is already active in this process."""
        return any(each.name == job.name for each in self._active.get(job.branch, ()))

    def is_busy(self, branch: Branch, *kinds: type[JobSpec]) -> bool:
        """Return whether a job of one of these kinds has work left to do on the branch."""
        return not all(job.needs_no_run for job in self.active(branch, *kinds))

    def stop(self, jobs: Iterable[Job[JobSpec]], note: str) -> None:
        """Stop some jobs for good. A prompt or a shell command that has no run yet is dropped."""
        for job in jobs:
            if job.work_id is None:
                self.drop([job])
                continue
            job.stop_note = note
            job.signal.cancel()
            shutdown = self._tasks.is_shutting_down
            with suppress(Problem):  # on a full disk, above all, it must stop
                job.branch.record(StopRequested(work=job.work_id, note=note, shutdown=shutdown))

    def drop(self, jobs: Iterable[Job[JobSpec]]) -> None:
        """End some jobs that wait for a run. Their handlers must see that, and do nothing."""
        for job in jobs:
            job.is_dropped = True
            self.end_work(job)
            self.complete(job)

    def pause_all(self) -> None:
        """Ask every job to end in such a way that the next start can go on with it."""
        for jobs in self._active.values():
            for job in jobs:
                job.signal.pause()

    # Ending

    def complete(self, job: Job[JobSpec]) -> None:
        """Record a job's end. Outside the runner, only a job from `record_event` needs this."""
        with suppress(Problem):  # the disk is full, and a restart sees what became of the job
            job.branch.record(JobDone(name=job.name))

    async def _run(self, job: Job[JobSpec]) -> None:
        """Call a job's handler, and act on its result. A deferred job stays active."""
        handler = self._handlers[type(job.spec)]
        try:
            if handler.counts_try:
                self.begin_try(job)
            result = await handler.run(job)
        except Exception:
            await self._finish(job, Done())
            raise
        if isinstance(result, Done):
            await self._finish(job, result)
        else:
            job.work_ended.set()

    async def _finish(self, job: Job[JobSpec], result: Done) -> None:
        """Free the thread, wait for the job's subtasks, and record its end."""
        if job.is_dropped:
            return
        self.end_work(job)
        for ended in job.subtasks:
            await ended.wait()
        if result.report is None:
            self.complete(job)
        else:
            with job.branch.log.together():
                self.complete(job)
                self.post_message(job.branch, job.event, result.report)
        self._tasks.start(partial(self._commit, job.branch))

    async def _commit(self, branch: Branch) -> None:
        """Flush a job's end to the disk and the index, once no first request needs the machine."""
        await self._idle.wait()
        try:
            with suppress(FileNotFoundError):  # `forkbot delete` may have removed the session
                await branch.commit()
        except Exception as error:  # the job's work is done, and the next commit makes up for this
            log.warning("A job's end could not be committed. %s", explain(error))

    def _record(self, branch: Branch, source: ChatEvent | Requester, spec: JobSpec) -> Job[JobSpec]:
        if isinstance(source, Requester):
            requester, event = source, self.stand_in_event(source, branch)
        else:
            requester, event = _requester_of(source), source
        if isinstance(spec, PostMessage) and requester.person.bot:  # its questions are for anyone
            spec = PostMessage(pages=tuple(replace(page, mention=None) for page in spec.pages))
        spec = branch.masked(spec)
        job = Job(branch, f"{self._sender.platform.name}:{new_id()}", spec, requester, event)
        branch.record(JobQueued(name=job.name, asker=requester, job=spec))
        return job

    def stand_in_event(self, requester: Requester, branch: Branch | None = None) -> ChatEvent:
        """Return an event for someone who cannot be answered in private, so gets a mention.

        Unattended work was asked for nowhere, so it is answered in the branch's thread.
        """

        async def reply(page: Page) -> None:
            place = requester.place
            if requester.unattended and branch:
                if (bound := branch.own_entries.latest(ThreadBound)) is None:
                    return
                place = bound.place
            await self._sender.post(place, replace(page, mention=requester.person.mention))

        return ChatEvent(
            place=requester.place,
            author=requester.person,
            shared=requester.shared,
            unattended=requester.unattended,
            reply_ephemeral=reply,
        )


def require_tries_left(tries: int) -> None:
    """Raise a `Problem` if forkbot has gone down too often during one piece of work."""
    if tries > _MOST_TRIES:
        raise Problem(GIVEN_UP)


def unfinished_jobs(branch: Branch) -> dict[str, JobQueued]:
    """Return the jobs that the log does not show as done, by entry id, oldest first."""
    done = {each.name for each in branch.own(JobDone).values()}
    return {key: queued for key, queued in branch.own(JobQueued).items() if queued.name not in done}


def _requester_of(event: ChatEvent) -> Requester:
    post = event.post if isinstance(event, MessageEvent) else None
    return Requester(
        place=event.place,
        person=event.author,
        shared=event.shared,
        post=post,
        unattended=event.unattended,
    )
