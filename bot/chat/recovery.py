"""After a restart, starts every job again that the logs do not show as done."""

import logging
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

import anyio

from bot.branches.branch import Branch, Branches
from bot.branches.records import MessageWithdrawn
from bot.chat.access import Access, require_access
from bot.chat.edits import unfinished_messages
from bot.chat.events import ButtonEvent, ChatEvent, SlashCommandEvent
from bot.chat.forge_audience import FORGE_USER
from bot.chat.intake import Intake
from bot.chat.job_records import (
    AnswerOnForge,
    CompactConversation,
    CompareForks,
    FinishReview,
    HandleEvent,
    JobDone,
    JobQueued,
    JobSpec,
    LinkBack,
    OpenThread,
    PostAnswer,
    PostComments,
    PostDiff,
    PostExport,
    PostMessage,
    PostReview,
    ProveAnswer,
    ProveThread,
    ReloadInstructions,
    RunPrompt,
    RunShell,
    StartReview,
    TrySetup,
)
from bot.chat.jobs import Job, JobRunner
from bot.chat.platform import Urgency
from bot.chat.records import address
from bot.chat.sender import Sender
from bot.chat.tasks import ChatTasks
from bot.chat.thread import Thread
from bot.chat.threads import Threads
from bot.problem import Problem, explain
from bot.telemetry import log_context

log = logging.getLogger(__name__)

_NO_LONGER = "{name} may no longer ask for this here, so I have stopped it."
_WAIT_FOR_A_STOP = 5  # seconds that work waits for missed messages, one of which may stop it
_WAIT_FOR_EDITS = 30  # seconds that work waits for missed edits
_UNCHECKED = (
    HandleEvent,  # the intake checks it
    OpenThread,
    PostMessage,
    PostAnswer,
    LinkBack,
    PostDiff,
    PostExport,
    CompactConversation,
    ReloadInstructions,
)
"""The kinds of job that go on whoever asked, since they write only to the chat and the session.

Any other kind is checked, so its handler must honour a stop that comes before it starts.
"""


@dataclass(frozen=True)
class Recovery:
    """Resumes one platform's jobs. It stops those whose requester has lost access since."""

    branches: Branches
    sender: Sender
    tasks: ChatTasks
    jobs: JobRunner
    threads: Threads
    intake: Intake
    access: Access

    async def resume_all(self, *, after_crash: bool) -> None:
        """Start all unfinished jobs. A session that cannot be opened holds up no other."""
        index, prefix = self.branches.index, f"{self.sender.platform.name}:"
        for session, name in await index.branches_with(JobQueued, prefix, unless=JobDone):
            with log_context(session=session):
                try:
                    self._resume_branch(await self.branches.open(session, name), after_crash)
                except Exception as error:
                    log.error("Unfinished work cannot be taken up. %s", explain(error))

    def _resume_branch(self, branch: Branch, after_crash: bool) -> None:
        unfinished = self.jobs.load_unfinished(branch, after_crash=after_crash)
        # A fork that was resumed just before may have queued a post for this branch.
        jobs = [job for job in unfinished if not self.jobs.has_started(job)]
        log.info("Taking up: %s.", ", ".join(job.spec.type for job in jobs))
        branch.services.meter.count("recoveries", len(jobs), platform=self.sender.platform.name)
        if jobs:
            self.tasks.spawn(jobs[0].event, partial(self._catch_up_on_edits, branch))
        if jobs and (thread := self.threads.of(branch)):
            thread.caught_up = anyio.Event()
            self.tasks.spawn(jobs[0].event, partial(self._catch_up, thread))
        for job in jobs:
            if self._has_lost_access(job):
                self._stop_for_lost_access(job)
            if not job.is_dropped:  # a job that was only stopped has a post to finish
                self._resume(job)

    def _resume(self, job: Job[JobSpec]) -> None:
        spec, requester = job.spec, job.requester
        if isinstance(spec, HandleEvent):
            self.intake.resume(_stored_event(job.event, spec), job)
            return
        self.jobs.start(job)
        if isinstance(spec, RunPrompt | RunShell) and requester.post:
            # Most have their receipt already, so new messages go first.
            mark = partial(self.sender.mark_received, requester.place, requester.post)
            self.tasks.spawn(job.event, partial(mark, Urgency.PROGRESS))

    def _has_lost_access(self, job: Job[JobSpec]) -> bool:
        """Return whether today's settings forbid the job to the person who asked for it."""
        if isinstance(job.spec, _UNCHECKED):
            return False
        if job.needs_no_run:  # it has steered someone else's run, which goes on
            return False
        person = job.requester.person
        # An app is on no list of people. A watch admitted it, and only the repository's rule holds.
        access = Access(allowed=frozenset({person.id})) if person.bot else self.access
        try:
            require_access(access, job.branch.services.repos, job.event, job.branch)
        except Problem:
            return True
        return _needs_maintainer(job) and not self.access.is_maintainer(person)

    def _stop_for_lost_access(self, job: Job[JobSpec]) -> None:
        branch, note = job.branch, _NO_LONGER.format(name=job.requester.person.name)
        with branch.log.together():
            if isinstance(job.spec, RunPrompt):
                branch.record(MessageWithdrawn(entry=job.spec.prompt))
            self.jobs.stop([job], note)
            if job.is_dropped:
                self.jobs.post_message(branch, job.event, note)

    async def _catch_up_on_edits(self, branch: Branch) -> None:
        """Hold work back while its messages are read again. The backfill reads the rest."""
        with self.tasks.shutdown.scope(), ExitStack() as holds:
            for place, post in unfinished_messages(branch):
                origin = address(self.sender.platform.name, place.channel, post)
                holds.enter_context(branch.services.edits.hold(origin))
            with anyio.move_on_after(_WAIT_FOR_EDITS), suppress(Exception):
                await self.intake.catch_up_on_edits(branch)

    async def _catch_up(self, thread: Thread) -> None:
        """Read a thread's missed messages. Its work waits only a while, but the reading goes on."""
        caught_up = thread.caught_up

        async def read() -> None:
            with suppress(Exception):  # the backfill tries again, and reports it
                await self.intake.catch_up(thread.place)
            caught_up.set()

        async with anyio.create_task_group() as reading:
            reading.start_soon(read)
            with anyio.move_on_after(_WAIT_FOR_A_STOP):
                await caught_up.wait()
            caught_up.set()


def _needs_maintainer(job: Job[JobSpec]) -> bool:
    """Return whether only a maintainer may ask for a job. That holds unless it is listed here."""
    match job.spec:
        case RunPrompt() | ProveAnswer() | ProveThread() | CompareForks():
            return False
        case StartReview() | FinishReview() | AnswerOnForge():
            return False
        case TrySetup(by_maintainer=by_maintainer):
            return by_maintainer
        case PostReview(by_rule=by_rule):
            return not by_rule
        case PostComments():  # the operator's rule, not a click, answers a mention on the forge
            return not job.requester.person.id.startswith(FORGE_USER)
    return True


def _stored_event(stand_in: ChatEvent, spec: HandleEvent) -> ButtonEvent | SlashCommandEvent:
    """Rebuild the click or the slash command that a job holds."""
    if spec.post is None:
        return SlashCommandEvent(**vars(stand_in), id=spec.id, text=spec.text)
    return ButtonEvent(**vars(stand_in), id=spec.id, post=spec.post, action=spec.action)
