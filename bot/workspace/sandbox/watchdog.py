"""One cheap look at the whole host each second, so that quiet sandboxes need hardly any.

What the kernel does for the bot: a sandbox inherits all this from its first process.

How soon the watchdog looks at a sandbox again. The less it does, the less it is looked at.

Holds one sandbox to its limits on memory, processes and disk, from the host.
"""

import asyncio
import logging
import os
import re
import resource
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import anyio
from anyio.lowlevel import RunVar

from bot.problem import Problem
from bot.telemetry import log_ids
from bot.workspace.sandbox.backend import MB, Guard, SandboxLimits
from bot.workspace.sandbox.usage import Process, ProcessScanner, Space, UnlinkedFiles, memory

_SECONDS = 1
_ALARMING = (256 * MB, 256 * MB, 256)
"""A loss of free memory, of free disk space, and of room for threads."""

_LOOKOUT: RunVar["_Lookout"] = RunVar("lookout")


@contextmanager
def cancelled_on_alarm(scope: anyio.CancelScope, on_disk: Path) -> Iterator[None]:
    """The alarm says only that something on the host is taking much, not what."""
    if (lookout := _LOOKOUT.get(None)) is None:
        _LOOKOUT.set(lookout := _Lookout())
    lookout.sleepers[scope] = on_disk
    lookout.task = lookout.task or asyncio.create_task(lookout.run(), name="lookout")
    try:
        yield
    finally:
        del lookout.sleepers[scope]
        if lookout.task and not lookout.sleepers:
            lookout.task.cancel()
            lookout.task = None


class _Lookout:
    def __init__(self) -> None:
        self.sleepers: dict[anyio.CancelScope, Path] = {}
        self.task: asyncio.Task[None] | None = None
        self._best: list[int] = []
        """Since the last alarm."""

    async def run(self) -> None:
        while True:
            with suppress(OSError):
                self._look()
            await anyio.sleep(_SECONDS)

    def _look(self) -> None:
        now = _spare(next(iter(self.sleepers.values())))
        self._best = [max(pair) for pair in zip(now, self._best or now, strict=True)]
        rows = zip(self._best, now, _ALARMING, strict=True)
        if any(best - left > loss for best, left, loss in rows):
            self._best = now
            for scope in self.sleepers:
                scope.cancel()


def _spare(on_disk: Path) -> list[int]:
    memory = re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
    threads = re.findall(r"/(\d+)", Path("/proc/loadavg").read_text())
    disk = os.statvfs(on_disk)
    return [int(memory[0]) << 10, disk.f_bavail * disk.f_frsize, -int(threads[0])]


_NICENESS = 10
_FIRST_TO_GO = 1000
_COUNTS_BY_NAMESPACE = (5, 14)
"""An older kernel counts every process of the bot's user against one sandbox's limit."""


def restrain(process: int, limits: SandboxLimits) -> None:
    """Address space has no limit: sanitizers, JVMs and browsers reserve terabytes of it."""
    _lower(process, resource.RLIMIT_FSIZE, limits.disk)
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= _COUNTS_BY_NAMESPACE:
        # A little above, so that the watchdog sees the limit passed and can name it.
        _lower(process, resource.RLIMIT_NPROC, limits.processes + limits.processes // 4)
    niceness = os.getpriority(os.PRIO_PROCESS, process) + _NICENESS
    os.setpriority(os.PRIO_PGRP, process, niceness)
    _try_to_set(process, "oom_score_adj", _FIRST_TO_GO)


def demote_session(process: int) -> None:
    """A kernel that shares the CPU out by session heeds only this niceness, and rations changes."""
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


BUSY_SECONDS = 0.25
QUIET_SECONDS = 30.0
_QUIET_TICKS_A_SECOND = 2
_HUNGRY_TICKS_A_SECOND = 40
_QUIET_BYTES = 64 << 10


class Activity(NamedTuple):
    """What a sandbox did between two looks."""

    was_asked: bool
    has_stirred: bool
    is_alone: bool
    """Nothing runs in it but the helper."""
    ticks: int
    written: int

    @classmethod
    def between(cls, before: list[Process], now: list[Process], *, was_asked: bool) -> Self:
        return cls(
            was_asked,
            has_stirred=was_asked or now != before,
            is_alone=len(now) <= 1,
            ticks=max(sum(p.ticks for p in now) - sum(p.ticks for p in before), 0),
            written=max(sum(p.written for p in now) - sum(p.written for p in before), 0),
        )

    def is_hungry(self, pause: float) -> bool:
        return self.ticks > pause * _HUNGRY_TICKS_A_SECOND

    def next_pause(self, pause: float) -> float:
        if self.is_alone and not self.ticks:
            return QUIET_SECONDS
        is_working = self.ticks > pause * _QUIET_TICKS_A_SECOND or self.written > _QUIET_BYTES
        return BUSY_SECONDS if self.was_asked or is_working else min(2 * pause, QUIET_SECONDS)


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
        self._census, self._space = ProcessScanner(first_process), Space(guard)
        self._processes: list[Process] = []
        self._nameless = UnlinkedFiles()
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
        log_ids.set({name: each for name, each in log_ids.get().items() if name != "run"})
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
                self._nameless = UnlinkedFiles()
            if self._space.is_in_doubt and (reason := await self._measure()):
                return reason
            rest = _REST_FOR_WORK * (anyio.current_time() - began)
            await anyio.sleep(min(rest, _MOST_REST_SECONDS))

    def _count_nameless(self) -> UnlinkedFiles:
        return self._census.nameless(self._processes)

    async def _measure(self) -> str | None:
        if (places := _MEASURING.get(None)) is None:
            _MEASURING.set(places := anyio.Semaphore(_MEASURED_AT_ONCE))
        async with places:
            return await self._space.measure(self._nameless.on_disk)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)
