"""A thread and its branch: who is in it, and what is going on there."""

from bot.agent.signal import CancelSignal
from bot.branches.branch import Branch
from bot.branches.records import Answer
from bot.chat.desk import Desk
from bot.chat.incoming import Person
from bot.chat.posts.stage import Stage
from bot.chat.records import Bound, Met, Posted, Stopping, is_muted
from bot.chat.threads.agenda import Agenda
from bot.chat.threads.racing import Race
from bot.chat.threads.thread_run import ThreadRun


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

    def has_met(self, person: Person) -> bool:
        return any(met.user == person.id for met in self.branch.own(Met).values())

    def listens_to(self, person: Person) -> bool:
        """Whether they need no mention here."""
        met = Met(user=person.id, addressed=True)
        return not is_muted(self.branch) and met in self.branch.own(Met).values()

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
        had_work = bool(self.in_mid_run or self.race or self.pushes)
        if self.race:
            self.race.stop()
        for signal in filter(None, [self.compacting, *self.pushes.values()]):
            signal.cancel()
        self.agenda.stop(note)
        for work in (*self.pushes, *([self.race.id] if self.race else [])):
            self.branch.record(Stopping(work=work, note=note))
        return had_work

    def pause(self) -> None:
        """End all work here for a shutdown. It stays owed, and the next start goes on with it."""
        self.agenda.pause()
        if self.race:
            self.race.pause()
        for signal in self.pushes.values():
            signal.cancel()
