"""The job handlers that run a prompt or a shell command in a thread, or post a finished answer."""

import logging
from contextlib import suppress
from functools import partial
from itertools import takewhile

from bot.agent import events
from bot.agent.events import Event, Outcome
from bot.branches import files, push
from bot.branches.agent_run import AgentRun
from bot.branches.records import Answer, RunStarted
from bot.branches.run import Resumption, Run
from bot.branches.shell_run import ShellRun
from bot.branches.titles import generate_title, needs_generated_title
from bot.chat.job_records import JobSpec, PostAnswer, PushCommits, RunPrompt, RunShell
from bot.chat.jobs import GIVEN_UP, Deferred, Done, Job, JobResult
from bot.chat.proof import queue_proof
from bot.chat.records import RunEnded, is_muted
from bot.chat.run_posts import RunPosts
from bot.chat.run_queue import RunJob
from bot.chat.setup_trials import queue_proposed_trial
from bot.chat.thread import Thread
from bot.notices import Note
from bot.problem import Problem
from bot.sessions.entries import Leaf
from bot.telemetry import log_context

log = logging.getLogger(__name__)

_SHUT_DOWN = "forkbot was shut down."
_PAUSED = f"⏸ {_SHUT_DOWN} This goes on once it is back."
_RESUMED = "forkbot was restarted during this run."


async def run_in_turn(thread: Thread, job: RunJob) -> JobResult:
    """Let a prompt steer the run in progress, or else give the job a run once its turn comes."""
    if ending := _recorded_ending(job):
        thread.jobs.end_work(job)
        await _repost(thread, job, ending)
        return Done()
    if _is_overtaken(job):
        return Done()
    if thread.tasks.is_shutting_down:
        return Deferred()
    if thread.run:
        thread.run.steer()
    async with thread.queue.turn(job, thread.wait_until_current):
        if thread.tasks.is_shutting_down:  # the next start checks even a taken prompt for edits
            return Deferred()
        if job.is_dropped or job.needs_no_run:
            return Done()
        return await _ThreadRun(thread, job).execute()


async def post_answer(thread: Thread, job: Job[PostAnswer]) -> Done:
    """Post an answer that no run of this thread has streamed: an adoption's, or a racer's."""
    await _save_answer(thread, job)  # first, so that its post has the size of the change
    answer = thread.branch.all_answers[job.spec.answer]
    ending = RunEnded(run=answer.run, outcome=answer.outcome, notes=job.spec.notes)
    await _repost(thread, job, ending)
    return Done()


class _ThreadRun:
    """One run in a thread, from its first post to its saved files."""

    def __init__(self, thread: Thread, job: RunJob) -> None:
        self._thread = thread
        self._job = job
        self._branch = job.branch
        self._resumes = Resumption(job.run_id, job.after_crash) if job.run_id else None
        with self._branch.log.together():
            self._run = self._new_run()
            if self._resumes is None:
                thread.jobs.record_run(job, self._run.id)

    async def execute(self) -> JobResult:
        """Do the run. The caller holds the branch's `busy` lock."""
        thread, branch, run = self._thread, self._branch, self._run
        with (
            log_context(run=run.id),
            branch.log.writing(),
            thread.showing_run(self._job, run) as posts,
        ):
            was_answered = branch.answer_to(run.id)
            if self._resumes:
                self._resume(posts)
            outcome = await run.execute(partial(self._show, posts))
            try:
                if not was_answered or _may_try_to_save(thread, self._job):
                    await run.save_files()
            except Problem as problem:
                if outcome != "failed":
                    branch.notify(Note(f"This answer may not be forkable. {problem}"))
            posts.show_answer()  # again, now with the size of the change
            queue_proof(thread, self._job, posts.ending(outcome))
        if (
            outcome == "finished"
            and needs_generated_title(branch)
            and not thread.tasks.is_shutting_down
        ):
            thread.tasks.spawn(self._job.event, self._name_thread)
        return Deferred() if run.is_paused else Done()

    def _new_run(self) -> Run:
        branch, job, spec = self._branch, self._job, self._job.spec
        payer = job.requester.person.id
        if isinstance(spec, RunShell):
            return ShellRun(branch, spec.said, job.signal, payer=payer, resumes=self._resumes)
        return AgentRun(
            branch,
            job.signal,
            payer=payer,
            resumes=self._resumes,
            is_reserved=self._thread.queue.reserves,
            before_asking=partial(push.catch_up, branch) if spec.fixes else None,
        )

    def _resume(self, posts: RunPosts) -> None:
        """Show what the run had done before the restart, and stop it if it keeps crashing."""
        branch, job, run = self._branch, self._job, self._run
        posts.replay(job.seconds_waited)
        if job.stop_note:
            return
        entry = branch.answer_to(run.id)
        # It may have been given up already, just before another crash.
        is_open = entry is None or branch.own(Answer)[entry].outcome == "stopped"
        if is_open and self._thread.jobs.run_keeps_crashing(job, branch, run.id):
            log.error("A run was stopped, because forkbot kept going down during it.")
            posts.render(events.Error(message=GIVEN_UP, recoverable=True))
            run.stop()
        elif run.was_cut_off:
            posts.render(Note(_RESUMED))

    def _show(self, posts: RunPosts, event: Event) -> None:
        match event:
            case events.AgentStart() if self._resumes:
                return  # the requester has been waiting since before the restart
            case events.AgentEnd() if self._run.is_paused:
                log.info("A run is paused.")
                posts.render(Note(_PAUSED))
            case events.AgentEnd():
                self._end(posts, event.outcome)
        posts.render(event)

    def _end(self, posts: RunPosts, outcome: Outcome) -> None:
        """Record how the post ends, in one write with the jobs that follow from the run."""
        self._thread.jobs.end_work(self._job)
        log.info("A run %s.", outcome)
        self._branch.services.meter.count("runs", outcome=outcome)
        try:
            with self._branch.log.together():
                for note in self._wrap_up(outcome):
                    posts.render(Note(note))
                self._branch.record(posts.ending(outcome))
        except Problem as problem:  # the disk is full, and the post must still end
            posts.render(Note(str(problem)))
        posts.show_answer()

    def _wrap_up(self, outcome: Outcome) -> list[str]:
        """Queue or drop the jobs that depend on the outcome. Return the post's last notes."""
        job = self._job
        if outcome == "failed":
            return self._after_failure()
        if job.stop_note:
            reason = [job.stop_note] if outcome == "stopped" else []
            return reason + self._thread.queue.describe_leftovers()
        if outcome != "finished":
            return [_SHUT_DOWN] if self._thread.tasks.is_shutting_down else []
        queue_proposed_trial(self._thread, job, self._run.id)
        if isinstance(job.spec, RunPrompt) and job.spec.fixes:
            fix = PushCommits(answer=self._branch.answer_to(self._run.id), fixes=job.spec.fixes)
            self._thread.jobs.enqueue(self._branch, job.event, fix)
        return []

    def _after_failure(self) -> list[str]:
        """Drop the `!queue` prompts, and return notes on them or on how to try again."""
        branch, queue = self._branch, self._thread.queue
        leftovers = queue.describe_leftovers() if queue.drop_after_failure() else []
        if branch.has_model_reply or isinstance(self._job.spec, RunShell):
            return leftovers
        how = "Mention me" if is_muted(branch) else "Reply"
        options = "`model:NAME`" if branch.base else "`repo:`, `branch:` or `model:`"
        return [f"Your prompt is kept. {how} to try again, with {options} to pick another."]

    async def _name_thread(self) -> None:
        if await generate_title(self._branch, self._job.requester.person.id):
            await self._thread.sender.rename(self._thread.place, self._branch.title)


def _recorded_ending(job: RunJob) -> RunEnded | None:
    """Return how the job's run ended, if that was before a restart."""
    endings = job.branch.own(RunEnded).values() if job.run_id else ()
    return next((each for each in endings if each.run == job.run_id), None)


def _is_overtaken(job: RunJob) -> bool:
    """Return whether the thread went on after a run whose end could not be recorded."""
    if job.run_id is None:
        return False
    later = takewhile(lambda entry: entry.id != job.run_id, reversed(job.branch.own_entries))
    return any(isinstance(entry, Leaf) or RunStarted.is_kind_of(entry) for entry in later)


async def _repost(thread: Thread, job: Job[JobSpec], ending: RunEnded) -> None:
    """Show a run that has ended, from the log."""
    with thread.run_posts(job, ending.run) as posts:
        posts.replay_to_the_end(ending)
        if thread.branch.answer_to(ending.run):
            await _save_answer(thread, job)
            posts.show_answer()
            queue_proof(thread, job, ending)


async def _save_answer(thread: Thread, job: Job[JobSpec]) -> None:
    # Saving may find that a power cut cost some files, and that must be told to someone.
    thread.last_requester = thread.last_requester or job.event
    with suppress(Problem):  # the next run, fork or undo tries again
        if _may_try_to_save(thread, job):
            await files.save_answer(job.branch)


def _may_try_to_save(thread: Thread, job: Job[JobSpec]) -> bool:
    """Count a try at saving an answered run's files, since saving may be what crashes."""
    with suppress(Problem):
        thread.jobs.begin_try(job)
        return True
    return False
