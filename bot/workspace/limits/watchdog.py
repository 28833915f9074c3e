"""Holds one sandbox to its limits on memory, processes and disk, from the host."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

import anyio
from anyio.lowlevel import RunVar

from bot.problem import Problem
from bot.telemetry import subject
from bot.workspace.limits.disk_usage import Space
from bot.workspace.limits.host_alarm import cancelled_on_alarm
from bot.workspace.limits.kernel import demote_session
from bot.workspace.limits.pace import BUSY_SECONDS, QUIET_SECONDS, Activity
from bot.workspace.limits.process_usage import Census, Nameless, Process, memory
from bot.workspace.limits.quotas import Guard

log = logging.getLogger(__name__)

_MOST_REST_SECONDS = 2
_REST_FOR_WORK = 4
_MEASURING: RunVar[anyio.Semaphore] = RunVar("measuring")
_MEASURED_AT_ONCE = 4

T = TypeVar("T")


class Watchdog:
    """`end` kills the sandbox, and returns once its processes are gone."""

    def __init__(self, first_process: int, guard: Guard, end: Callable[[], Awaitable[None]]):
        self.reason: str | None = None
        """Why it stopped the sandbox."""
        self._guard, self._limits, self._end = guard, guard.limits, end
        self._first_process = first_process
        self._census, self._space = Census(first_process), Space(guard)
        self._processes: list[Process] = []
        self._nameless = Nameless()
        self._was_over_memory = False
        self._asked, self._stirred = anyio.Event(), anyio.Event()
        # Its own, so that no other work of the bot's keeps it waiting for a thread.
        self._threads = anyio.CapacityLimiter(2)
        self._watching = anyio.CancelScope()
        # A sandbox outlives the call that starts it, so no caller's task group can hold this.
        self._task = asyncio.create_task(self._run(), name="watchdog")

    def wake(self) -> None:
        """The sandbox has been sent something."""
        self._asked.set()

    def dismiss(self) -> None:
        self._watching.cancel()

    async def wait(self) -> None:
        """After a stop, the next sandbox must not start before the folders' size is on record."""
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        # The sandbox outlives the run that started it.
        subject.set({name: each for name, each in subject.get().items() if name != "run"})
        with self._watching:
            async with anyio.create_task_group() as watches:
                watches.start_soon(self._keep_up, self._watch_processes)
                watches.start_soon(self._keep_up, self._watch_files)
        if self.reason is None:
            return
        log.warning("A sandbox is stopped: %s", self.reason)
        try:
            self._guard.on_stop(self.reason)
        finally:
            await self._end()
        if self.reason in (self._limits.too_much_disk, self._limits.too_little_free):
            with suppress(Problem, OSError):
                await self._space.mark_overfull()

    async def _keep_up(self, watch: Callable[[], Awaitable[str]]) -> None:
        try:
            reason = await watch()
        except (FileNotFoundError, ProcessLookupError):  # it has ended, or its folders are gone
            await self._end()
            reason = None
        except Exception as error:
            log.exception("A sandbox's watchdog failed")
            reason = f"its limits could not be checked: {error}"
        if not self._watching.cancel_called:
            self.reason = reason
            self._watching.cancel()

    async def _watch_processes(self) -> str:
        pause = QUIET_SECONDS
        while True:
            await self._doze(pause - BUSY_SECONDS)
            await anyio.sleep(BUSY_SECONDS)
            was_asked, self._asked = self._asked.is_set(), anyio.Event()
            before = self._processes
            if reason := await self._in_thread(self._look):
                return reason
            did = Activity.between(before, self._processes, was_asked=was_asked)
            could_write = did.has_stirred or not did.is_alone
            if reason := self._space.note(did.written, did.ticks, could_write=could_write):
                return reason
            if did.has_stirred:
                self._stirred.set()
            if did.is_hungry(pause):
                demote_session(self._first_process)
            pause = BUSY_SECONDS if self._was_over_memory else did.next_pause(pause)

    async def _doze(self, seconds: float) -> None:
        with anyio.move_on_after(seconds) as scope, ExitStack() as stack:
            if seconds > 0 and len(self._processes) > 1:
                stack.enter_context(cancelled_on_alarm(scope, self._guard.overfull.parent))
            await self._asked.wait()

    def _look(self) -> str | None:
        limits, ids = self._limits, self._census.ids()
        if len(ids) > limits.processes:
            return limits.too_many_processes
        processes = self._processes = self._census.processes(ids)
        if sum(process.threads for process in processes) > limits.processes:
            return limits.too_many_processes
        in_files = self._census.scratch() + self._nameless.in_memory
        at_most = sum(process.resident for process in processes) + in_files
        is_over = at_most > limits.memory and memory(processes, in_files) > limits.memory
        # Processes are read one after another, so a single look can count pages twice.
        was_over, self._was_over_memory = self._was_over_memory, is_over
        return limits.too_much_memory if was_over and is_over else None

    async def _watch_files(self) -> str:
        """Apart from the processes, because a sandbox can make this as slow as it likes."""
        while True:
            await self._stirred.wait()
            self._stirred, began = anyio.Event(), anyio.current_time()
            if len(self._processes) > 1:
                self._nameless = await self._in_thread(self._count_nameless)
            else:
                self._nameless = Nameless()
            if self._space.is_in_doubt and (reason := await self._measure()):
                return reason
            rest = _REST_FOR_WORK * (anyio.current_time() - began)
            await anyio.sleep(min(rest, _MOST_REST_SECONDS))

    def _count_nameless(self) -> Nameless:
        return self._census.nameless(self._processes)

    async def _measure(self) -> str | None:
        if (places := _MEASURING.get(None)) is None:
            _MEASURING.set(places := anyio.Semaphore(_MEASURED_AT_ONCE))
        async with places:
            return await self._space.measure(self._nameless.on_disk)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)
