"""Gives one sandbox a socket to the gate, and serves it for as long as the sandbox lives."""

import asyncio
import logging
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from anyio.abc import ByteStream, SocketListener

from bot.problem import Problem
from bot.workspace.inside.tool_server import relay
from bot.workspace.proxy.server import EgressProxy
from bot.workspace.sandbox.backend import Launch, Mount, Sandbox, SandboxSpec
from bot.workspace.sandbox.pausing import BackgroundProcesses

log = logging.getLogger(__name__)

_RECOVERY_SECONDS = 0.5


async def launch_behind(gate: EgressProxy, launch: Launch, plan: SandboxSpec) -> Sandbox:
    # A mount keeps the socket alive, so its name goes as soon as the sandbox has started.
    # No other process can then find it, and a crash leaves nothing behind.
    try:
        with TemporaryDirectory(prefix="forkbot-") as folder:
            socket = Mount(Path(folder, "gate"), relay.SOCKET)
            listener = await _listen(socket.source)
            try:
                plan = replace(plan, mounts=[*plan.mounts, socket])
                return _GatedSandbox(await launch(plan), gate, listener)
            except BaseException:
                await anyio.aclose_forcefully(listener)
                raise
    except OSError as error:
        raise Problem(
            f"The sandbox cannot start ({error}). Check that the host's temporary folder is "
            "writable and not full, and that forkbot may open enough files."
        ) from None


async def _listen(path: Path) -> SocketListener:
    """A socket's path may have only 108 bytes, so this one goes by way of its open folder."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        with anyio.CancelScope(shield=True):
            listener = await anyio.create_unix_listener(f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)
    return listener


class _GatedSandbox:
    """Owns the gate's task, in whose group every connection lives. `kill` ends them all."""

    def __init__(self, sandbox: Sandbox, gate: EgressProxy, listener: SocketListener) -> None:
        self._sandbox = sandbox
        self._gate = gate
        self._connections = 0
        self._lifetime = anyio.CancelScope()
        # A sandbox outlives the call that starts it, so no caller's task group can hold this.
        self._serving = asyncio.create_task(self._serve(listener), name="gate")

    @property
    def running(self) -> bool:
        return self._sandbox.running

    @property
    def background(self) -> BackgroundProcesses:
        return self._sandbox.background

    async def send(self, data: bytes) -> None:
        await self._sandbox.send(data)

    async def receive(self) -> bytes:
        return await self._sandbox.receive()

    async def kill(self) -> None:
        self._lifetime.cancel()
        await self._sandbox.kill()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._serving])

    async def _serve(self, listener: SocketListener) -> None:
        with self._lifetime:
            async with listener, anyio.create_task_group() as connections:
                while True:
                    try:
                        connections.start_soon(self._attend, await listener.accept())
                    except OSError as error:
                        log.warning("The gate cannot accept a connection: %s", error)
                        await anyio.sleep(_RECOVERY_SECONDS)

    async def _attend(self, stream: ByteStream) -> None:
        self._connections += 1
        try:
            if self._connections > self._gate.most_connections:
                await self._gate.turn_away(stream)
            else:
                await self._gate.serve(stream)
        except Exception:
            log.exception("A connection through the gate failed")
        finally:
            self._connections -= 1
            await anyio.aclose_forcefully(stream)
