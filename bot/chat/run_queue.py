"""A thread's queue of prompts and `!sh` commands, which get their runs one after another.

A prompt that arrives in mid-run is queued here like any other. The run in progress is also asked
to take it as steering, and if it does so in time, the prompt needs no run of its own.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio

from bot.branches.branch import Branch
from bot.branches.records import MessageWithdrawn
from bot.chat.job_records import AnswerOnForge, JobQueued, RunPrompt, RunShell
from bot.chat.jobs import Job, JobRunner
from bot.render.phrases import count, list_names

RunJob = Job[RunPrompt | RunShell]


class RunQueue:
    """Orders the runner's active prompts and shell commands of one branch. It keeps no list."""

    def __init__(self, branch: Branch, jobs: JobRunner) -> None:
        self._branch = branch
        self._jobs = jobs
        self._current: RunJob | None = None
        self._turn_ended = anyio.Event()
        self._skipped_commands: list[str] = []

    @asynccontextmanager
    async def turn(
        self, job: RunJob, wait_until_current: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """Wait until a job is first in the queue, and hold the branch's `busy` lock for the block.

        The block also begins if the job was dropped meanwhile, or a job ahead was deferred.
        """
        while True:
            if ahead := self._ahead_of(job):
                await ahead[-1].work_ended.wait()
            elif self._current:
                # That run only saves its files now. A push that it queued must get the lock first.
                await self._turn_ended.wait()
            else:
                await wait_until_current()
                async with self._branch.busy:
                    if not self._ahead_of(job):  # an edited message may have got its place back
                        with self._as_current(job):
                            yield
                        return

    def count_waiting(self) -> int:
        """Return how many prompts and commands wait that no run has taken yet."""
        return sum(not job.needs_no_run for job in self._waiting())

    def reserves(self, entry: str) -> bool:
        """Return whether an accepted message waits for a run of its own, as `!queue` asks."""
        specs = (job.spec for job in self._wanting_own_run())
        return any(entry == spec.prompt or entry in spec.background for spec in specs)

    def note_skipped_commands(self) -> None:
        """Remember the shell commands that a stop is about to drop, for `describe_leftovers`."""
        unstarted = (job.spec for job in self._waiting() if not job.run_id)
        self._skipped_commands += [
            spec.said.text for spec in unstarted if isinstance(spec, RunShell)
        ]

    def drop_after_failure(self) -> bool:
        """Drop the prompts that waited for a run to end well. Return whether there were any."""
        dropped = self._wanting_own_run()
        self._jobs.drop(dropped)
        return bool(dropped)

    async def wait_for(self, prompt: str) -> None:
        """Wait until the job of a prompt has had its run, or was dropped or deferred."""
        for job in self._jobs.active(self._branch, RunPrompt):
            if job.spec.prompt == prompt:
                await job.work_ended.wait()

    def withdraw(self, prompt: str) -> None:
        """Keep a prompt that no model has got, and its background, from joining the next prompt."""
        for queued in self._branch.own(JobQueued).values():
            if isinstance(run := queued.job, RunPrompt) and run.prompt == prompt:
                for entry in self._branch.pending.keys() & {prompt, *run.background}:
                    self._branch.record(MessageWithdrawn(entry=entry))

    def describe_leftovers(self) -> list[str]:
        """Return sentences on what was dropped. A dropped prompt goes along with the next one."""
        queued = {job.spec.prompt for job in self._waiting() if isinstance(job.spec, RunPrompt)}
        prompts = {key for key, message in self._branch.pending.items() if not message.background}
        held = sum(not self._is_withdrawn_once_dropped(key) for key in prompts - queued)
        notes = [f"I am holding {count(held, 'message')} for the next prompt."] if held else []
        if self._skipped_commands:
            notes.append(f"I did not run {list_names(self._skipped_commands)}.")
            self._skipped_commands = []
        return notes

    def _is_withdrawn_once_dropped(self, prompt: str) -> bool:
        """Return whether a prompt is a review's or the forge's. Those join no later prompt."""
        from bot.branches.reviews import is_review_prompt  # an idle bot does without it

        answers = self._jobs.active(self._branch, AnswerOnForge)
        is_from_forge = any(job.spec.prompt == prompt for job in answers)
        return is_from_forge or is_review_prompt(self._branch, prompt)

    @contextmanager
    def _as_current(self, job: RunJob) -> Iterator[None]:
        """Mark the job whose turn it is. Afterwards, drop the prompts that its run has taken."""
        self._current, self._turn_ended = job, anyio.Event()
        try:
            yield
        finally:
            # After a pause, the next start must check those prompts for edits. A dropped job has
            # had no run, and no shutdown pauses it.
            if not (job.signal.is_pause or job.is_dropped):
                self._jobs.drop(each for each in self._waiting() if each.needs_no_run)
            self._current = None
            self._turn_ended.set()

    def _waiting(self) -> list[RunJob]:
        return [job for job in self._in_order() if job is not self._current]

    def _wanting_own_run(self) -> list[Job[RunPrompt]]:
        prompts = self._jobs.active(self._branch, RunPrompt)
        return [job for job in prompts if job.spec.queued and job is not self._current]

    def _ahead_of(self, job: RunJob) -> list[RunJob]:
        """Return the jobs that a job must wait for. A dropped job waits for none."""
        queue = self._in_order()
        ahead = queue[: queue.index(job)] if job in queue else []
        return [each for each in ahead if not each.work_ended.is_set()]

    def _in_order(self) -> list[RunJob]:
        """Return the queue. A job that has a run goes first. An edited message keeps its place."""
        queue: list[RunJob] = self._jobs.active(self._branch, RunPrompt, RunShell)
        if len(queue) < 2:
            return queue
        places: dict[str, int] = {}
        for at, queued in enumerate(self._branch.own(JobQueued).values()):
            places.setdefault(queued.asker.post or queued.name, at)
        return sorted(
            queue, key=lambda job: (not job.run_id, places[job.requester.post or job.name])
        )
