"""The posts that show a run: its events are folded into a view, which live posts then follow."""

from dataclasses import dataclass, field

import anyio

from bot.agent import events
from bot.agent.events import Event, Outcome
from bot.branches.branch import Branch
from bot.branches.history import changes_at
from bot.branches.model import costs
from bot.branches.run_log import events_of, shell_runs
from bot.chat.comment_proposals import proposed_comment_pages
from bot.chat.job_records import StopRequested
from bot.chat.live_posts import LivePosts
from bot.chat.platform import Urgency
from bot.chat.proposals import proposal_pages
from bot.chat.records import RunEnded
from bot.chat.related_proposals import linked_thread_pages
from bot.notices import Notice
from bot.render.page import Page
from bot.render.posts import run_pages
from bot.render.text.blocks import Dialect
from bot.render.view import AnswerDetails, CheckState, View


@dataclass(frozen=True)
class RunSubject:
    """What a run's live posts show."""

    run: str
    requester: str | None
    """Whom to mention, if anyone."""
    dialect: Dialect
    view: View = field(default_factory=View)

    @property
    def urgency(self) -> Urgency:
        if self.view.outcome:
            return Urgency.FINAL
        return Urgency.FIRST_TEXT if self.view.texts else Urgency.PROGRESS

    def pages(self) -> list[Page]:
        now = anyio.current_time()
        return run_pages(self.view, self.dialect, run=self.run, asker=self.requester, now=now)


class RunPosts:
    """The chat renderer. It changes the view and wakes the posts, and never waits for them."""

    def __init__(self, branch: Branch, subject: RunSubject, posts: LivePosts) -> None:
        self._run = subject.run
        self._branch = branch
        self._view = subject.view
        self._dialect = subject.dialect
        self._posts = posts

    def render(self, event: Event | Notice | AnswerDetails | CheckState) -> None:
        self._view.fold(event, anyio.current_time())
        self._posts.changed()

    def finish(self) -> bool:
        """End the view if the run has not. Return whether the run finished well."""
        if self._view.outcome is None:
            self.render(events.AgentEnd(outcome="stopped"))
        return self._view.outcome == "finished"

    def show_answer(self) -> None:
        """Fill in the footer and the buttons, if the run has an answer."""
        if entry := self._branch.answer_to(self._run):
            self.render(_answered(self._branch, entry, self._dialect))

    def ending(self, outcome: Outcome) -> RunEnded:
        """Return the record from which a restart can show the run's end again."""
        view = self._view
        seconds = round((view.ended or anyio.current_time()) - view.started, 1)
        notes = tuple(view.notes)
        return RunEnded(
            run=self._run, outcome=outcome, error=view.error, notes=notes, seconds=seconds
        )

    def replay(self, seconds_ago: float) -> None:
        """Show the messages that the log has of a run that began some time ago."""
        self._view.fold(events.AgentStart(), anyio.current_time() - seconds_ago)
        for event in events_of(self._branch, self._run):
            self.render(event)

    def replay_to_the_end(self, ending: RunEnded) -> None:
        """Show the whole of a run that has ended, from the log."""
        self.replay(ending.seconds)
        if ending.error:
            self.render(events.Error(message=ending.error, recoverable=True))
        for note in ending.notes:
            self._view.add_note(note)
        self.show_answer()
        self.render(events.AgentEnd(outcome=ending.outcome))


def _answered(branch: Branch, entry: str, dialect: Dialect) -> AnswerDetails:
    """Return what the footer and the buttons of an answer's post need to know."""
    from bot.chat.memory_proposals import proposed_fact_pages  # an idle bot does without it

    answer, changed = branch.all_answers[entry], changes_at(branch, entry)
    stops = (each for each in branch.own(StopRequested).values() if each.work == answer.run)
    shut_down = answer.outcome == "stopped" and any(each.shutdown for each in stops)
    return AnswerDetails(
        answer.number,
        entry,
        answer.seconds,
        costs(branch, answer.run),
        changed.change if changed else None,
        capped=answer.capped or (shut_down and answer.run not in shell_runs(branch)),
        confirmation=(
            *proposal_pages(branch, entry, dialect),
            *proposed_comment_pages(branch, answer.run, dialect),
            *proposed_fact_pages(branch, answer.run, dialect),
            *linked_thread_pages(branch, entry, dialect),
        ),
    )
