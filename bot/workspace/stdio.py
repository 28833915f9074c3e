"""Runs programs that the bot talks to over their standard input and output, as MCP servers need.

Such a program runs in a branch's sandbox, or in one of its own. `inside/tool_server/stdio.py` is
the other end.
"""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from anyio.abc import ByteStream, SocketListener

from bot.problem import Problem
from bot.workspace.api import HOME, WORKSPACE, Program, SandboxConfig
from bot.workspace.inside.tool_server.stdio import SOCKET
from bot.workspace.launcher import ModelNotes, SandboxLauncher, listen_at
from bot.workspace.sandbox.backend import Guard, Launch, Mount, Sandbox, SandboxSpec
from bot.workspace.sandbox.channel import REPLY_SECONDS, SandboxChannel
from bot.workspace.worker import Worker


@dataclass(frozen=True)
class RunningProgram:
    """The `Program` of a command that has started. `notes` are those of a sandbox of its own."""

    stream: ByteStream
    notes: ModelNotes = field(default_factory=ModelNotes)

    def take_notes(self) -> list[str]:
        return self.notes.take()


class StdioSocket:
    """The socket through which programs are started in the latest sandbox of `launch`."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._listener: SocketListener | None = None
        self._accepting = anyio.Lock()

    async def launch(self, spec: SandboxSpec) -> Sandbox:
        await self.close()
        with TemporaryDirectory(prefix="forkbot-") as folder:  # the mount outlasts the name
            socket = Mount(Path(folder, "stdio"), SOCKET)
            self._listener = await listen_at(socket.source)
            return await self._launch(replace(spec, mounts=[*spec.mounts, socket]))

    async def start(self, command: Sequence[str]) -> ByteStream:
        """Start a command, and return its stream. Closing that ends the command."""
        assert self._listener, "a sandbox has been launched"
        try:
            async with self._accepting:
                stream = await self._listener.accept()
            await stream.send(json.dumps([*command]).encode() + b"\n")
        except (anyio.ClosedResourceError, anyio.BrokenResourceError):
            raise Problem("The sandbox ended before it could start the program.") from None
        return stream

    async def close(self) -> None:
        if self._listener:
            await anyio.aclose_forcefully(self._listener)


@asynccontextmanager
async def isolated_program(
    launcher: SandboxLauncher, root: Path, command: Sequence[str], config: SandboxConfig
) -> AsyncIterator[Program]:
    """Run a command in a new sandbox, whose workspace and home are new folders in `root`."""
    mounts = [Mount(root / "workspace", WORKSPACE, True), Mount(root / "home", HOME, True)]
    for mount in mounts:
        mount.source.mkdir()

    async def measure() -> int:
        async with Worker.start(launcher.launch, mounts, timeout=REPLY_SECONDS) as worker:
            return await worker.call("measure", int)

    def note_stop(reason: str) -> None:
        notes.add(f"[Its sandbox was stopped: {reason}.]")

    notes = ModelNotes()
    socket = StdioSocket(launcher.for_tools(config, notes))
    guard = Guard(launcher.limits, measure, root / "overfull", note_stop)
    spec = SandboxSpec("tool_server", mounts, guard=guard)
    try:
        async with SandboxChannel.temporary(socket.launch, spec) as channel:
            await channel.run("git init --quiet", REPLY_SECONDS)  # some servers need a repository
            async with await socket.start(command) as stream:
                yield RunningProgram(stream, notes)
    finally:
        await socket.close()
