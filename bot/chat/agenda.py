"""What a thread has been asked to do, done one thing after another."""

from collections.abc import Container

from bot.branches.branch import Branch
from bot.chat.desk import Desk
from bot.chat.jobs import Asking, Shelling
from bot.chat.performing import Ask, Performance, run_of
from bot.chat.stage import Stage
from bot.render.phrases import count, naming


class Agenda:
    def __init__(self, desk: Desk, branch: Branch, stage: Stage) -> None:
        self._desk = desk
        self._branch = branch
        self._stage = stage
        self._asks: list[Ask] = []
        self._current: Performance | None = None
        self._skipped: list[str] = []
        self._working = False

    @property
    def running(self) -> Performance | None:
        return self._current if self._current and not self._current.has_ended else None

    @property
    def waiting(self) -> int:
        pending = self._branch.pending
        return sum(not _is_taken(ask, pending) for ask in self._asks)

    def __contains__(self, entry: object) -> bool:
        """Whether an accepted entry waits for a later run."""
        queued = (ask.job for ask in self._asks if isinstance(ask.job, Asking) and ask.job.queued)
        return any(entry == job.prompt or entry in job.background for job in queued)

    def add(self, ask: Ask) -> None:
        """A plain prompt joins this run if there is still time, or else starts the next."""
        if self._desk.closing:
            return
        self._asks.insert(0 if run_of(ask) else len(self._asks), ask)
        if self.running:
            self.running.work.steer()
        if not self._working:
            self._working = True
            self._desk.later(ask.act, self._work)

    def stop(self, note: str) -> None:
        """Prompts that wait are held, and go with the next."""
        if self.running:
            self.running.stop(note)
        for ask in self._asks:
            if run_of(ask):  # it was cut off by a crash, and has a post to finish
                Performance.mark_stopped(ask, note)
            elif isinstance(ask.job, Shelling):
                self._skipped.append(ask.job.said.text)
        self._drop([ask for ask in self._asks if not run_of(ask)])

    def wind_down(self) -> None:
        """What waits stays owed, for the next start."""
        self._asks.clear()
        if self.running:
            self.running.wind_down()

    def leftovers(self, *, failed: bool = False) -> list[str]:
        """What a stop or a failure has left undone, in words. What was queued may count on it."""
        queued = [ask for ask in self._asks if isinstance(ask.job, Asking) and ask.job.queued]
        if failed and not queued:
            return []
        self._drop(queued if failed else [])
        asked = {ask.job.prompt for ask in self._asks if isinstance(ask.job, Asking)}
        pending, skipped, self._skipped = self._branch.pending.items(), self._skipped, []
        held = sum(not said.background and key not in asked for key, said in pending)
        notes = [f"I am holding {count(held, 'message')} for the next prompt."] if held else []
        return notes + ([f"I did not run {naming(skipped)}."] if skipped else [])

    async def _work(self) -> None:
        try:
            await self._stage.caught_up.wait()
            while self._asks:
                async with self._branch.busy:
                    await self._do_next()
        finally:
            self._working = False

    async def _do_next(self) -> None:
        self._drop_taken()
        if not self._asks:
            return
        ask = self._asks.pop(0)

        async def attempt() -> None:
            self._current = Performance(
                self._desk, self._stage, ask, leave=self, leftovers=self.leftovers
            )
            await self._current.give()

        try:
            await self._desk.attend(ask.act, attempt)
        finally:
            self._current = None
        self._drop_taken()

    def _drop_taken(self) -> None:
        pending = self._branch.pending
        self._drop([ask for ask in self._asks if _is_taken(ask, pending)])

    def _drop(self, asks: list[Ask]) -> None:
        self._asks = [ask for ask in self._asks if ask not in asks]
        for ask in asks:
            ask.settle()


def _is_taken(ask: Ask, pending: Container[str]) -> bool:
    """By a run that another prompt started."""
    return isinstance(ask.job, Asking) and ask.job.prompt not in pending and not run_of(ask)
