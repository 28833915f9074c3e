"""A race as its thread sees it: one live post for all the racers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import anyio

from bot.agent import events
from bot.agent.events import Event
from bot.branches import story
from bot.branches.audience import Nobody
from bot.branches.models import costs
from bot.branches.race import Racer
from bot.branches.records import Answer, Checked
from bot.chat.duties import GIVEN_UP, MOST_TRIES, Duty
from bot.chat.jobs import Racing
from bot.chat.limits import Urgency
from bot.problem import explain
from bot.render.board import Lane, board_pages
from bot.render.dialect import Dialect
from bot.render.page import Page
from bot.render.view import Answered, Note, Notice, SettingUp, Summarising, View, Waiting

Fold = Callable[[Event | Notice], None]


@dataclass
class _Trackside(Nobody):
    """A racer has no thread. Its notes go on the board, and its questions to the parent."""

    racer: Racer
    fold: Fold
    ask: Callable[[str], bool]

    def tell(self, text: str) -> None:
        self.fold(Note(text))

    def show_setup(self, output: str | None) -> None:
        self.fold(SettingUp(output))

    def show_place(self, place: int | None) -> None:
        self.fold(Waiting(place))

    def show_summarising(self, going_on: bool) -> None:
        self.fold(Summarising(going_on))

    def ask_about(self, host: str) -> bool:
        if asked := self.ask(host):
            self.racer.awaited.add(host)
        return asked


class Race:
    def __init__(self, duty: Duty[Racing], dialect: Dialect) -> None:
        asker = duty.act.author.id
        self.id, self.duty = duty.id, duty
        racers = self.racers = [
            Racer(duty.branch.relative(name), asker) for name in duty.job.racers
        ]
        self._lanes = [Lane(racer.model, racer.awaited) for racer in racers]
        self._draw = partial(
            board_pages, racers[0].branch.title, self._lanes, dialect, race=self.id, asker=asker
        )
        self._seconds = 0.0
        self._notes: list[str] = []

    @property
    def stage(self) -> Urgency:
        return Urgency.FINAL if all(lane.done for lane in self._lanes) else Urgency.PROGRESS

    def pages(self) -> list[Page]:
        return self._draw(seconds=self._seconds)

    def stop(self) -> None:
        for racer in self.racers:
            racer.stop()

    @property
    def has_latecomers(self) -> bool:
        """Racers that never got as far as an answer."""
        return not all(racer.branch.own(Answer) for racer in self.racers)

    def note(self, text: str) -> None:
        self._notes.append(text)
        for lane in self._lanes:
            if not lane.done:
                lane.view.fold(Note(text), anyio.current_time())

    async def run(self, ask: Callable[[str], bool], changed: Callable[[], None]) -> None:
        started = anyio.current_time()

        async def run_one(racer: Racer, lane: Lane) -> None:
            tries = story.tries_of(racer.branch, racer.run.id)
            if gives_up := tries >= MOST_TRIES and not racer.branch.own(Answer):
                racer.stop()

            def fold(item: Event | Notice) -> None:
                if isinstance(item, events.AgentStart):
                    lane.view = View(notes=[*self._notes])
                    for earlier in story.events_of(racer.branch, racer.run.id):
                        lane.view.fold(earlier, anyio.current_time())
                lane.view.fold(item, anyio.current_time())
                if isinstance(item, events.AgentStart) and gives_up:
                    fold(events.Error(message=GIVEN_UP, recoverable=True))
                changed()

            racer.branch.audience = _Trackside(racer, fold, ask)
            try:
                await racer.go(fold)
            except Exception as error:  # the others race on
                fold(events.Error(message=explain(error), recoverable=False))
            if checked := racer.branch.own_entries.latest(Checked):
                lane.passed, lane.check_output = checked.passed, checked.output
            if answers := racer.branch.own(Answer):
                entry, last = answers.copy().popitem()
                seconds = sum(answer.seconds for answer in answers.values())
                spent = costs(racer.branch)
                fold(Answered(last.number, entry, seconds, spent, await racer.change()))
            lane.done, self._seconds = True, anyio.current_time() - started
            changed()

        async with anyio.create_task_group() as tasks:
            for racer, lane in zip(self.racers, self._lanes, strict=True):
                tasks.start_soon(run_one, racer, lane)
