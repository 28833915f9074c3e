"""One run or shell command in a thread, from its first post to its saved files."""

import logging
from contextlib import suppress
from functools import partial

from bot.agent import events
from bot.agent.events import Event, Outcome
from bot.branches.describing import find_title, lacks_title
from bot.branches.pushing import publish
from bot.branches.records import Answer
from bot.branches.running.lifecycle import Resumption, Work, save_files
from bot.branches.running.run import Run
from bot.branches.running.shell import ShellRun
from bot.branches.running.story import tries_of
from bot.chat.desk import Desk
from bot.chat.jobs.duties import GIVEN_UP, MOST_TRIES
from bot.chat.jobs.jobs import Asking, Pushing, Shelling
from bot.chat.posts.delivery import Delivery
from bot.chat.posts.stage import Stage
from bot.chat.records import Begun, Stopping, is_muted
from bot.chat.threads.asks import Ask, WaitingAsks
from bot.problem import Problem
from bot.render.view import Note
from bot.telemetry import about

log = logging.getLogger(__name__)

_SHUT_DOWN = "forkbot was shut down."
_PAUSED = f"⏸ {_SHUT_DOWN} This goes on once it is back."
_RESUMED = "forkbot was restarted during this run."


class ThreadRun:
    def __init__(self, desk: Desk, stage: Stage, ask: Ask, waiting: WaitingAsks) -> None:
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
                self._branch.record(Begun(name=ask.name, run=self._work.id))
        self.id = self._work.id

    async def carry_out(self) -> None:
        """The caller holds the branch's `busy`. The ask is settled once its posts are final."""
        branch = self._branch
        with (
            about(session=branch.log.id, run=self.id),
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
            self._branch.record(Stopping(work=self.id, note=note, shutdown=self._desk.closing))

    def pause(self) -> None:
        self._work.pause()

    def _new_work(self) -> Work:
        branch, job, payer = self._branch, self._ask.job, self._ask.act.author.id
        if isinstance(job, Shelling):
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
        if branch.under_way or isinstance(self._ask.job, Shelling):
            return leftovers
        how = "Mention me" if is_muted(branch) else "Reply"
        options = "`model:NAME`" if branch.base else "`repo:`, `branch:` or `model:`"
        return [f"Your prompt is kept. {how} to try again, with {options} to pick another."]

    def _push_any_fix(self) -> None:
        branch, job = self._branch, self._ask.job
        if isinstance(job, Asking) and job.fixes:
            push = Pushing(answer=branch.answer_to(self.id), fixes=job.fixes)
            self._desk.duties.owe(branch, self._ask.act, push)

    async def _name_thread(self) -> None:
        if await find_title(self._branch, self._ask.act.author.id):
            await self._desk.outbox.rename(self._stage.place, self._branch.title)
