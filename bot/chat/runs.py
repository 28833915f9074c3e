"""The prompts and shell commands that wait for their turn in a thread.

One run or shell command in a thread, from its first post to its saved files.

Does what a thread has been asked to do, one thing after another.
"""

import logging
from collections.abc import Container
from contextlib import suppress
from functools import partial
from itertools import takewhile

from bot.agent import events
from bot.agent.events import Event, Outcome
from bot.branches import push as publish
from bot.branches.branch import Branch
from bot.branches.corrections import wait_for_edits
from bot.branches.records import Answer, RunStarted
from bot.branches.run import Resumption, Run, Work, save_files
from bot.branches.run_log import tries_of
from bot.branches.shell import ShellRun
from bot.branches.titles import find_title, lacks_title
from bot.chat.context import ChatContext
from bot.chat.job_records import JobQueued, JobSpec, PushCommits, RunPrompt, RunShell
from bot.chat.jobs import GIVEN_UP, MOST_TRIES, Job
from bot.chat.output import Delivery, ThreadOutput
from bot.chat.records import EventHandled, JobRunStarted, StopRequested, is_muted
from bot.problem import Problem
from bot.render.phrases import count, naming
from bot.render.view import Note
from bot.sessions.entries import Leaf
from bot.telemetry import log_context

Ask = Job[RunPrompt | RunShell]


def is_taken(duty: Job[JobSpec], pending: Container[str]) -> bool:
    """Whether it is a prompt that went to a run which another prompt started."""
    job = duty.job
    return isinstance(job, RunPrompt) and job.prompt not in pending and not duty.earlier_run


def is_overtaken(ask: Ask) -> bool:
    """Its end could not be recorded, as on a full disk, and the thread has gone on since."""
    if (run := ask.earlier_run) is None:
        return False
    later = takewhile(lambda entry: entry.id != run, reversed(ask.branch.own_entries))
    return any(isinstance(entry, Leaf) or RunStarted.is_kind_of(entry) for entry in later)


class WaitingAsks:
    """An ask that is dropped is settled. Its prompt stays pending, and goes with the next."""

    def __init__(self, branch: Branch) -> None:
        self._branch = branch
        self._asks: list[Ask] = []
        self._skipped_commands: list[str] = []

    def __len__(self) -> int:
        return len(self._asks)

    def untaken(self) -> int:
        pending = self._branch.pending
        return sum(not is_taken(ask, pending) for ask in self._asks)

    def reserves(self, entry: str) -> bool:
        """Whether an accepted entry waits for a run of its own."""
        jobs = self._queued().values()
        return any(entry == job.prompt or entry in job.background for job in jobs)

    def add(self, ask: Ask) -> None:
        """One that a crash cut off goes first, and an edited message keeps its place."""
        places: dict[str, int] = {}
        for at, owed in enumerate(self._branch.own(JobQueued).values()):
            places.setdefault(owed.asker.post or owed.name, at)
        self._asks.append(ask)
        self._asks.sort(key=lambda a: (not a.earlier_run, places[a.asker.post or a.name]))

    def pop(self) -> Ask | None:
        self.drop_taken()
        return self._asks.pop(0) if self._asks else None

    def stop(self, note: str) -> None:
        unbegun = (ask.job for ask in self._asks if not ask.earlier_run)
        self._skipped_commands += [job.said.text for job in unbegun if isinstance(job, RunShell)]
        self.withdraw({ask.name for ask in self._asks}, note)

    def withdraw(self, names: Container[str], note: str) -> bool:
        """Drop the asks of these names. Return whether one has a post that will show the note."""
        asks = [ask for ask in self._asks if ask.name in names]
        runs = [run for ask in asks if (run := ask.earlier_run)]
        for run in runs:  # it keeps its turn, since it has a post to finish
            self._branch.record(StopRequested(work=run, note=note))
        self._drop([ask for ask in asks if not ask.earlier_run])
        return bool(runs)

    def leave_owed(self) -> None:
        """For the next start."""
        self._asks.clear()

    def drop_taken(self) -> None:
        pending = self._branch.pending
        self._drop([ask for ask in self._asks if is_taken(ask, pending)])

    def drop_queued(self) -> bool:
        """After a run that failed, on which they may have counted. Returns whether any were."""
        queued = [*self._queued()]
        self._drop(queued)
        return bool(queued)

    def leftovers(self) -> list[str]:
        """What was dropped, in words."""
        asked = {ask.job.prompt for ask in self._asks if isinstance(ask.job, RunPrompt)}
        pending = self._branch.pending.items()
        held = sum(not said.background and key not in asked for key, said in pending)
        notes = [f"I am holding {count(held, 'message')} for the next prompt."] if held else []
        if self._skipped_commands:
            notes.append(f"I did not run {naming(self._skipped_commands)}.")
            self._skipped_commands = []
        return notes

    def _queued(self) -> dict[Ask, RunPrompt]:
        return {
            ask: ask.job for ask in self._asks if isinstance(ask.job, RunPrompt) and ask.job.queued
        }

    def _drop(self, asks: list[Ask]) -> None:
        self._asks = [ask for ask in self._asks if ask not in asks]
        for ask in asks:
            ask.settle()


log = logging.getLogger(__name__)

_SHUT_DOWN = "forkbot was shut down."
_PAUSED = f"⏸ {_SHUT_DOWN} This goes on once it is back."
_RESUMED = "forkbot was restarted during this run."


class ThreadRun:
    def __init__(
        self, desk: ChatContext, stage: ThreadOutput, ask: Ask, waiting: WaitingAsks
    ) -> None:
        self.has_ended = False
        self.job_name = ask.name
        self._desk = desk
        self._stage = stage
        self._ask = ask
        self._branch = ask.branch
        self._waiting = waiting
        earlier = ask.earlier_run
        self._resumes = Resumption(earlier, ask.after_crash) if earlier else None
        self._stop_note = ask.stop_note
        with self._branch.log.together():
            self._work = self._new_work()
            if self._resumes is None:
                self._branch.record(JobRunStarted(name=ask.name, run=self._work.id))
        self.id = self._work.id

    async def carry_out(self) -> None:
        """The caller holds the branch's `busy`. The ask is settled once its posts are final."""
        branch = self._branch
        with (
            log_context(session=branch.log.id, run=self.id),
            branch.log.writing(),
            self._stage.run_in_progress(self._ask, self.id, self._work.stop) as delivery,
        ):
            was_answered = branch.answer_to(self.id)
            if self._resumes:
                self._take_up(delivery)
            outcome = await self._work.work(partial(self._show, delivery))
            try:
                if not was_answered or self._ask.try_again():  # saving may be what crashes
                    await save_files(branch, self._work)
            except Problem as problem:
                if outcome != "failed":
                    self._stage.tell(f"This answer may not be forkable. {problem}")
            delivery.show_answer()  # again, now with the size of the change
        if outcome == "finished" and lacks_title(branch) and not self._desk.closing:
            self._desk.later(self._ask.act, self._name_thread)

    def steer(self) -> None:
        self._work.steer()

    def stop(self, note: str) -> None:
        self._work.stop()
        self._stop_note = note
        with suppress(Problem):  # on a full disk, above all, it must stop
            self._branch.record(StopRequested(work=self.id, note=note, shutdown=self._desk.closing))

    def pause(self) -> None:
        self._work.pause()

    def _new_work(self) -> Work:
        branch, job, payer = self._branch, self._ask.job, self._ask.act.author.id
        if isinstance(job, RunShell):
            return ShellRun(branch, job.said, payer=payer, resumes=self._resumes)
        return Run(
            branch,
            payer=payer,
            resumes=self._resumes,
            is_reserved=self._waiting.reserves,
            before_asking=partial(publish.catch_up, branch) if job.fixes else None,
        )

    def _take_up(self, delivery: Delivery) -> None:
        """Show what it had done before the restart, and stop it if it is not to go on."""
        delivery.retell(self._ask.seconds_owed)
        entry = self._branch.answer_to(self.id)
        # It may have been given up already, just before another crash.
        is_open = entry is None or self._branch.own(Answer)[entry].outcome == "stopped"
        if self._stop_note:
            self._work.stop()
        elif is_open and self._ask.after_crash and tries_of(self._branch, self.id) >= MOST_TRIES:
            log.error("A run was stopped, because forkbot kept going down during it.")
            delivery.render(events.Error(message=GIVEN_UP, recoverable=True))
            self._work.stop()
        elif self._work.was_cut_off:
            delivery.render(Note(_RESUMED))

    def _show(self, delivery: Delivery, event: Event) -> None:
        match event:
            case events.AgentStart() if self._resumes:
                return  # the asker has been waiting since before the restart
            case events.AgentEnd() if self._work.is_paused:
                log.info("A run is paused.")
                self.has_ended = self._ask.is_put_off = True
                delivery.render(Note(_PAUSED))
            case events.AgentEnd():
                self._end(delivery, event.outcome)
        delivery.render(event)

    def _end(self, delivery: Delivery, outcome: Outcome) -> None:
        """Record how the post ends, in one step with what follows from the run."""
        self.has_ended = True
        log.info("A run %s.", outcome)
        self._desk.services.meter.count("runs", outcome=outcome)
        try:
            with self._branch.log.together():
                for note in self._wrap_up(outcome):
                    delivery.render(Note(note))
                self._branch.record(delivery.ending(outcome))
        except Problem as problem:  # the disk is full, and the post must still end
            delivery.render(Note(str(problem)))
        delivery.show_answer()

    def _wrap_up(self, outcome: Outcome) -> list[str]:
        """Returns the notes that the post ends with."""
        if outcome == "failed":
            return self._after_failure()
        if self._stop_note:
            reason = [self._stop_note] if outcome == "stopped" else []
            return reason + self._waiting.leftovers()
        if outcome == "finished":
            self._push_any_fix()
            return []
        return [_SHUT_DOWN] if self._desk.closing else []

    def _after_failure(self) -> list[str]:
        branch = self._branch
        leftovers = self._waiting.leftovers() if self._waiting.drop_queued() else []
        if branch.under_way or isinstance(self._ask.job, RunShell):
            return leftovers
        how = "Mention me" if is_muted(branch) else "Reply"
        options = "`model:NAME`" if branch.base else "`repo:`, `branch:` or `model:`"
        return [f"Your prompt is kept. {how} to try again, with {options} to pick another."]

    def _push_any_fix(self) -> None:
        branch, job = self._branch, self._ask.job
        if isinstance(job, RunPrompt) and job.fixes:
            push = PushCommits(answer=branch.answer_to(self.id), fixes=job.fixes)
            self._desk.duties.owe(branch, self._ask.act, push)

    async def _name_thread(self) -> None:
        if await find_title(self._branch, self._ask.act.author.id):
            await self._desk.outbox.rename(self._stage.place, self._branch.title)


class RunQueue:
    def __init__(self, desk: ChatContext, branch: Branch, stage: ThreadOutput) -> None:
        self.waiting = WaitingAsks(branch)
        self.has_paused_work = False
        """Whether a shutdown has left a run or a prompt to the next start."""
        self._desk = desk
        self._branch = branch
        self._stage = stage
        self._current: ThreadRun | None = None
        self._paused: ThreadRun | None = None
        self._working = False

    @property
    def running(self) -> ThreadRun | None:
        return self._current if self._current and not self._current.has_ended else None

    def add(self, ask: Ask) -> None:
        """A plain prompt joins this run if there is still time, or else starts the next."""
        if self._desk.closing:
            self.has_paused_work = True
            return
        self.waiting.add(ask)
        if self.running:
            self.running.steer()
        if not self._working:
            self._working = True
            self._desk.later(ask.act, self._work)

    def stop(self, note: str) -> None:
        if run := self.running or self._paused:  # the next start must not go on with it
            run.stop(note)
        self.waiting.stop(note)

    def withdraw(self, names: Container[str], note: str) -> bool:
        """Stop or drop only the jobs of these names. Return whether a post will show the note."""
        is_shown = self.waiting.withdraw(names, note)
        if self.running and self.running.job_name in names:
            self.running.stop(note)
            return True
        return is_shown

    def pause(self) -> None:
        """Leave the run in progress, and all that waits for it, to the next start."""
        self.has_paused_work |= bool(self.running or self.waiting.untaken())
        self.waiting.leave_owed()
        if self.running:
            self._paused = self.running
            self._paused.pause()

    async def _work(self) -> None:
        try:
            await self._stage.caught_up.wait()
            while self.waiting:
                await self.wait_for_edits()
                async with self._branch.busy:
                    if ask := self.waiting.pop():
                        await self._desk.attend(ask.act, partial(self._run, ask))
                        self.waiting.drop_taken()
        finally:
            self._working = False

    async def wait_for_edits(self) -> None:
        """An edit may withdraw a job and owe another in its place, which nothing may overtake."""
        obeyed = {each.origin for each in self._branch.own(EventHandled).values()}
        await wait_for_edits(self._desk.services, obeyed)

    async def _run(self, ask: Ask) -> None:
        self._current = ThreadRun(self._desk, self._stage, ask, self.waiting)
        try:
            await self._current.carry_out()
        finally:
            self._current = None
