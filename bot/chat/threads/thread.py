"""A thread and its branch: who is in it, and what is going on there."""

from collections.abc import Mapping
from itertools import dropwhile

from bot.agent.signal import CancelSignal
from bot.branches.branch import Branch
from bot.branches.records import Accepted, Answer
from bot.branches.running.story import is_answer
from bot.chat.desk import Desk
from bot.chat.incoming import Person
from bot.chat.jobs.jobs import Compacting, Job, Pushing, Racing
from bot.chat.posts.stage import Stage
from bot.chat.records import Bound, Met, Muted, Posted, Stopping, is_muted
from bot.chat.threads.agenda import Agenda
from bot.chat.threads.racing import Race
from bot.chat.threads.thread_run import ThreadRun
from bot.sessions.entries import MessageEntry


class Thread:
    def __init__(self, desk: Desk, branch: Branch, bound: Bound) -> None:
        self.branch = branch
        self.bound = bound
        self.place = bound.place
        self.stage = branch.audience = Stage(desk, branch, bound.place, self)
        self.agenda = Agenda(desk, branch, self.stage)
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
        return any(met.user == person.id for met in self.branch.own(Met).values())

    def listens_to(self, person: Person) -> bool:
        """Whether they need no mention here."""
        if is_muted(self.branch):
            return self._started_muted() and self._awaits_reply_of(person)
        return Met(user=person.id, addressed=True) in self.branch.own(Met).values()

    def _started_muted(self) -> bool:
        """Whether the bot muted itself, which it does before it binds the thread."""
        since = dropwhile(lambda entry: not Bound.is_kind_of(entry), self.branch.own_entries)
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
        met = Met(user=person.id, addressed=addressed)
        if met not in self.branch.own(Met).values():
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
            self.branch.record(Stopping(work=work, note=note))
        return had_work

    def withdraw(self, jobs: Mapping[str, Job], note: str) -> bool:
        """Stop only these jobs, given by name. Return whether a run's post will show the note."""
        for name, job in jobs.items():
            work = name.partition(":")[2]
            if isinstance(job, Racing) and self.race:
                self.race.stop()
            elif isinstance(job, Compacting) and self.compacting:
                self.compacting.cancel()
            elif work in self.pushes:
                self.pushes[work].cancel()
            if isinstance(job, Racing | Pushing):
                self.branch.record(Stopping(work=work, note=note))
        return self.agenda.withdraw(jobs, note)

    def pause(self) -> None:
        """End all work here for a shutdown. It stays owed, and the next start goes on with it."""
        self.agenda.pause()
        if self.race:
            self.race.pause()
        for signal in self.pushes.values():
            signal.cancel()
