"""A race as its thread sees it: one live post for all the racers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import anyio

from bot.agent import events
from bot.agent.events import Event
from bot.branches import run_log as story
from bot.branches.model import costs
from bot.branches.race import Racer
from bot.branches.records import Answer, Checked
from bot.chat.context import ChatContext
from bot.chat.job_records import RunRace
from bot.chat.jobs import GIVEN_UP, MOST_TRIES, Job
from bot.chat.live_posts import LivePosts
from bot.chat.output import ThreadOutput, Viewers
from bot.chat.platform import Urgency
from bot.problem import explain
from bot.render.page import Page
from bot.render.replies import Lane, board_pages
from bot.render.view import Answered, Note, Notice, View

_PAUSED = "forkbot was shut down. This goes on once it is back."


class Race:
    def __init__(self, desk: ChatContext, stage: ThreadOutput, duty: Job[RunRace]) -> None:
        asker = duty.act.author.id
        self.id = duty.id
        branches = map(duty.branch.relative, duty.job.racers)
        self.racers = [Racer(branch, asker, after_crash=duty.after_crash) for branch in branches]
        self._desk = desk
        self._stage = stage
        self._duty = duty
        self._title = self.racers[0].branch.title
        self._lanes = [Lane(racer.model, racer.awaited) for racer in self.racers]
        self._seconds = 0.0
        self._notes: list[str] = []

    @property
    def urgency(self) -> Urgency:
        return Urgency.FINAL if all(lane.done for lane in self._lanes) else Urgency.PROGRESS

    def pages(self) -> list[Page]:
        dialect, asker = self._desk.platform.dialect, self._duty.act.author.id
        return board_pages(
            self._title, self._lanes, dialect, race=self.id, asker=asker, seconds=self._seconds
        )

    async def carry_out(self) -> None:
        stage, duty = self._stage, self._duty
        stage.hosts.start_afresh()
        await stage.caught_up.wait()
        if note := duty.stop_note:
            self.note(note)
            self.stop()
        elif self._desk.closing:
            self.pause()
        with stage.live_posts(self, duty, self.id, stop=self.stop, later_posts_wait=False) as posts:
            await self._run_all(posts)
            duty.is_put_off = any(lane.paused for lane in self._lanes)

    def stop(self) -> None:
        for racer in self.racers:
            racer.stop()

    def pause(self) -> None:
        """Leave the racers that are not done to the next start, unless the race was stopped."""
        if self._duty.stop_note:
            return
        self.note(_PAUSED)
        for racer, lane in zip(self.racers, self._lanes, strict=True):
            lane.paused = not lane.done
            racer.pause()

    def note(self, text: str) -> None:
        self._notes.append(text)
        for lane in self._lanes:
            if not lane.done:
                lane.view.fold(Note(text), anyio.current_time())

    async def _run_all(self, posts: LivePosts) -> None:
        duty = self._duty
        started = anyio.current_time() - duty.seconds_owed
        ask = partial(self._stage.hosts.ask, act=duty.act)
        report = partial(self._stage.hosts.tell, act=duty.act)

        async def run_one(racer: Racer, lane: Lane) -> None:
            await _Trackside(racer, lane, posts, self._notes, ask, report).follow(duty.after_crash)
            lane.done, self._seconds = True, anyio.current_time() - started
            posts.changed()

        async with anyio.create_task_group() as tasks:
            for racer, lane in zip(self.racers, self._lanes, strict=True):
                tasks.start_soon(run_one, racer, lane)


@dataclass
class _Trackside(Viewers):
    """A racer has no thread. What it does goes on the board, and its questions to the parent."""

    racer: Racer
    lane: Lane
    posts: LivePosts
    notes: Sequence[str]
    """The whole race's."""
    ask: Callable[[str], bool]
    report: Callable[[str], None]
    has_given_up: bool = False

    async def follow(self, after_crash: bool) -> None:
        racer, branch = self.racer, self.racer.branch
        keeps_crashing = after_crash and story.tries_of(branch, racer.run.id) >= MOST_TRIES
        if keeps_crashing and not branch.own(Answer):
            self.has_given_up = True
            racer.stop()
        branch.audience = self
        try:
            await racer.go(self._on_event)
        except Exception as error:  # the others race on
            self.show(events.Error(message=explain(error), recoverable=False))
        if checked := branch.own_entries.latest(Checked):
            self.lane.passed, self.lane.check_output = checked.passed, checked.output
        if answers := branch.own(Answer):
            entry, last = next(reversed(answers.items()))
            seconds = sum(answer.seconds for answer in answers.values())
            self.show(Answered(last.number, entry, seconds, costs(branch), await racer.change()))

    def show(self, notice: Event | Notice) -> None:
        self.lane.view.fold(notice, anyio.current_time())
        self.posts.changed()

    def ask_about(self, host: str) -> bool:
        if asked := self.ask(host):
            self.racer.awaited.add(host)
        return asked

    def tell_of_host(self, text: str) -> None:
        self.report(text)  # the board shows only the start of a lane's latest note

    def _on_event(self, event: Event) -> None:
        if not isinstance(event, events.AgentStart):
            self.show(event)
            return
        self.lane.view = View(notes=[*self.notes])  # a lane shows its racer's latest run
        for each in (*story.events_of(self.racer.branch, self.racer.run.id), event):
            self.show(each)
        if self.has_given_up:
            self.show(events.Error(message=GIVEN_UP, recoverable=True))
