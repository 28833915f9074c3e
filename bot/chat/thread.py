"""A thread and its branch: who is in it, and what is going on there."""

from functools import partial

from bot.agent.signal import CancelSignal
from bot.branches.branch import Branch
from bot.branches.records import Answer
from bot.chat.agenda import Agenda
from bot.chat.desk import Desk
from bot.chat.incoming import Person
from bot.chat.performing import Performance
from bot.chat.racing import Race
from bot.chat.records import Bound, Met, Muted, Posted, Stopping
from bot.chat.stage import Stage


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
        self._desk = desk

    @property
    def run(self) -> Performance | None:
        return self.agenda.running

    @property
    def in_mid_run(self) -> bool:
        return bool(self.run or self.agenda.waiting or self.compacting)

    @property
    def muted(self) -> bool:
        """Whether it answers only mentions."""
        muted = self.branch.own_entries.latest(Muted)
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

    def stop(self, note: str) -> bool:
        """Stop all work here, and hold what waits. Returns whether there was any."""
        had_work = bool(self.in_mid_run or self.race or self.pushes)
        self._interrupt()
        self.agenda.stop(note)
        for work in (*self.pushes, *([self.race.id] if self.race else [])):
            self.branch.record(Stopping(work=work, note=note))
        return had_work

    def wind_down(self) -> None:
        self._interrupt()
        self.agenda.wind_down()
        if self.race:
            self.race.note("forkbot was shut down.")

    async def hold_race(self, race: Race) -> bool:
        """Returns False, since the stage settles the job once the board is final."""
        stage, duty, put_off = self.stage, race.duty, False
        stage.hosts.start_afresh()
        await stage.caught_up.wait()
        if note := duty.stop_note:
            race.note(note)
        if note or self._desk.closing:
            race.stop()

        def settle() -> None:
            if not put_off:
                duty.settle()

        try:
            with stage.showing(
                race, duty, race.id, in_line=False, stop=race.stop, settle=settle
            ) as posts:
                await race.run(partial(stage.hosts.ask, act=duty.act), posts.changed)
                put_off = self._desk.closing and race.has_latecomers
        finally:
            self.race = None
        return False

    def _interrupt(self) -> None:
        if self.race:
            self.race.stop()
        for signal in filter(None, [self.compacting, *self.pushes.values()]):
            signal.cancel()
