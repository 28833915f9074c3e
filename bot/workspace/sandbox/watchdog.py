"""Holds each sandbox to its limits on memory, processes and disk, from the host.

The less a sandbox does, the less often it is looked at. One cheap look at the whole host each
second makes up for that.
"""

import logging
import os
import re
import resource
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import anyio

from bot.problem import Problem
from bot.tasks import BackgroundTask, BackgroundTasks
from bot.telemetry import log_ids
from bot.workspace.sandbox.backend import MB, Guard, SandboxLimits
from bot.workspace.sandbox.usage import (
    DiskUsageTracker,
    ProcessScanner,
    ProcessUsage,
    UnlinkedFiles,
    memory_used,
)

BUSY_SECONDS = 0.25
QUIET_SECONDS = 30.0
_QUIET_TICKS_A_SECOND = 2
_HEAVY_TICKS_A_SECOND = 40
_QUIET_BYTES = 64 << 10
_MOST_REST_SECONDS = 2
_REST_FOR_WORK = 4
_MEASURED_AT_ONCE = 4
_HOST_SECONDS = 1
_ALARMING = (256 * MB, 256 * MB, 256)
"""A loss of free memory, of free disk space, and of room for threads."""
_NICENESS = 10
_OOM_SCORE = 1000
_COUNTS_BY_NAMESPACE = (5, 14)
"""An older kernel counts every process of the bot's user against one sandbox's limit."""

T = TypeVar("T")

log = logging.getLogger(__name__)


class Watchdogs:
    """What the watchdogs of all sandboxes share."""

    def __init__(self, tasks: BackgroundTasks) -> None:
        self.tasks = tasks
        self.host = HostMonitor(tasks)
        self.measuring = anyio.Semaphore(_MEASURED_AT_ONCE)


class Watchdog:
    """Watches one sandbox from its start, and stops it if it passes a limit."""

    def __init__(
        self,
        first_process: int,
        guard: Guard,
        end: Callable[[], Awaitable[None]],
        shared: Watchdogs,
    ) -> None:
        """`end` kills the sandbox, and returns once its processes are gone."""
        self._shared = shared
        self.reason: str | None = None
        """Why it stopped the sandbox."""
        self._guard, self._limits, self._end = guard, guard.limits, end
        self._first_process = first_process
        self._scanner, self._space = ProcessScanner(first_process), DiskUsageTracker(guard)
        self._processes: list[ProcessUsage] = []
        self._unlinked = UnlinkedFiles()
        self._was_over_memory = False
        self._asked, self._changed = anyio.Event(), anyio.Event()
        # A limiter of its own, so that no other work keeps it waiting for a thread.
        self._threads = anyio.CapacityLimiter(2)
        self._watching = anyio.CancelScope()
        self._task = shared.tasks.start(self._run, "watchdog")

    def wake(self) -> None:
        """Look at the sandbox soon, because it has been sent a request."""
        self._asked.set()

    def cancel(self) -> None:
        """Stop watching. A stop that has begun runs to its end."""
        self._watching.cancel()

    async def wait(self) -> None:
        """Wait for the watchdog to end. After a stop, it first records the folders' size."""
        await self._task.wait()

    async def _run(self) -> None:
        # The sandbox outlives the run that started it.
        log_ids.set({name: each for name, each in log_ids.get().items() if name != "run"})
        with self._watching:
            async with anyio.create_task_group() as watches:
                watches.start_soon(self._run_watch, self._watch_processes)
                watches.start_soon(self._run_watch, self._watch_files)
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

    async def _run_watch(self, watch: Callable[[], Awaitable[str]]) -> None:
        """Run a watch until it returns a reason to stop the sandbox, and then end both watches."""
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
            await self._sleep_until_needed(pause - BUSY_SECONDS)
            await anyio.sleep(BUSY_SECONDS)
            was_asked, self._asked = self._asked.is_set(), anyio.Event()
            before = self._processes
            if reason := await self._in_thread(self._look):
                return reason
            did = Activity.between(before, self._processes, was_asked=was_asked)
            could_write = did.has_changed or not did.is_alone
            if reason := self._space.note(did.written, did.ticks, could_write=could_write):
                return reason
            if did.has_changed:
                self._changed.set()
            if did.is_cpu_heavy(pause):
                demote_session(self._first_process)
            pause = BUSY_SECONDS if self._was_over_memory else did.next_pause(pause)

    async def _sleep_until_needed(self, seconds: float) -> None:
        with anyio.move_on_after(seconds) as scope, ExitStack() as stack:
            if seconds > 0 and len(self._processes) > 1:
                on_disk = self._guard.overfull.parent
                stack.enter_context(self._shared.host.cancelling_on_alarm(scope, on_disk))
            await self._asked.wait()

    def _look(self) -> str | None:
        limits, ids = self._limits, self._scanner.ids()
        if len(ids) > limits.processes:
            return limits.too_many_processes
        processes = self._processes = self._scanner.processes(ids)
        if sum(process.threads for process in processes) > limits.processes:
            return limits.too_many_processes
        in_files = self._scanner.scratch() + self._unlinked.in_memory
        at_most = sum(process.resident for process in processes) + in_files
        is_over = at_most > limits.memory and memory_used(processes, in_files) > limits.memory
        # Processes are read one after another, so a single look can count pages twice.
        was_over, self._was_over_memory = self._was_over_memory, is_over
        return limits.too_much_memory if was_over and is_over else None

    async def _watch_files(self) -> str:
        """Watch the disk, in a task of its own, because a sandbox can make this very slow."""
        while True:
            await self._changed.wait()
            self._changed, began = anyio.Event(), anyio.current_time()
            if len(self._processes) > 1:
                self._unlinked = await self._in_thread(self._count_unlinked)
            else:
                self._unlinked = UnlinkedFiles()
            if self._space.is_in_doubt and (reason := await self._measure()):
                return reason
            rest = _REST_FOR_WORK * (anyio.current_time() - began)
            await anyio.sleep(min(rest, _MOST_REST_SECONDS))

    def _count_unlinked(self) -> UnlinkedFiles:
        return self._scanner.unlinked_files(self._processes)

    async def _measure(self) -> str | None:
        async with self._shared.measuring:
            return await self._space.measure(self._unlinked.on_disk)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)


class Activity(NamedTuple):
    """What a sandbox did between two looks."""

    was_asked: bool
    has_changed: bool
    is_alone: bool
    """Nothing runs in it but the tool server."""
    ticks: int
    written: int

    @classmethod
    def between(
        cls, before: list[ProcessUsage], now: list[ProcessUsage], *, was_asked: bool
    ) -> Self:
        return cls(
            was_asked,
            has_changed=was_asked or now != before,
            is_alone=len(now) <= 1,
            ticks=max(sum(p.ticks for p in now) - sum(p.ticks for p in before), 0),
            written=max(sum(p.written for p in now) - sum(p.written for p in before), 0),
        )

    def is_cpu_heavy(self, pause: float) -> bool:
        return self.ticks > pause * _HEAVY_TICKS_A_SECOND

    def next_pause(self, pause: float) -> float:
        """Return how long to wait before the next look."""
        if self.is_alone and not self.ticks:
            return QUIET_SECONDS
        is_working = self.ticks > pause * _QUIET_TICKS_A_SECOND or self.written > _QUIET_BYTES
        return BUSY_SECONDS if self.was_asked or is_working else min(2 * pause, QUIET_SECONDS)


class HostMonitor:
    """Wakes the watchdogs of quiet sandboxes when the host's use of resources jumps."""

    def __init__(self, tasks: BackgroundTasks) -> None:
        self._tasks = tasks
        self._task: BackgroundTask | None = None
        self._sleepers: dict[anyio.CancelScope, Path] = {}
        self._best: list[int] = []
        """The most that has been spare since the last alarm."""

    @contextmanager
    def cancelling_on_alarm(self, scope: anyio.CancelScope, on_disk: Path) -> Iterator[None]:
        """Cancel `scope` if the host loses much during the block, to whatever process."""
        self._task = self._task or self._tasks.start(self._run, "host monitor")
        self._sleepers[scope] = on_disk
        try:
            yield
        finally:
            del self._sleepers[scope]
            if self._task and not self._sleepers:
                self._task.cancel()
                self._task = None

    async def _run(self) -> None:
        while self._sleepers:
            with suppress(OSError):
                self._look()
            await anyio.sleep(_HOST_SECONDS)

    def _look(self) -> None:
        now = _spare(next(iter(self._sleepers.values())))
        self._best = [max(pair) for pair in zip(now, self._best or now, strict=True)]
        rows = zip(self._best, now, _ALARMING, strict=True)
        if any(best - left > loss for best, left, loss in rows):
            self._best = now
            for scope in self._sleepers:
                scope.cancel()


def _spare(on_disk: Path) -> list[int]:
    """Return the host's free memory, its free disk space, and its count of threads, negated."""
    memory = re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
    threads = re.findall(r"/(\d+)", Path("/proc/loadavg").read_text())
    disk = os.statvfs(on_disk)
    return [int(memory[0]) << 10, disk.f_bavail * disk.f_frsize, -int(threads[0])]


def restrain(process: int, limits: SandboxLimits) -> None:
    """Set the kernel's limits on a sandbox's first process, from which all others inherit them.

    Address space has no limit: sanitizers, JVMs and browsers reserve terabytes of it.
    """
    _lower(process, resource.RLIMIT_FSIZE, limits.disk)
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= _COUNTS_BY_NAMESPACE:
        # A little above, so that the watchdog sees the limit passed and can name it.
        _lower(process, resource.RLIMIT_NPROC, limits.processes + limits.processes // 4)
    niceness = os.getpriority(os.PRIO_PROCESS, process) + _NICENESS
    os.setpriority(os.PRIO_PGRP, process, niceness)
    _try_to_set(process, "oom_score_adj", _OOM_SCORE)


def demote_session(process: int) -> None:
    """Lower the priority of a process's session.

    A kernel that shares the CPU out by session uses only this niceness. It rations changes to it,
    so only sandboxes that use much CPU get one.
    """
    _try_to_set(process, "autogroup", _NICENESS)


def _try_to_set(process: int, setting: str, value: int) -> None:
    with suppress(OSError):
        Path(f"/proc/{process}/{setting}").write_text(str(value))


def _lower(process: int, kind: int, most: int) -> None:
    soft, hard = (
        most if present == resource.RLIM_INFINITY else min(most, present)
        for present in resource.prlimit(process, kind)
    )
    resource.prlimit(process, kind, (soft, hard))
