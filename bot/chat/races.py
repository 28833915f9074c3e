"""The job handler for a race, which shows all its racers in one live post."""

from dataclasses import dataclass

import anyio

from bot.agent import events
from bot.agent.events import Event
from bot.branches.model import costs
from bot.branches.observer import NullObserver
from bot.branches.race import Racer
from bot.branches.records import Answer, CheckResult
from bot.branches.run_log import events_of
from bot.chat.job_records import RunRace
from bot.chat.jobs import GIVEN_UP, Deferred, Done, Job, JobResult
from bot.chat.live_posts import LivePosts
from bot.chat.platform import Urgency
from bot.chat.thread import Thread
from bot.notices import HostRefused, Note, Notice
from bot.problem import explain
from bot.render.page import Page
from bot.render.replies import RacerStatus, race_pages
from bot.render.text.blocks import Dialect
from bot.render.view import AnswerDetails, View

_PAUSED = "forkbot was shut down. This goes on once it is back."


async def run_race(thread: Thread, job: Job[RunRace]) -> JobResult:
    """Run all the racers at once, each from wherever its branch's log has got to."""
    payer = job.requester.person.id
    thread.racers = [
        Racer(job.branch.in_same_session(name), job.signal, payer, after_crash=job.after_crash)
        for name in job.spec.racers
    ]
    try:
        return await _follow_racers(thread, job)
    finally:
        thread.racers = []


async def _follow_racers(thread: Thread, job: Job[RunRace]) -> JobResult:
    """Run the thread's racers, and keep the race's post in step with them."""
    rows = [RacerStatus(racer.model, racer.awaited_hosts) for racer in thread.racers]
    board = _Board(job, thread.racers[0].branch.title, rows, thread.sender.platform.dialect)
    thread.hosts.reset()
    await thread.caught_up.wait()
    started = anyio.current_time() - job.seconds_waited

    async def follow(observer: _RacerObserver) -> None:
        await observer.follow()
        board.seconds = anyio.current_time() - started
        posts.changed()

    with thread.live_posts(job, job.id, board, stop=job.signal, later_posts_wait=False) as posts:
        async with anyio.create_task_group() as tasks:
            for racer, row in zip(thread.racers, rows, strict=True):
                tasks.start_soon(follow, _RacerObserver(thread, job, racer, row, posts))
    return Deferred() if any(row.paused for row in rows) else Done()


@dataclass
class _Board:
    """What the race's post shows."""

    job: Job[RunRace]
    title: str
    rows: list[RacerStatus]
    dialect: Dialect
    seconds: float = 0

    @property
    def urgency(self) -> Urgency:
        return Urgency.FINAL if all(row.done for row in self.rows) else Urgency.PROGRESS

    def pages(self) -> list[Page]:
        race, requester = self.job.id, self.job.requester.person.id
        return race_pages(
            self.title, self.rows, self.dialect, race=race, asker=requester, seconds=self.seconds
        )


class _RacerObserver(NullObserver):
    """Shows a racer, which has no thread, on the board. Its questions go to the parent's thread."""

    is_thread = True

    def __init__(
        self, thread: Thread, job: Job[RunRace], racer: Racer, row: RacerStatus, posts: LivePosts
    ) -> None:
        self._thread = thread
        self._job = job
        self._racer = racer
        self._row = row
        self._posts = posts
        self._stopped_before_start = job.stop_note
        branch = racer.branch
        keeps_crashing = thread.jobs.run_keeps_crashing(job, branch, racer.run.id)
        self._is_given_up = keeps_crashing and not branch.own(Answer)

    async def follow(self) -> None:
        """Run the racer, and fill in its row."""
        racer, branch, row = self._racer, self._racer.branch, self._row
        if self._is_given_up:
            racer.stop()
        branch.observer = self
        try:
            await racer.execute(self._on_event)
        except Exception as error:  # the others race on
            reason = branch.secrets.mask(explain(error))
            self._show(events.Error(message=reason, recoverable=False))
        if checked := branch.own_entries.latest(CheckResult):
            row.passed, row.check_output = checked.passed, checked.output
        if answers := branch.own(Answer):
            entry, last = next(reversed(answers.items()))
            seconds = sum(answer.seconds for answer in answers.values())
            self._show(
                AnswerDetails(last.number, entry, seconds, costs(branch), await racer.change())
            )
        if self._job.signal.is_pause:
            row.paused = True
            self._show(Note(_PAUSED))
        row.done = True

    def notify(self, notice: Notice) -> None:
        if isinstance(notice, HostRefused):  # the board shows only the start of a row's latest note
            self._thread.hosts.report_refusal(notice.text, self._job.event)
        else:
            self._show(notice)

    def ask_about_host(self, host: str) -> bool:
        if asked := self._thread.hosts.ask(host, self._job.event):
            self._racer.awaited_hosts.add(host)
        return asked

    def _on_event(self, event: Event) -> None:
        if not isinstance(event, events.AgentStart):
            self._show(event)
            return
        self._row.view = View()  # a row shows its racer's latest run
        if self._stopped_before_start:
            self._show(Note(self._stopped_before_start))
        for each in (*events_of(self._racer.branch, self._racer.run.id), event):
            self._show(each)
        if self._is_given_up:
            self._show(events.Error(message=GIVEN_UP, recoverable=True))

    def _show(self, item: Event | Notice | AnswerDetails) -> None:
        self._row.view.fold(item, anyio.current_time())
        self._posts.changed()
