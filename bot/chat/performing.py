"""One run or shell command in a thread, from its first post to its saved files."""

import logging
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial
from itertools import takewhile

from bot.agent import events
from bot.agent.events import Event, Outcome
from bot.branches import files, publish
from bot.branches.course import Work
from bot.branches.describing import find_title, lacks_title
from bot.branches.records import Answer, RunStarted
from bot.branches.run import Run
from bot.branches.shell import ShellRun
from bot.branches.story import tries_of
from bot.chat.delivery import Delivery, answered
from bot.chat.desk import Desk
from bot.chat.duties import GIVEN_UP, MOST_TRIES, Duty
from bot.chat.jobs import Asking, Job, Pushing, Shelling
from bot.chat.records import Begun, Muted, Stopping
from bot.chat.stage import Stage
from bot.problem import Problem
from bot.render.view import Note
from bot.sessions.entries import Leaf
from bot.telemetry import about

log = logging.getLogger(__name__)

_SHUT_DOWN = "forkbot was shut down."
_RESUMED = "forkbot was restarted during this run."

Ask = Duty[Asking | Shelling]


def run_of(ask: Duty[Job]) -> str | None:
    """The run that an earlier process began for it."""
    begun = ask.branch.own(Begun).values() if ask.tried else ()
    return next((each.run for each in begun if each.name == ask.name), None)


def is_overtaken(ask: Ask) -> bool:
    """Its end could not be recorded, as on a full disk, and the thread has gone on since."""
    run = run_of(ask)
    later = (
        takewhile(lambda entry: entry.id != run, reversed(ask.branch.own_entries)) if run else ()
    )
    return any(isinstance(entry, Leaf) or RunStarted.is_kind_of(entry) for entry in later)


class Performance:
    def __init__(
        self,
        desk: Desk,
        stage: Stage,
        ask: Ask,
        *,
        leave: Container[str],
        leftovers: Callable[..., list[str]],
    ) -> None:
        self.has_ended = False
        self._desk = desk
        self._stage = stage
        self._ask = ask
        self._branch = ask.branch
        self._leftovers = leftovers
        self._resumes = run_of(ask)
        with self._branch.log.together():
            self.work = self._work_for(ask, leave)
            if self._resumes is None:
                self._branch.record(Begun(name=ask.name, run=self.work.id))
        stops = self._branch.own(Stopping).values()
        self._stop_note = next((each.note for each in stops if each.work == self.id), None)
        self._shutting_down = self._put_off = False

    @property
    def id(self) -> str:
        return self.work.id

    @staticmethod
    def mark_stopped(ask: Ask, note: str) -> None:
        ask.branch.record(Stopping(work=run_of(ask) or "", note=note))

    def stop(self, note: str) -> None:
        self.work.stop()
        self._stop_note = note
        with suppress(Problem):  # on a full disk, above all, it must stop
            self._branch.record(Stopping(work=self.id, note=note))

    def wind_down(self) -> None:
        self.work.stop()
        self._shutting_down = True

    async def give(self) -> None:
        """The caller holds the branch's `busy`. The ask is settled once its posts are final."""
        branch = self._branch
        with (
            about(session=branch.log.id, run=self.id),
            branch.log.writing(),
            self._stage.showing_run(self._ask, self.id, self.work.stop, self._settle) as delivery,
        ):
            was_answered = branch.answer_to(self.id)
            if self._resumes:
                self._take_up(delivery)
            outcome = await self.work.work(partial(self._show, delivery))
            try:
                if not was_answered or self._ask.try_again():
                    await files.save_answer(branch)
            except Problem as problem:
                if outcome != "failed":
                    self._stage.tell(f"This answer may not be forkable. {problem}")
            self._show_answer(delivery)
        if outcome == "finished" and lacks_title(branch) and not self._desk.closing:
            self._desk.later(self._ask.act, self._name)

    def _work_for(self, ask: Ask, leave: Container[str]) -> Work:
        branch, payer = ask.branch, ask.act.author.id
        if isinstance(ask.job, Shelling):
            return ShellRun(branch, ask.job.said, payer=payer, resumes=self._resumes)
        first = partial(publish.catch_up, branch) if ask.job.fixes else None
        return Run(branch, payer=payer, leave=leave, resumes=self._resumes, first=first)

    def _take_up(self, delivery: Delivery) -> None:
        delivery.retell(self._branch)
        entry = self._branch.answer_to(self.id)
        # It may have been given up already, just before another crash.
        is_open = entry is None or self._branch.own(Answer)[entry].outcome == "stopped"
        if self._stop_note:
            self.work.stop()
        elif is_open and tries_of(self._branch, self.id) >= MOST_TRIES:
            log.error("A run was stopped, because forkbot kept going down during it.")
            delivery.render(events.Error(message=GIVEN_UP, recoverable=True))
            self.work.stop()
        elif self.work.was_cut_off:
            delivery.render(Note(_RESUMED))

    def _settle(self) -> None:
        if not self._put_off:
            self._ask.settle()

    def _show(self, delivery: Delivery, event: Event) -> None:
        if not isinstance(event, events.AgentEnd):
            delivery.render(event)
            return
        self.has_ended = True
        log.info("A run %s.", event.outcome)
        self._desk.services.meter.count("runs", outcome=event.outcome)
        try:
            with self._desk.duties.together(self._branch):
                for note in self._close(event.outcome):
                    delivery.render(Note(note))
                if not self._put_off:
                    self._branch.record(delivery.ending(event.outcome))
        except Problem as problem:  # the disk is full, and the post must still end
            delivery.render(Note(str(problem)))
        self._show_answer(delivery)
        delivery.render(event)

    def _show_answer(self, delivery: Delivery) -> None:
        if entry := self._branch.answer_to(self.id):
            delivery.render(answered(self._branch, entry))

    def _close(self, outcome: Outcome) -> list[str]:
        """Owes what follows the run, and returns the notes that its post ends with."""
        branch, ask, job, stopping = self._branch, self._ask, self._ask.job, self._stop_note
        if outcome == "finished" and isinstance(job, Asking) and job.fixes and not stopping:
            self._desk.duties.owe(
                branch, ask.act, Pushing(answer=branch.answer_to(self.id), fixes=job.fixes)
            )
        if outcome == "failed":
            leftovers = self._leftovers(failed=True)
            return (
                leftovers if branch.under_way or isinstance(job, Shelling) else [self._retry_hint()]
            )
        if stopping:
            return [*([stopping] if outcome == "stopped" else []), *self._leftovers()]
        if not self._shutting_down or outcome == "finished":
            return []
        if not branch.answer_to(self.id):  # it had not got going
            self._put_off = True
            return [f"{_SHUT_DOWN} I will take this up once it is back."]
        branch.record(Stopping(work=self.id, note=_SHUT_DOWN, shutdown=True))
        return [f"{_SHUT_DOWN} You can go on once it is back."]

    def _retry_hint(self) -> str:
        muted = self._branch.own_entries.latest(Muted)
        how = "Mention me" if muted and muted.on else "Reply"
        options = "`model:NAME`" if self._branch.base else "`repo:`, `branch:` or `model:`"
        return f"Your prompt is kept. {how} to try again, with {options} to pick another."

    async def _name(self) -> None:
        if await find_title(self._branch, self._ask.act.author.id):
            await self._desk.outbox.rename(self._stage.place, self._branch.title)
