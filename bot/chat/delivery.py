"""The chat renderer: one run, as posts."""

from collections.abc import Callable

import anyio

from bot.agent import events
from bot.agent.events import Event, Outcome
from bot.branches import story
from bot.branches.branch import Branch
from bot.branches.models import costs
from bot.branches.points import changes_at
from bot.chat.limits import Urgency
from bot.chat.records import Proposed, RunEnded, Stopping
from bot.render.dialect import Dialect
from bot.render.page import Page
from bot.render.posts import run_pages
from bot.render.view import Answered, Note, Notice, View


class Delivery:
    def __init__(self, dialect: Dialect, *, run: str, asker: str) -> None:
        self.run = run
        self.changed: Callable[[], None] = lambda: None
        self._dialect = dialect
        self._asker = asker
        self._view = View()

    def render(self, event: Event | Notice) -> None:
        self._view.fold(event, anyio.current_time())
        self.changed()

    def retell(self, branch: Branch, ending: RunEnded | None = None) -> None:
        """Take in what the log has of the run."""
        self._view.fold(
            events.AgentStart(), anyio.current_time() - (ending.seconds if ending else 0)
        )
        for event in story.events_of(branch, self.run):
            self.render(event)
        if ending and ending.error:
            self.render(events.Error(message=ending.error, recoverable=True))
        for note in ending.notes if ending else ():
            self.render(Note(note))

    def ending(self, outcome: Outcome) -> RunEnded:
        view, seconds = self._view, round(anyio.current_time() - self._view.started, 1)
        notes = tuple(view.notes)
        return RunEnded(
            run=self.run, outcome=outcome, error=view.error, notes=notes, seconds=seconds
        )

    def finish(self) -> bool:
        if self._view.outcome is None:
            self.render(events.AgentEnd(outcome="stopped"))
        return self._view.outcome == "finished"

    @property
    def stage(self) -> Urgency:
        if self._view.outcome:
            return Urgency.FINAL
        return Urgency.FIRST_TEXT if self._view.texts else Urgency.PROGRESS

    def pages(self) -> list[Page]:
        now = anyio.current_time()
        return run_pages(self._view, self._dialect, run=self.run, asker=self._asker, now=now)


def answered(branch: Branch, entry: str) -> Answered:
    answer, changed = branch.all_answers[entry], changes_at(branch, entry)
    size = changed.change if changed else None
    proposals = [each.title for each in branch.own(Proposed).values() if each.run == answer.run]
    by_shell = answer.run in story.shell_runs(branch)
    stops = (each for each in branch.own(Stopping).values() if each.work == answer.run)
    cut_short = not by_shell and any(each.shutdown for each in stops)
    return Answered(
        answer.number,
        entry,
        answer.seconds,
        costs(branch, answer.run),
        size,
        capped=answer.capped or (cut_short and answer.outcome == "stopped"),
        proposal=proposals[-1] if proposals else None,
    )
