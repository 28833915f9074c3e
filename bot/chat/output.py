"""The chat renderer: one run, as posts.

An `Audience` that follows a branch's work in a view.

Where a branch's work is shown: its thread's live posts, notes, questions and files.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import anyio

from bot.agent import events
from bot.agent.events import Event, Outcome
from bot.branches import run_log as story
from bot.branches.attachments import plain_name
from bot.branches.branch import Branch
from bot.branches.history import changes_at
from bot.branches.model import costs
from bot.branches.notices import NullObserver
from bot.chat.context import ChatContext
from bot.chat.events import ChatEvent, Place
from bot.chat.host_questions import HostQuestions
from bot.chat.job_records import JobSpec
from bot.chat.jobs import Job
from bot.chat.live_posts import LivePosts, PostLog, Subject
from bot.chat.platform import Urgency
from bot.chat.proposals import confirmation, propose
from bot.chat.records import RunEnded, StopRequested
from bot.problem import Problem
from bot.render.page import Page
from bot.render.posts import run_pages
from bot.render.text.blocks import Dialect
from bot.render.view import Answered, Cloning, Note, Notice, SettingUp, Summarising, View, Waiting
from bot.workspace.config import Propose, Send
from bot.workspace.host import sync_paths


@dataclass(frozen=True)
class RunSubject:
    """What a run's live posts show."""

    run: str
    asker: str
    dialect: Dialect
    view: View = field(default_factory=View)

    @property
    def urgency(self) -> Urgency:
        if self.view.outcome:
            return Urgency.FINAL
        return Urgency.FIRST_TEXT if self.view.texts else Urgency.PROGRESS

    def pages(self) -> list[Page]:
        now = anyio.current_time()
        return run_pages(self.view, self.dialect, run=self.run, asker=self.asker, now=now)


class Delivery:
    """Folds what happens into the view, and wakes the posts. It never waits for them."""

    def __init__(self, branch: Branch, subject: RunSubject, posts: LivePosts) -> None:
        self.run = subject.run
        self._branch = branch
        self._view = subject.view
        self._dialect = subject.dialect
        self._posts = posts

    def render(self, event: Event | Notice) -> None:
        self._view.fold(event, anyio.current_time())
        self._posts.changed()

    def finish(self) -> bool:
        if self._view.outcome is None:
            self.render(events.AgentEnd(outcome="stopped"))
        return self._view.outcome == "finished"

    def show_answer(self) -> None:
        """Fill in the footer and the buttons, if the run has an answer."""
        if entry := self._branch.answer_to(self.run):
            self.render(_answered(self._branch, entry, self._dialect))

    def ending(self, outcome: Outcome) -> RunEnded:
        view, seconds = self._view, round(anyio.current_time() - self._view.started, 1)
        notes = tuple(view.notes)
        return RunEnded(
            run=self.run, outcome=outcome, error=view.error, notes=notes, seconds=seconds
        )

    def retell(self, seconds_ago: float = 0) -> None:
        """Take in the messages that the log has of the run."""
        self._view.fold(events.AgentStart(), anyio.current_time() - seconds_ago)
        for event in story.events_of(self._branch, self.run):
            self.render(event)

    def retell_to_the_end(self, ending: RunEnded) -> None:
        self.retell(ending.seconds)
        if ending.error:
            self.render(events.Error(message=ending.error, recoverable=True))
        for note in ending.notes:
            self.render(Note(note))
        self.show_answer()
        self.render(events.AgentEnd(outcome=ending.outcome))


def _answered(branch: Branch, entry: str, dialect: Dialect) -> Answered:
    answer, changed = branch.all_answers[entry], changes_at(branch, entry)
    stops = (each for each in branch.own(StopRequested).values() if each.work == answer.run)
    shut_down = answer.outcome == "stopped" and any(each.shutdown for each in stops)
    return Answered(
        answer.number,
        entry,
        answer.seconds,
        costs(branch, answer.run),
        changed.change if changed else None,
        capped=answer.capped or (shut_down and answer.run not in story.shell_runs(branch)),
        confirmation=tuple(confirmation(branch, entry, dialect)),
    )


class Viewers(NullObserver, ABC):
    is_thread = True

    @abstractmethod
    def show(self, notice: Notice) -> None: ...

    def tell(self, text: str) -> None:
        self.show(Note(text))

    def show_cloning(self, progress: str | None) -> None:
        self.show(Cloning(progress))

    def show_setup(self, output: str | None) -> None:
        self.show(SettingUp(output))

    def show_place(self, place: int | None) -> None:
        self.show(Waiting(place))

    def show_summarising(self, going_on: bool) -> None:
        self.show(Summarising(going_on))


_MOST_FILES = 10  # in one run
_UPLOAD_SECONDS = 60


class ThreadOutput(Viewers):
    def __init__(self, desk: ChatContext, branch: Branch, place: Place, thread: object) -> None:
        self.hosts = HostQuestions(desk, branch)
        self.place = place
        self.caught_up = anyio.Event()
        """Work waits for this after a restart, since someone may have said `!stop` meanwhile."""
        self.caught_up.set()
        self.watcher: ChatEvent | None = None
        """The latest act that set work going."""
        self._thread = thread  # threads are held weakly, and this one must outlast its posts
        self._desk = desk
        self._branch = branch
        self._delivery: Delivery | None = None
        self._files_sent = 0
        self._delivered = anyio.Event()
        self._delivered.set()

    def show(self, notice: Notice) -> None:
        if self._delivery:
            self._delivery.render(notice)
        elif isinstance(notice, Note) and self.watcher:  # between runs, it gets a post of its own
            self._desk.tell(self._branch, self.watcher, notice.text)

    def announce(self, text: str) -> None:
        if self.watcher:
            self._desk.tell(self._branch, self.watcher, text)

    def ask_about(self, host: str) -> bool:
        self.hosts.wanted_here.add(host)
        return self.watcher is not None and self.hosts.ask(host, self.watcher)

    async def take(self, offer: Send | Propose) -> str:
        if self._delivery is None:
            raise Problem("That works only during a run.")
        if isinstance(offer, Propose):
            return await propose(self._desk, self._branch, self._delivery.run, offer)
        if self._files_sent >= _MOST_FILES:
            raise Problem(f"One run may send {_MOST_FILES} files. Put more in an archive.")
        self._files_sent += 1
        with anyio.move_on_after(_UPLOAD_SECONDS):
            name = plain_name(self._branch, offer.name)
            await self._desk.outbox.upload(self.place, name, offer.data)
            return "Sent to the thread."
        raise Problem("The chat service did not take the file in time.")

    @contextmanager
    def run_in_progress(
        self, duty: Job[JobSpec], run: str, stop: Callable[[], None]
    ) -> Iterator[Delivery]:
        """For a run in progress, which gets the branch's notices, questions and files too."""
        with self.run_posts(duty, run, stop) as delivery:
            self.watcher, self._delivery, self._files_sent = duty.act, delivery, 0
            self.hosts.start_afresh()
            try:
                yield delivery
            finally:
                self._delivery = None
                delivery.finish()

    @contextmanager
    def run_posts(
        self, duty: Job[JobSpec], run: str, stop: Callable[[], None] = lambda: None
    ) -> Iterator[Delivery]:
        subject = RunSubject(run, duty.act.author.id, self._desk.platform.dialect)
        with self.live_posts(subject, duty, run, stop=stop) as posts:
            yield Delivery(self._branch, subject, posts)

    @contextmanager
    def live_posts(
        self,
        subject: Subject,
        duty: Job[JobSpec],
        name: str,
        *,
        stop: Callable[[], None] = lambda: None,
        later_posts_wait: bool = True,
    ) -> Iterator[LivePosts]:
        """Keep posts in step with a subject during the block. Once they are final, the job is done.

        They follow the posts before them, but the block never waits for a platform. The log is
        held open only during the block, since a busy Slack can keep the last edit for minutes.
        """
        before, done = self._delivered, anyio.Event()
        sync = partial(sync_paths, self._branch.log.path)
        post_log = PostLog(self._branch, name, partial(self._desk.later, duty.act, sync))
        posts = LivePosts(self._desk.outbox, self.place, subject, post_log)

        async def deliver() -> None:
            try:
                await before.wait()
                if duty.tried:
                    await posts.take_over()
                await posts.deliver()
            except Exception:
                duty.settle()
                raise
            finally:
                stop()  # if the work still goes on, nobody can see it or stop it
                done.set()
            if not duty.is_put_off:
                duty.settle()
            with suppress(FileNotFoundError):  # `forkbot delete` may have been at work meanwhile
                await self._branch.commit()

        with self._branch.log.writing():
            if later_posts_wait:
                self._delivered = done
            self._desk.later(duty.act, deliver)
            try:
                yield posts
            finally:
                posts.finish()
