"""Starts sandboxes on this machine with bubblewrap."""

import json
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import IO

import anyio
from anyio.abc import Process

from bot.problem import Problem
from bot.workspace.inside.protocol import APPLY_PATCH, GIT_SHIM
from bot.workspace.remedies import locate, remedy
from bot.workspace.sandbox import rootfs
from bot.workspace.sandbox.backend import (
    Guard,
    LimitReached,
    Mount,
    Program,
    Sandbox,
    SandboxEnded,
    SandboxSpec,
)
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.programs import command_line, git_shim, program_files
from bot.workspace.sandbox.seccomp import compiled_filter
from bot.workspace.sandbox.watchdog import Watchdog, Watchdogs, restrain
from bot.workspace.tether import Tether

_START_SECONDS = 60
_END_SECONDS = 5
_GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
# If bwrap's parent dies while it starts, it can leave a child that waits for ever. This parent
# outlives the bot until the program has spoken, and a program that finds the bot gone ends itself.
_PARENT = ["/bin/sh", "-c", '"$@"; exit', "sh"]


async def launch(spec: SandboxSpec, *, hidden: Sequence[Path], watchdogs: Watchdogs) -> Sandbox:
    """Start a sandbox that cannot see `hidden`, even under a folder that it mounts."""
    with ExitStack() as stack:

        def descriptor(content: bytes) -> int:
            file = os.memfd_create("copy")
            stack.callback(os.close, file)
            stack.callback(os.ftruncate, file, 0)  # the parent shell keeps it open
            os.pwrite(file, content, 0)
            return file

        files = {**rootfs.files(spec.program), **program_files(spec.program), **spec.files}
        if spec.program == "tool_server":
            files |= git_shim(spec.toolchains)
        copies = {path: descriptor(content) for path, content in files.items()}
        shown = rootfs.mounts(spec.program, spec.toolchains)
        covers = {
            place.target: descriptor(spec.replaced[place.source])
            for place in rootfs.exposed_paths(spec.replaced, shown)
        }
        # Not on the command line, which every user of the host can read.
        variables = descriptor(_variables(spec))
        seccomp = descriptor(compiled_filter())
        info = stack.enter_context(os.fdopen(os.memfd_create("info"), "rb"))
        options = [*chain.from_iterable(_options(spec, shown, copies, covers, hidden))]
        options += ["--args", str(variables), "--seccomp", str(seccomp)]
        program = command_line(spec.program)
        command = [locate("bwrap"), "--info-fd", str(info.fileno()), *options, "--", *program]
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process(
                [*_PARENT, *command],
                # Not --clearenv, which leaves bwrap's own environment readable in /proc.
                env={},
                pass_fds=[info.fileno(), variables, seccomp, *copies.values(), *covers.values()],
                start_new_session=True,
            )
        sandbox = BubblewrapSandbox(process)
        try:
            await sandbox.wait_until_started(info, spec.guard, watchdogs)
        except BaseException:
            await sandbox.kill()
            raise
    return sandbox


class BubblewrapSandbox:
    """A sandbox that bubblewrap is running: its stream, its watchdog and its end."""

    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._first_process: int | None = None
        self._unread = b""
        self._killed = False
        self._tether: Tether | None = None
        self._watchdog: Watchdog | None = None

    async def wait_until_started(
        self, info: IO[bytes], guard: Guard | None, watchdogs: Watchdogs
    ) -> None:
        """Wait for the program's first output, and then put the sandbox under its limits."""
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
            self._watchdog = Watchdog(first, guard, self._end, watchdogs)

    @property
    def running(self) -> bool:
        return not (self._killed or self._stop_reason) and self._process.returncode is None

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
            raise await self._ended_error() from None

    async def receive(self) -> bytes:
        unread, self._unread = self._unread, b""
        try:
            return unread or await self._stdout.receive()
        except _GONE:
            raise await self._ended_error() from None

    async def kill(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        await self._end()
        if self._watchdog:
            await self._watchdog.wait()

    @property
    def _stop_reason(self) -> str | None:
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

    async def _ended_error(self) -> SandboxEnded:
        if self._stop_reason:
            return LimitReached(self._stop_reason)
        return SandboxEnded(await self._end_of_stderr())

    async def _end_of_stderr(self) -> str:
        said = b""
        with anyio.move_on_after(_END_SECONDS), suppress(*_GONE):
            while True:
                said = (said + await self._stderr.receive())[-1000:]
        return said.decode(errors="replace").strip() or "it was killed"


def _variables(spec: SandboxSpec) -> bytes:
    """Return the options that set the sandbox's variables, each word ended by a NUL."""
    words = []
    for name, value in {**rootfs.environment(spec.program, spec.toolchains), **spec.env}.items():
        if not name or "=" in name or "\0" in name + value:
            raise Problem(f"The variable {name!r} cannot be set. Check its name and its value.")
        words += ["--setenv", name, value]
    return b"".join(os.fsencode(word) + b"\0" for word in words)


def _options(
    spec: SandboxSpec,
    shown: Sequence[Mount],
    copies: Mapping[str, int],
    covers: Mapping[str, int],
    hidden: Sequence[Path],
) -> Iterator[list[str]]:
    """Yield bubblewrap's options. `copies` are new files, and `covers` replace some in `shown`."""
    yield ["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    if spec.ignores_modes:
        yield ["--cap-add", "CAP_DAC_OVERRIDE"]
    yield ["--uid", str(rootfs.USER_ID), "--gid", str(rootfs.USER_ID)]
    yield ["--hostname", rootfs.HOSTNAME, "--as-pid-1", "--die-with-parent", "--new-session"]

    # A bot that runs as root owns the kernel's settings in /proc, even without capabilities.
    yield ["--proc", "/proc", "--remount-ro", "/proc"]
    yield from _devices_and_scratch(spec.program)
    for path, target in rootfs.links().items():
        yield ["--symlink", target, path]

    for mount in [*shown, *spec.mounts]:
        yield ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    for path, descriptor in covers.items():
        yield ["--perms", "0644", "--ro-bind-data", str(descriptor), path]
    yield from _masks(rootfs.existing_paths([*hidden, *rootfs.own_folders()]), shown)
    for path, descriptor in copies.items():
        mode = "0755" if path in (rootfs.COMMAND, APPLY_PATCH, GIT_SHIM) else "0644"
        yield ["--perms", mode, "--file", str(descriptor), path]
    yield ["--remount-ro", "/", "--chdir", rootfs.PROGRAMS]


def _devices_and_scratch(program: Program) -> Iterator[list[str]]:
    """Yield the options for /dev and the folders in memory. A worker has only what git needs."""
    if program == "worker":
        for device in ("/dev/null", "/dev/urandom"):
            yield ["--dev-bind", device, device]
        yield ["--size", str(rootfs.SCRATCH["/tmp"]), "--tmpfs", "/tmp"]
        return
    yield ["--dev", "/dev"]
    for path, size in rootfs.SCRATCH.items():
        yield ["--size", str(size), "--tmpfs", path]
    yield ["--dir", "/run/lock", "--dir", "/run/postgresql", "--remount-ro", "/dev"]


def _masks(hidden: set[Path], shown: Sequence[Mount]) -> Iterator[list[str]]:
    """Yield the options that keep hidden files and folders from showing through the mounts.

    A mount over a file would vanish when an editor replaces the file. So the file's folder is
    covered, and all else in it is mounted again.
    """
    files = {path for path in hidden if not path.is_dir()}
    for folder in rootfs.exposed_paths({file.parent for file in files}, shown):
        yield ["--tmpfs", folder.target]
        with suppress(PermissionError):
            for entry in set(folder.source.iterdir()) - files:
                target = f"{folder.target}/{entry.name}"
                if entry.is_symlink():
                    yield ["--symlink", str(entry.readlink()), target]
                else:
                    yield ["--ro-bind-try", str(entry), target]
        yield ["--remount-ro", folder.target]
    for folder in rootfs.exposed_paths(hidden - files, shown):
        yield ["--tmpfs", folder.target, "--remount-ro", folder.target]
