"""Does what a thread has been asked to do, one thing after another."""

from collections.abc import Container
from functools import partial

from bot.branches.branch import Branch
from bot.branches.running.corrections import wait_for_edits
from bot.chat.desk import Desk
from bot.chat.posts.stage import Stage
from bot.chat.records import Obeyed
from bot.chat.threads.asks import Ask, WaitingAsks
from bot.chat.threads.thread_run import ThreadRun


class Agenda:
    def __init__(self, desk: Desk, branch: Branch, stage: Stage) -> None:
        self.waiting = WaitingAsks(branch)
        self.has_paused_work = False
        """Whether a shutdown has left a run or a prompt to the next start."""
        self._desk = desk
        self._branch = branch
        self._stage = stage
        self._current: ThreadRun | None = None
        self._paused: ThreadRun | None = None
        self._working = False

    @property
    def running(self) -> ThreadRun | None:
        return self._current if self._current and not self._current.has_ended else None

    def add(self, ask: Ask) -> None:
        """A plain prompt joins this run if there is still time, or else starts the next."""
        if self._desk.closing:
            self.has_paused_work = True
            return
        self.waiting.add(ask)
        if self.running:
            self.running.steer()
        if not self._working:
            self._working = True
            self._desk.later(ask.act, self._work)

    def stop(self, note: str) -> None:
        if run := self.running or self._paused:  # the next start must not go on with it
            run.stop(note)
        self.waiting.stop(note)

    def withdraw(self, names: Container[str], note: str) -> bool:
        """Stop or drop only the jobs of these names. Return whether a post will show the note."""
        is_shown = self.waiting.withdraw(names, note)
        if self.running and self.running.job_name in names:
            self.running.stop(note)
            return True
        return is_shown

    def pause(self) -> None:
        """Leave the run in progress, and all that waits for it, to the next start."""
        self.has_paused_work |= bool(self.running or self.waiting.untaken())
        self.waiting.leave_owed()
        if self.running:
            self._paused = self.running
            self._paused.pause()

    async def _work(self) -> None:
        try:
            await self._stage.caught_up.wait()
            while self.waiting:
                await self.wait_for_edits()
                async with self._branch.busy:
                    if ask := self.waiting.pop():
                        await self._desk.attend(ask.act, partial(self._run, ask))
                        self.waiting.drop_taken()
        finally:
            self._working = False

    async def wait_for_edits(self) -> None:
        """An edit may withdraw a job and owe another in its place, which nothing may overtake."""
        obeyed = {each.origin for each in self._branch.own(Obeyed).values()}
        await wait_for_edits(self._desk.services, obeyed)

    async def _run(self, ask: Ask) -> None:
        self._current = ThreadRun(self._desk, self._stage, ask, self.waiting)
        try:
            await self._current.carry_out()
        finally:
            self._current = None
