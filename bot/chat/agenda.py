"""What a thread has been asked to do, done one thing after another."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from bot.agent import events
from bot.agent.events import Event, Outcome
from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.course import Work
from bot.branches.describing import find_title, lacks_title
from bot.branches.run import Run
from bot.branches.shell import ShellRun
from bot.chat.delivery import Delivery, answered
from bot.chat.desk import Desk
from bot.chat.incoming import Act, Place
from bot.chat.stage import Stage
from bot.problem import Problem
from bot.render.phrases import count
from bot.render.view import Note

SHUT_DOWN = "forkbot was shut down. Write here to go on once it is back."


@dataclass(frozen=True)
class Ask:
    act: Act
    queued: bool = False
    """It waits for a run of its own, and steers none."""
    command: str | None = None
    """For the shell, in place of a model."""
    then: Callable[[Sequence[Act]], Awaitable[None]] | None = None
    """Follows a run that finished, before any other. It gets all who had a say in the run."""


class Agenda:
    def __init__(self, desk: Desk, branch: Branch, place: Place, stage: Stage) -> None:
        self.run: Work | None = None
        self._desk = desk
        self._branch = branch
        self._place = place
        self._stage = stage
        self._asks: dict[str, Ask] = {}  # by the entry of what was accepted
        self._queued: set[str] = set()
        self._stop_note: str | None = None
        self._working = False

    @property
    def has_work(self) -> bool:
        return bool(self.run or self._asks.keys() & self._branch.pending.keys())

    @property
    def held_note(self) -> str | None:
        pending = self._branch.pending.items()
        held = sum(not said.background and key not in self._asks for key, said in pending)
        return f"I am holding {count(held, 'message')} for the next prompt." if held else None

    def add(self, entry: str, ask: Ask) -> None:
        """A plain prompt joins this run if there is still time, or else starts the next."""
        self._asks[entry] = ask
        if ask.queued:
            self._queued.add(entry)
        elif self.run:
            self.run.steer()
        if not self._working:
            self._working = True
            self._desk.later(ask.act, self._work)

    def stop(self, note: str) -> None:
        """What waits is held, and goes with the next prompt."""
        self._asks.clear()
        self._queued.clear()
        if self.run:
            self._stop_note = note
            self.run.stop()

    async def _work(self) -> None:
        try:
            while self._asks:
                async with self._branch.busy:
                    then = await self._do_next()
                if then:
                    await then()
        finally:
            self._working = False

    async def _do_next(self) -> Callable[[], Awaitable[None]] | None:
        branch = self._branch
        self._drop_taken()
        if (entry := next(iter(self._asks), None)) is None:
            return None
        ask = self._asks.pop(entry)
        self._queued.discard(entry)
        if ask.command:
            await self._perform(ShellRun(branch, entry, ask.command), ask.act)
            return None
        run = Run(branch, payer=ask.act.author.id, leave=self._queued)
        if await self._perform(run, ask.act) != "finished":
            return None
        if lacks_title(branch) and not self._desk.closing:
            self._desk.later(ask.act, partial(self._name, ask.act))
        return partial(ask.then, [ask.act, *self._drop_taken()]) if ask.then else None

    def _drop_taken(self) -> list[Act]:
        taken = self._asks.keys() - self._branch.pending.keys()
        return [self._asks.pop(entry).act for entry in taken]

    async def _perform(self, run: Work, act: Act) -> Outcome:
        with self._branch.log.writing(), self._stage.showing_run(run.id, act, run.stop) as delivery:
            self.run = run
            if self._desk.closing:
                self.stop(SHUT_DOWN)
            try:
                outcome = await run.work(partial(self._show, delivery))
                await self._save(delivery, quietly=outcome == "failed")
            finally:
                self.run = None
        return outcome

    async def _save(self, delivery: Delivery, *, quietly: bool) -> None:
        try:
            await files.save_answer(self._branch)
        except Problem as problem:
            if not quietly:
                self._stage.tell(f"This answer may not be forkable. {problem}")
        self._show_answer(delivery)

    def _show(self, delivery: Delivery, event: Event) -> None:
        if isinstance(event, events.AgentEnd):
            is_shell, self.run = isinstance(self.run, ShellRun), None
            self._show_answer(delivery)
            for note in filter(None, self._close(event.outcome, is_shell=is_shell)):
                delivery.render(Note(note))
        delivery.render(event)

    def _show_answer(self, delivery: Delivery) -> None:
        if entry := self._branch.answer_to(delivery.run):
            delivery.render(answered(self._branch, entry))

    def _close(self, outcome: Outcome, *, is_shell: bool) -> list[str | None]:
        """Returns the notes that a run's post ends with."""
        stop_note, self._stop_note = self._stop_note, None
        # What was queued may count on this run's work.
        dropped = [key for key in self._queued if not self._asks[key].command]
        if outcome == "failed":
            for key in dropped:
                self._queued.remove(key)
                del self._asks[key]
            if not (self._branch.under_way or is_shell):
                options = "`model:NAME`" if self._branch.base else "`repo:`, `branch:` or `model:`"
                return [f"Your prompt is kept. Reply to try again, with {options} to pick another."]
            return [self.held_note] if dropped else []
        return [stop_note if outcome == "stopped" else None, self.held_note] if stop_note else []

    async def _name(self, act: Act) -> None:
        if await find_title(self._branch, act.author.id):
            await self._desk.outbox.rename(self._place, self._branch.title)
