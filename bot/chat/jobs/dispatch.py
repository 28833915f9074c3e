"""Who does each kind of job."""

from functools import partial
from typing import Any

from bot.agent.signal import CancelSignal
from bot.branches.branch import Branch
from bot.chat.commands import code, export, knowledge, model
from bot.chat.desk import Desk, Task
from bot.chat.jobs import jobs
from bot.chat.jobs.duties import GIVEN_UP, Duty
from bot.chat.pulls import publishing
from bot.chat.records import Posted
from bot.chat.threads import racing, retelling
from bot.chat.threads.asks import is_overtaken
from bot.chat.threads.lookup import Threads
from bot.chat.threads.opening import open_thread
from bot.chat.threads.thread import Thread
from bot.problem import Problem
from bot.telemetry import about


class Dispatch:
    def __init__(self, desk: Desk, threads: Threads) -> None:
        self._desk = desk
        self._threads = threads
        self._unhoused: dict[Branch, list[Duty[Any]]] = {}  # until their thread is open

    def begin(self, duty: Duty[Any]) -> None:
        """Whatever a job must do before the thread's next act, it does before this returns."""
        if isinstance(duty.job, jobs.Obeying):  # intake is at work on it
            return
        thread = self._threads.of(duty.branch)
        with about(session=duty.branch.log.id, thread=thread.place.thread if thread else None):
            if isinstance(duty.job, jobs.Opening):
                self._unhoused.setdefault(duty.branch, [])
                self._threads.expect(duty)
                self._desk.later(duty.act, partial(self._open, duty))
            elif thread is None:
                self._unhoused.setdefault(duty.branch, []).append(duty)
            else:
                self._begin_in(thread, duty)

    def _begin_in(self, thread: Thread, duty: Duty[Any]) -> None:
        """A race, a push or a summary makes the thread busy at once, so that `!stop` finds it."""
        desk = self._desk
        match duty.job:
            case jobs.Asking() | jobs.Shelling() if ending := retelling.ending_of(duty):
                self._start(duty, partial(retelling.show_run, thread, duty, ending))
            case jobs.Asking() | jobs.Shelling() if is_overtaken(duty):
                duty.settle()
            case jobs.Asking() | jobs.Shelling():
                thread.agenda.add(duty)
            case jobs.Telling():
                self._start_and_settle(duty, partial(self._tell, thread, duty))
            case jobs.Showing():
                self._start(duty, partial(retelling.show_answer, thread, duty))
            case jobs.Racing():
                race = thread.race = racing.Race(desk, thread.stage, duty)
                self._start(duty, partial(_hold_race, thread, race))
            case jobs.Pushing():
                signal = thread.pushes[duty.id] = CancelSignal()
                self._start(duty, publishing.Publication(desk, thread, duty, signal).carry_out)
            case _:
                self._try_in(thread, duty)

    def _try_in(self, thread: Thread, duty: Duty[Any]) -> None:
        """For the jobs that do not count their own tries."""
        desk = self._desk
        if not duty.try_again():
            self._start(duty, _give_up)
            return
        match duty.job:
            case jobs.Diffing():
                self._start_and_settle(duty, partial(code.post_diff, desk, thread, duty))
            case jobs.Exporting():
                self._start_and_settle(duty, partial(export.post_export, desk, thread, duty))
            case jobs.Compacting():
                signal = thread.compacting = CancelSignal()
                compact = partial(model.do_compact, desk, thread, duty, signal)
                self._start_between_runs(thread, duty, compact, signal)
            case jobs.Reloading():
                reload = partial(knowledge.do_reload, desk, thread, duty)
                self._start_between_runs(thread, duty, reload, CancelSignal())

    def _start(self, duty: Duty[Any], work: Task) -> None:
        """For work that has its job settled, by live posts or a report.

        A job that fails is over too. One that a shutdown cuts off stays owed.
        """

        async def attempt() -> None:
            try:
                await work()
            except Exception:
                duty.settle()
                raise

        self._desk.later(duty.act, attempt)

    def _start_and_settle(self, duty: Duty[Any], work: Task) -> None:
        """For work that is done when it returns."""

        async def finish() -> None:
            await work()
            duty.settle()

        self._start(duty, finish)

    def _start_between_runs(
        self, thread: Thread, duty: Duty[Any], work: Task, signal: CancelSignal
    ) -> None:
        """Start work that changes the conversation, and so must not overtake a paused run.

        It waits for the same things as that run does, unless `signal` stops it.
        """

        async def in_turn() -> None:
            with self._desk.shutdown.scope():
                with signal.scope():
                    await thread.stage.caught_up.wait()
                    await thread.agenda.wait_for_edits()
                await work()

        self._start(duty, in_turn)

    async def _open(self, duty: Duty[jobs.Opening]) -> None:
        try:
            await open_thread(self._desk, self._threads, duty)
        except Exception:
            for each in (*self._unhoused.pop(duty.branch), duty):  # itself last, in case of a crash
                each.settle()
            raise
        finally:
            self._threads.stop_expecting(duty)
        for each in self._unhoused.pop(duty.branch):
            self.begin(each)
        await self._desk.services.lull.wait()
        await duty.branch.commit()

    async def _tell(self, thread: Thread, duty: Duty[jobs.Telling]) -> None:
        posts = await self._desk.outbox.post_all(thread.place, duty.job.pages, duty.id, duty.tried)
        for post in posts if duty.job.pages[-1].buttons else ():  # a reply to it needs no mention
            thread.branch.record(Posted(run=duty.id, post=post))


async def _hold_race(thread: Thread, race: racing.Race) -> None:
    try:
        await race.carry_out()
    finally:
        thread.race = None


async def _give_up() -> None:
    raise Problem(GIVEN_UP)
