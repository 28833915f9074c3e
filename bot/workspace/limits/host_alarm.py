"""One cheap look at the whole host each second, so that quiet sandboxes need hardly any."""

import asyncio
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import anyio
from anyio.lowlevel import RunVar

from bot.workspace.limits.quotas import MB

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
