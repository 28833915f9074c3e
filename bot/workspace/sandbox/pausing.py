"""Pauses a sandbox's processes from the host, so that its files do not change meanwhile."""

import os
import re
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

_STOP_TIMEOUT_SECONDS = 2
_NOT_RUNNING = b"TtZX"  # stopped, stopped by a debugger, or ended
_SHARED_AND_WRITABLE = re.compile(rb"(?m)^\S+ .w.s \S+ \S+ (\d+)")


class BackgroundProcesses:
    """Every process of a sandbox but the first, which only serves the bot's requests."""

    def __init__(self, first_process: int) -> None:
        # The sandbox's own /proc lists exactly its processes, and nothing inside can remount it.
        self._proc = Path(f"/proc/{first_process}/root/proc")

    def ids(self) -> list[int]:
        """Return the processes' ids, as the sandbox numbers them."""
        try:
            return [int(each.name) for each in self._proc.glob("[0-9]*") if each.name != "1"]
        except OSError:  # the sandbox has ended
            return []

    async def mapped_inodes(self) -> list[int]:
        """Return the inodes of files that are mapped writable. Such writes change no times."""
        return await anyio.to_thread.run_sync(self._mapped_inodes)

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Stop every process during the block. One that was stopped before stays stopped."""
        signalled: dict[int, None] = {}
        try:
            await anyio.to_thread.run_sync(self._stop_all, signalled)
            yield
        finally:
            for process in reversed(signalled):
                self._signal(process, signal.SIGCONT)

    def _stop_all(self, signalled: dict[int, None]) -> None:
        """Stop parents before their children, and note the order in `signalled`.

        A shell that saw its child stop would suspend that job for good.
        """
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        while running := self._running():
            is_late = time.monotonic() > deadline  # one of them is stuck in the kernel
            for process, parent in running.items():
                if is_late or parent not in running:
                    self._signal(process, signal.SIGSTOP)
                    signalled[process] = None
            if is_late:
                return
            time.sleep(0.001)

    def _running(self) -> dict[int, int]:
        """Return the parent of each process that has a running thread."""
        running, seen = {}, set[int]()
        while unseen := set(self.ids()) - seen:  # one may have forked just before it stopped
            seen |= unseen
            for process in unseen:
                for status in self._read_all(f"{process}/task/*/stat"):
                    state, parent = status.rpartition(b")")[2].split()[:2]
                    if state not in _NOT_RUNNING:
                        running[process] = int(parent)
            if running:
                break
        return running

    def _mapped_inodes(self) -> list[int]:
        maps = self._read_all("[0-9]*/maps")
        return sorted({int(inode) for each in maps for inode in _SHARED_AND_WRITABLE.findall(each)})

    def _read_all(self, pattern: str) -> list[bytes]:
        """Read the files that match, leaving out those whose process ends meanwhile."""
        contents = []
        with suppress(OSError):
            for path in self._proc.glob(pattern):
                with suppress(OSError):
                    contents.append(path.read_bytes())
        return [content for content in contents if content]

    def _signal(self, process: int, number: signal.Signals) -> None:
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            folder = os.open(self._proc / str(process), os.O_DIRECTORY)
            try:
                signal.pidfd_send_signal(folder, number)
            finally:
                os.close(folder)
