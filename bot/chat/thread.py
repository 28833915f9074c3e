"""A thread and its branch: who is in it, and what is going on there.

Finds the branch of a thread, and the thread of a branch.

Opens a branch's thread.

Posts an answer from the log: one that a crash held up, an adoption's or a racer's.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import dropwhile
from weakref import WeakValueDictionary

import anyio

from bot.agent.signal import CancelSignal
from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.records import Accepted, Answer
from bot.branches.run_log import is_answer
from bot.chat.context import ChatContext
from bot.chat.events import ChatEvent, Person, Place
from bot.chat.job_records import (
    CompactConversation,
    JobSpec,
    OpenThread,
    PostAnswer,
    PushCommits,
    RunRace,
)
from bot.chat.jobs import Job
from bot.chat.output import ThreadOutput
from bot.chat.platform import RateLimited, Urgency
from bot.chat.races import Race
from bot.chat.rate_limits import KeyedLock
from bot.chat.records import (
    EventHandled,
    ForkedByReply,
    Muted,
    Participant,
    Posted,
    RunEnded,
    StopRequested,
    ThreadBound,
    address,
    is_muted,
)
from bot.chat.runs import Ask, RunQueue, ThreadRun
from bot.problem import Problem
from bot.render.page import Button
from bot.render.phrases import duration
from bot.render.text.blocks import Link
from bot.sessions.entries import MessageEntry


class Thread:
    def __init__(self, desk: ChatContext, branch: Branch, bound: ThreadBound) -> None:
        self.branch = branch
        self.bound = bound
        self.place = bound.place
        self.stage = branch.audience = ThreadOutput(desk, branch, bound.place, self)
        self.agenda = RunQueue(desk, branch, self.stage)
        self.race: Race | None = None
        self.compacting: CancelSignal | None = None
        self.pushes: dict[str, CancelSignal] = {}
        """By the id of their job."""

    @property
    def run(self) -> ThreadRun | None:
        return self.agenda.running

    @property
    def in_mid_run(self) -> bool:
        is_owed = self.agenda.waiting.untaken() or self.agenda.has_paused_work
        return bool(self.run or is_owed or self.compacting)

    @property
    def is_at_work(self) -> bool:
        """Whether there is anything for `!stop` to stop."""
        return bool(self.in_mid_run or self.race or self.pushes)

    def has_met(self, person: Person) -> bool:
        return any(met.user == person.id for met in self.branch.own(Participant).values())

    def listens_to(self, person: Person) -> bool:
        """Whether they need no mention here."""
        if is_muted(self.branch):
            return self._started_muted() and self._awaits_reply_of(person)
        return Participant(user=person.id, addressed=True) in self.branch.own(Participant).values()

    def _started_muted(self) -> bool:
        """Whether the bot muted itself, which it does before it binds the thread."""
        since = dropwhile(lambda entry: not ThreadBound.is_kind_of(entry), self.branch.own_entries)
        return not any(map(Muted.is_kind_of, since))

    def _awaits_reply_of(self, person: Person) -> bool:
        """Whether the bot has answered or greeted someone who has said nothing since."""
        said = self.branch.own(Accepted)
        is_due = person.id == self.bound.opener and not self.branch.prompted
        is_asking = False
        for entry in self.branch.own_entries:
            if isinstance(entry, MessageEntry):
                sent = (said[key] for key in entry.sources if key in said)
                is_asking |= any(s.speaker_id == person.id and not s.background for s in sent)
            # A reply shows before its `Answer` is recorded, which may wait for a long `setup`.
            is_reply = isinstance(entry, MessageEntry) and is_answer(entry.message)
            if is_reply or Answer.is_kind_of(entry):
                is_due, is_asking = is_due or is_asking, False
            elif (new := said.get(entry.id)) and new.origin and new.speaker_id == person.id:
                is_command = new.background and new.lead.startswith("!")
                is_due &= bool(is_command or new.replaces or new.original)
        return is_due

    def meet(self, person: Person, *, addressed: bool) -> None:
        met = Participant(user=person.id, addressed=addressed)
        if met not in self.branch.own(Participant).values():
            self.branch.record(met)

    def run_of(self, post: str | None) -> str | None:
        return next((p.run for p in self.branch.own(Posted).values() if p.post == post), None)

    def answer_of(self, post: str | None) -> Answer | None:
        run = self.run_of(post)
        return next((a for a in self.branch.own(Answer).values() if a.run == run), None)

    def stop(self, note: str) -> bool:
        """Stop all work here, and hold what waits. Returns whether there was any."""
        had_work = self.is_at_work
        if self.race:
            self.race.stop()
        for signal in filter(None, [self.compacting, *self.pushes.values()]):
            signal.cancel()
        self.agenda.stop(note)
        for work in (*self.pushes, *([self.race.id] if self.race else [])):
            self.branch.record(StopRequested(work=work, note=note))
        return had_work

    def withdraw(self, jobs: Mapping[str, JobSpec], note: str) -> bool:
        """Stop only these jobs, given by name. Return whether a run's post will show the note."""
        for name, job in jobs.items():
            work = name.partition(":")[2]
            if isinstance(job, RunRace) and self.race:
                self.race.stop()
            elif isinstance(job, CompactConversation) and self.compacting:
                self.compacting.cancel()
            elif work in self.pushes:
                self.pushes[work].cancel()
            if isinstance(job, RunRace | PushCommits):
                self.branch.record(StopRequested(work=work, note=note))
        return self.agenda.withdraw(jobs, note)

    def pause(self) -> None:
        """End all work here for a shutdown. It stays owed, and the next start goes on with it."""
        self.agenda.pause()
        if self.race:
            self.race.pause()
        for signal in self.pushes.values():
            signal.cancel()


class Threads:
    """A thread stays in memory only while something is at work on it."""

    def __init__(self, desk: ChatContext) -> None:
        self._desk = desk
        self._live: WeakValueDictionary[Place, Thread] = WeakValueDictionary()
        self._opening = KeyedLock()
        self._expected: dict[Place, anyio.Event] = {}

    async def find(self, place: Place) -> Thread | None:
        """A reply can overtake the call that opens its thread, so this waits for that call."""
        if place.thread is None:
            return None
        if opened := self._expected.get(place):
            await opened.wait()
        if thread := self._live.get(place):
            if thread.branch.log.path.exists():
                return thread
            del self._live[place]  # `forkbot delete` has been at work
        async with self.opening_in(place.channel):
            return self._live.get(place) or await self._load(place)

    async def that_took(self, origin: str) -> Thread | None:
        """Return the thread that has obeyed or overheard a message."""
        index = self._desk.services.store.index
        found = await index.locate(EventHandled, origin) or await index.locate(Accepted, origin)
        return await self._open(*found) if found else None

    def of(self, branch: Branch) -> Thread | None:
        if (bound := branch.own_entries.latest(ThreadBound)) is None:
            return None
        if (thread := self._live.get(bound.place)) is None:
            thread = self._live[bound.place] = Thread(self._desk, branch, bound)
        return thread

    def opening_in(self, channel: str) -> anyio.Lock:
        """Held while a thread whose id is not yet known is being opened."""
        return self._opening[channel]

    def expect(self, duty: Job[OpenThread]) -> None:
        if place := _foreseen(duty):
            self._expected[place] = anyio.Event()

    def stop_expecting(self, duty: Job[OpenThread]) -> None:
        if (place := _foreseen(duty)) and (opened := self._expected.pop(place, None)):
            opened.set()

    def in_memory(self) -> list[Thread]:
        return list(self._live.values())

    async def _load(self, place: Place) -> Thread | None:
        key = address(self._desk.platform.name, place.channel, place.thread)
        found = await self._desk.services.store.index.locate(ThreadBound, key)
        return await self._open(*found) if found else None

    async def _open(self, session: str, name: str) -> Thread | None:
        services = self._desk.services
        return self.of(Branch.of(services, await services.store.open(session), name))


def _foreseen(duty: Job[OpenThread]) -> Place | None:
    """A thread takes its id from the post that it hangs from."""
    place = duty.asker.place
    return None if duty.job.first else Place(place.channel, place.thread or duty.asker.post)


_NOTICEABLE = 10  # seconds


async def open_thread(desk: ChatContext, threads: Threads, duty: Job[OpenThread]) -> None:
    job, act, platform = duty.job, duty.act, desk.platform
    if job.first is None and act.place.thread:
        return _bind(desk, threads, duty, act.place)

    async def attempt(tried: datetime | None) -> None:
        try:
            if job.first is None:
                assert duty.asker.post
                place = await platform.open_thread_under(act.place, duty.asker.post, job.title)
                return _bind(desk, threads, duty, place)
            first = desk.outbox.pages(job.first)[0]
            async with threads.opening_in(act.place.channel):
                place = await platform.open_thread_beside(
                    act.place, job.title, first, act.author, duty.id, tried
                )
                return _bind(desk, threads, duty, place)
        except RateLimited as limited:
            _announce_delay(desk, act, limited.seconds)
            raise

    if job.first is not None:
        await desk.outbox.scheduler.turn("post", Place(act.place.channel), Urgency.FINAL)
    _announce_delay(desk, act, desk.outbox.scheduler.delay("thread", act.place, Urgency.FINAL))
    return await desk.outbox.send_once("thread", act.place, attempt, duty.tried)


def _bind(desk: ChatContext, threads: Threads, duty: Job[OpenThread], place: Place) -> None:
    branch, job, act = duty.branch, duty.job, duty.act
    with branch.log.together():
        branch.record(ThreadBound(platform=desk.platform.name, place=place, opener=act.author.id))
        duty.settle()
        thread = threads.of(branch)
        assert thread
        thread.meet(act.author, addressed=True)
        if job.parent_note and branch.forked:
            parent, buttons = branch.relative(branch.forked.parent), []
            if job.by_reply:
                entry = parent.record(ForkedByReply(place=place, said=job.by_reply))
                buttons = [Button("Continue here instead", f"here:{entry}")]
            link = Link(job.title, desk.platform.link(place))
            desk.tell(parent, act, (f"{job.parent_note}: ", link), *buttons)


def _announce_delay(desk: ChatContext, act: ChatEvent, seconds: float) -> None:
    if seconds < _NOTICEABLE:
        return
    text = (
        f"{desk.platform.name.capitalize()} is holding back new threads for about "
        f"{duration(seconds)}. I have kept this, and will open the thread then."
    )
    desk.later(act, partial(desk.reply_ephemeral, act, text))


def ending_of(ask: Ask) -> RunEnded | None:
    """If its run had ended before the restart."""
    run = ask.earlier_run
    endings = ask.branch.own(RunEnded).values() if run else ()
    return next((each for each in endings if each.run == run), None)


async def show_run(thread: Thread, duty: Job[JobSpec], ending: RunEnded) -> None:
    with thread.stage.run_posts(duty, ending.run) as delivery:
        delivery.retell_to_the_end(ending)
        if thread.branch.answer_to(ending.run):
            await _save(thread, duty)
            delivery.show_answer()


async def show_answer(thread: Thread, duty: Job[PostAnswer]) -> None:
    await _save(thread, duty)  # first, so that its post has the size of the change
    answer = thread.branch.all_answers[duty.job.answer]
    ending = RunEnded(run=answer.run, outcome=answer.outcome, notes=duty.job.notes)
    await show_run(thread, duty, ending)


async def _save(thread: Thread, duty: Job[JobSpec]) -> None:
    thread.stage.watcher = thread.stage.watcher or duty.act  # saving may find that files were lost
    with suppress(Problem):  # the next run, fork or undo tries again
        if duty.try_again():
            await files.save_answer(duty.branch)
