"""The job handlers for a race and for `!compare`. Each shows its contenders on one live board."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Protocol

import anyio

from bot.agent import events
from bot.agent.events import Event
from bot.branches.branch import Branch
from bot.branches.comparison import prompts_between
from bot.branches.history import answer_entry
from bot.branches.judging import Judging
from bot.branches.observer import Audience, NullObserver
from bot.branches.race import Racer
from bot.branches.records import Answer, AnswerProved
from bot.branches.run_log import events_of
from bot.chat.check_posts import PAUSED
from bot.chat.job_records import CompareForks, JobSpec, RunRace
from bot.chat.jobs import GIVEN_UP, Deferred, Done, Job, JobResult
from bot.chat.platform import Urgency
from bot.chat.proof import ask_about_hosts
from bot.chat.records import ThreadBound
from bot.chat.thread import Thread
from bot.coding.ranking import Contender
from bot.notices import HostRefused, Note, Notice
from bot.problem import Problem, explain
from bot.render.page import Page
from bot.render.phrases import answer_label, clip, count
from bot.render.posts import LONG_RUN_SECONDS
from bot.render.race_board import Board, Row, board_pages, racer_row
from bot.render.text.blocks import Link, Span
from bot.render.text.markdown import link_span
from bot.render.view import AnswerDetails, View
from bot.sessions.tree import EntryList


async def run_race(thread: Thread, job: Job[RunRace]) -> JobResult:
    """Run all the racers at once, each from wherever its branch's log has got to."""
    payer = job.requester.person.id
    racers = [
        Racer(job.branch.in_same_session(name), job.signal, payer, after_crash=job.after_crash)
        for name in job.spec.racers
    ]
    board = _LiveBoard(thread, job, f"Race: {racers[0].branch.title}")
    thread.racers = racers
    thread.hosts.reset()
    try:
        await thread.caught_up.wait()
        return await board.follow(
            [_RacerRow(thread, job, board, racer, at) for at, racer in enumerate(racers, 1)]
        )
    finally:
        thread.racers = []


async def compare_forks(thread: Thread, job: Job[CompareForks]) -> JobResult:
    """Judge a thread and its forks, as of the answers at which they stood for `!compare`."""
    spec = job.spec
    heading = f"Comparison of the changes since {answer_label(spec.since)}"
    if spec.left_out:
        heading += f", without {count(spec.left_out, 'older fork')}"
    board = _LiveBoard(thread, job, heading)
    await thread.caught_up.wait()
    return await board.follow(
        [_ForkRow(thread, board, spec, at) for at in range(len(spec.numbers))]
    )


class _LiveRow(Protocol):
    """One contender's work, and what there is to show of it."""

    async def fill_in(self) -> None: ...

    def row(self) -> Row: ...


class _LiveBoard:
    """The post of a race or a comparison, and the judging that it shows."""

    def __init__(self, thread: Thread, job: Job[JobSpec], heading: str) -> None:
        self.changed: Callable[[], None] = lambda: None
        self._thread = thread
        self._job = job
        self._heading = thread.branch.secrets.mask(heading)
        self._is_race = isinstance(job.spec, RunRace)
        self._rows: Sequence[_LiveRow] = ()
        self._final: list[Page] = []
        self._has_begun_try = False
        self._judging = Judging(
            job.branch,
            work=job.id,
            payer=job.requester.person.id,
            stop=job.signal,
            on_change=lambda: self.changed(),
        )

    async def follow(self, rows: Sequence[_LiveRow]) -> JobResult:
        """Fill in all the rows at once, and keep the post in step with them."""
        thread, job, self._rows = self._thread, self._job, rows
        started = anyio.current_time() - job.seconds_waited
        with thread.live_posts(job, job.id, self, stop=job.signal, later_posts_wait=False) as posts:
            self.changed = posts.changed
            async with anyio.create_task_group() as tasks:
                for row in rows:
                    tasks.start_soon(row.fill_in)
            self._final = self._pages(is_over=True)
            if not job.signal.is_pause and anyio.current_time() - started > LONG_RUN_SECONDS:
                text = f"The {'race' if self._is_race else 'comparison'} is over."
                escaped = thread.sender.platform.dialect.escape(text)
                self._final.append(Page(escaped, mention=job.requester.person.id))
            return Deferred() if job.signal.is_pause else Done()

    async def judge(self, contender: Contender, branch: Branch, since: int, number: int) -> None:
        """Judge one contender, and ask the thread about any host that its check lacked."""
        if self._judging.has_check and not self._has_begun_try:
            self._has_begun_try = True
            try:
                self._thread.jobs.begin_try(self._job)
            except Problem as problem:
                self._judging.give_up(str(problem))
        await self._judging.judge(contender, branch, since, number)
        if contender.proof and not self._job.signal.cancelled:
            await ask_about_hosts(self._thread, self._job, contender.proof.hosts)
        self.changed()

    # As the subject of live posts

    @property
    def urgency(self) -> Urgency:
        return Urgency.FINAL if self._final else Urgency.PROGRESS

    def pages(self) -> list[Page]:
        return self._final or self._pages(is_over=False)

    def _pages(self, *, is_over: bool) -> list[Page]:
        board = Board(
            self._heading,
            [each.row() for each in self._rows],
            has_check=self._judging.has_check,
            job=None if is_over else self._job.id,
            unranked=self._why_unranked() if is_over else None,
            is_paused=self._job.signal.is_pause,
            shows_differences=not self._is_race,
        )
        return board_pages(board, self._thread.sender.platform.dialect)

    def _why_unranked(self) -> str | None:
        if self._job.signal.is_pause:
            return PAUSED
        if not self._judging.was_cut_short:
            return None
        reason = self._thread.branch.secrets.mask(self._job.stop_note or "")
        return f"{reason} The judging was not finished, so there is no ranking.".strip()


class _ForkRow:
    """A thread or one of its forks on the board of `!compare`."""

    def __init__(self, thread: Thread, board: _LiveBoard, spec: CompareForks, at: int) -> None:
        branch, number = thread.branch.in_same_session(spec.branches[at]), spec.numbers[at]
        bound, mask = branch.own_entries.latest(ThreadBound), branch.secrets.mask
        contender = Contender(at + 1, is_finished=True)
        if branch is thread.branch:
            name = Span("this thread")
        elif bound:
            address = thread.sender.platform.link(bound.place)
            name = link_span(Link(clip(mask(branch.title), 40), address))
        else:
            name = Span(clip(branch.model or "", 60), code=True)
        prompts = prompts_between(branch, spec.since, number)
        lead = f"Last of {len(prompts)} prompts" if prompts[1:] else "Prompt"
        self._row = Row(
            contender,
            name,
            quotes=[f"{lead}: {mask(prompt)}" for prompt in prompts[-1:]],
            answer=answer_entry(branch, number) if number != spec.since else None,
            may_open=bound is None,
        )
        self._is_fork = at > 0
        self._board = board
        self._change = branch, spec.since, number

    async def fill_in(self) -> None:
        await self._board.judge(self._row.contender, *self._change)

    def row(self) -> Row:
        size = self._row.contender.size
        return replace(self._row, may_adopt=self._is_fork and bool(size and size.files))


class _RacerRow(NullObserver):
    """Shows a racer, which has no thread, on the board. Its questions go to the parent's thread."""

    is_thread = True

    def __init__(
        self, thread: Thread, job: Job[RunRace], board: _LiveBoard, racer: Racer, number: int
    ) -> None:
        self._thread = thread
        self._job = job
        self._board = board
        self._racer = racer
        self._contender = Contender(number)
        self._view = View()
        self._is_paused = False
        self._stopped_before_start = job.stop_note
        branch = racer.branch
        keeps_crashing = thread.jobs.run_keeps_crashing(job, branch, racer.run.id)
        self._is_given_up = keeps_crashing and not branch.own(Answer)

    async def fill_in(self) -> None:
        """Run the racer, and have it judged."""
        branch, contender = self._racer.branch, self._contender
        if not branch.own(ThreadBound):
            await self._run()
        # People may have opened it before a restart. What it did in its thread is not judged.
        racing = takewhile(lambda entry: not ThreadBound.is_kind_of(entry), branch.own_entries)
        answers = EntryList(racing).records(Answer)
        if self._is_paused or not answers:
            return
        entry, answer = next(reversed(answers.items()))
        if self._view.outcome is None:
            for event in *events_of(branch, answer.run), events.AgentEnd(outcome=answer.outcome):
                self._show(event)
        contender.is_finished = self._view.outcome == "finished"
        self._show(AnswerDetails(answer.number, entry))
        assert branch.forked
        await self._board.judge(contender, branch, branch.forked.number, answer.number)
        if contender.proof and not self._job.signal.is_pause:
            proved = AnswerProved(work=self._job.id, answer=entry, proof=contender.proof)
            with suppress(Problem):  # on a full disk, the board must still end
                if proved not in branch.own(AnswerProved).values():
                    branch.record(proved)

    def row(self) -> Row:
        racer = self._racer
        return racer_row(
            self._contender, racer.model, self._view, racer.awaited_hosts, is_paused=self._is_paused
        )

    async def _run(self) -> None:
        racer = self._racer
        if self._is_given_up:
            racer.stop()
        self.audience = Audience(self._thread.place.channel, self._job.event.shared)
        racer.branch.observer = self
        try:
            await racer.execute(self._on_event)
        except Exception as error:  # the others race on
            reason = racer.branch.secrets.mask(explain(error))
            self._show(events.Error(message=reason, recoverable=False))
        self._is_paused = racer.run.is_paused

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
        self._view = View()  # a row shows its racer's latest run
        if self._stopped_before_start:
            self._show(Note(self._stopped_before_start))
        for each in (*events_of(self._racer.branch, self._racer.run.id), event):
            self._show(each)
        if self._is_given_up:
            self._show(events.Error(message=GIVEN_UP, recoverable=True))

    def _show(self, item: Event | Notice | AnswerDetails) -> None:
        self._view.fold(item, anyio.current_time())
        self._board.changed()
