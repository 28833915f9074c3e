"""A thread and its branch: who is in it, and what is going on there."""

from bot.agent.signal import CancelSignal
from bot.branches.branch import Branch
from bot.branches.course import Work
from bot.branches.records import Answer
from bot.chat.agenda import Agenda, Ask
from bot.chat.desk import Desk
from bot.chat.incoming import Act, Person
from bot.chat.racing import Race
from bot.chat.records import Bound, Met, Muted, Posted
from bot.chat.stage import Stage
from bot.sessions.tree import latest


class Thread:
    def __init__(self, desk: Desk, branch: Branch, bound: Bound) -> None:
        self.branch = branch
        self.bound = bound
        self.place = bound.place
        self.stage = branch.audience = Stage(desk, branch, bound.place, self)
        self.agenda = Agenda(desk, branch, bound.place, self.stage)
        self.race: Race | None = None
        self.compacting: CancelSignal | None = None
        self.publishing = False

    @property
    def run(self) -> Work | None:
        return self.agenda.run

    @property
    def in_mid_run(self) -> bool:
        return self.agenda.has_work or bool(self.compacting)

    @property
    def muted(self) -> bool:
        """Whether it answers only mentions."""
        muted = latest(self.branch.own_entries, Muted)
        return bool(muted and muted.on)

    def has_met(self, person: Person) -> bool:
        return any(met.user == person.id for met in self.branch.own(Met).values())

    def listens_to(self, person: Person) -> bool:
        """Whether they need no mention here."""
        met = Met(user=person.id, addressed=True)
        return not self.muted and met in self.branch.own(Met).values()

    def meet(self, person: Person, *, addressed: bool) -> None:
        met = Met(user=person.id, addressed=addressed)
        if met not in self.branch.own(Met).values():
            self.branch.record(met)

    def run_of(self, post: str | None) -> str | None:
        return next((p.run for p in self.branch.own(Posted).values() if p.post == post), None)

    def answer_of(self, post: str | None) -> Answer | None:
        run = self.run_of(post)
        return next((a for a in self.branch.own(Answer).values() if a.run == run), None)

    def ask(self, prompt: str, act: Act) -> None:
        self.agenda.add(prompt, Ask(act))

    def stop(self, note: str) -> bool:
        """Stop all work here, and hold what waits. Returns whether there was any."""
        self.agenda.stop(note)
        if self.race:
            self.race.stop()
        if self.compacting:
            self.compacting.cancel()
        return bool(self.run or self.race or self.compacting)
