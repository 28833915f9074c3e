"""A sandbox that bubblewrap is running: its stream, its limits and its end."""

import json
import os
import signal
from contextlib import suppress
from typing import IO

import anyio
from anyio.abc import Process

from bot.problem import Problem
from bot.workspace.host.die_with_bot import Tether
from bot.workspace.limits.kernel import restrain
from bot.workspace.limits.quotas import Guard
from bot.workspace.limits.watchdog import Watchdog
from bot.workspace.remedies import remedy
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.protocol import LimitReached, SandboxEnded

_START_SECONDS = 60
_END_SECONDS = 5
_GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Confined:
    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._first_process: int | None = None
        self._unread = b""
        self._killed = False
        self._tether: Tether | None = None
        self._watchdog: Watchdog | None = None

    async def wait_until_started(self, info: IO[bytes], guard: Guard | None) -> None:
        try:
            with anyio.fail_after(_START_SECONDS):
                self._unread = await self.receive()
        except SandboxEnded as end:
            raise Problem(f"The sandbox cannot start ({end}). {remedy(str(end))}") from None
        except TimeoutError:
            raise Problem("The sandbox took too long to start. Check the host's load.") from None
        info.seek(0)
        first = self._first_process = json.load(info)["child-pid"]
        self._tether = Tether(self._process.pid)
        if guard:
            restrain(first, guard.limits)
            self._watchdog = Watchdog(first, guard, self._end)

    @property
    def running(self) -> bool:
        return not (self._killed or self._reason) and self._process.returncode is None

    @property
    def background(self) -> BackgroundProcesses:
        assert self._first_process, "it has started"
        return BackgroundProcesses(self._first_process)

    async def send(self, data: bytes) -> None:
        if self._watchdog:
            self._watchdog.wake()
        try:
            await self._stdin.send(data)
        except _GONE:
            raise await self._ending() from None

    async def receive(self) -> bytes:
        unread, self._unread = self._unread, b""
        try:
            return unread or await self._stdout.receive()
        except _GONE:
            raise await self._ending() from None

    async def kill(self) -> None:
        if self._watchdog:
            self._watchdog.dismiss()
        await self._end()
        if self._watchdog:
            await self._watchdog.wait()

    @property
    def _reason(self) -> str | None:
        return self._watchdog.reason if self._watchdog else None

    async def _end(self) -> None:
        if not self._killed and self._process.returncode is None:
            with suppress(ProcessLookupError):
                if self._first_process:
                    # bwrap then exits only once the kernel has ended every other process too.
                    os.kill(self._first_process, signal.SIGKILL)
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)
        self._killed = True
        with anyio.move_on_after(_END_SECONDS, shield=True):
            await self._process.aclose()
        if self._tether:
            self._tether.release()

    async def _ending(self) -> SandboxEnded:
        if self._reason:
            return LimitReached(self._reason)
        return SandboxEnded(await self._last_words())

    async def _last_words(self) -> str:
        said = b""
        with anyio.move_on_after(_END_SECONDS), suppress(*_GONE):
            while True:
                said = (said + await self._stderr.receive())[-1000:]
        return said.decode(errors="replace").strip() or "it was killed"
