"""Sandboxes on this machine, made with bubblewrap."""

import json
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import anyio
from anyio.abc import Process

from bot.problem import Problem
from bot.workspace import system
from bot.workspace.remedies import locate, remedy
from bot.workspace.sandbox import Plan, Sandbox, SandboxEnded

_START_SECONDS = 60
_END_SECONDS = 5
_SCRATCH = {"/tmp": 2 << 30, "/var/tmp": 1 << 30, "/dev/shm": 1 << 30, "/run": 64 << 20}
_GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


async def launch(plan: Plan, *, hidden: Sequence[Path]) -> Sandbox:
    """Call it on the event loop: a sandbox dies with the thread that started it."""
    with ExitStack() as stack:

        def descriptor(content: bytes) -> int:
            file = os.memfd_create("copy")
            stack.callback(os.close, file)
            os.pwrite(file, content, 0)
            return file

        files = {**system.files(), **plan.files}
        copies = {path: descriptor(content) for path, content in files.items()}
        # Not on the command line, which every user of the host can read.
        variables = descriptor(_variables(plan))
        info = stack.enter_context(TemporaryFile())
        options = [word for option in _options(plan, copies, hidden) for word in option]
        options += ["--args", str(variables)]
        program = [str(system.python()), "-EsSB", "-Xutf8", "-m", f"inside.{plan.program}"]
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process(
                [locate("bwrap"), "--info-fd", str(info.fileno()), *options, "--", *program],
                # Not --clearenv, which leaves bwrap's own environment readable in /proc.
                env={},
                pass_fds=[info.fileno(), variables, *copies.values()],
                start_new_session=True,
            )
        sandbox = _Bubblewrap(process)
        try:
            await sandbox.wait_until_started(info)
        except BaseException:
            await sandbox.kill()
            raise
    return sandbox


def _variables(plan: Plan) -> bytes:
    """The options that set them, each word ended by a NUL."""
    words = []
    for name, value in {**system.environment(plan.program, plan.toolchains), **plan.env}.items():
        if not name or "=" in name or "\0" in name + value:
            raise Problem(f"The variable {name!r} cannot be set. Check its name and its value.")
        words += ["--setenv", name, value]
    return b"".join(os.fsencode(word) + b"\0" for word in words)


def _options(plan: Plan, copies: Mapping[str, int], hidden: Sequence[Path]) -> Iterator[list[str]]:
    yield ["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    if plan.ignores_modes:
        yield ["--cap-add", "CAP_DAC_OVERRIDE"]
    yield ["--uid", str(system.USER_ID), "--gid", str(system.USER_ID)]
    yield ["--hostname", system.HOSTNAME, "--as-pid-1", "--die-with-parent", "--new-session"]

    # A bot that runs as root owns the kernel's settings in /proc, even without capabilities.
    yield ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    for path, size in _SCRATCH.items():
        yield ["--size", str(size), "--tmpfs", path]
    yield ["--dir", "/run/lock", "--dir", "/run/postgresql"]
    for path, target in system.links().items():
        yield ["--symlink", target, path]

    shown = system.mounts(plan.program, plan.toolchains)
    for mount in [*shown, *plan.mounts]:
        yield ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    for secret in system.exposed([*hidden, *system.own_folders()], shown):
        if secret.source.is_dir():
            yield ["--tmpfs", secret.target, "--remount-ro", secret.target]
        else:
            yield ["--ro-bind", os.devnull, secret.target]
    for path, descriptor in copies.items():
        mode = "0755" if path == system.COMMAND else "0644"
        yield ["--perms", mode, "--file", str(descriptor), path]
    yield ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", system.PROGRAMS]


class _Bubblewrap:
    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._first_process: int | None = None
        self._unread = b""
        self._killed = False

    async def wait_until_started(self, info: IO[bytes]) -> None:
        try:
            with anyio.fail_after(_START_SECONDS):
                self._unread = await self.receive()
        except SandboxEnded as end:
            raise Problem(f"The sandbox cannot start ({end}). {remedy(str(end))}") from None
        except TimeoutError:
            raise Problem("The sandbox took too long to start. Check the host's load.") from None
        info.seek(0)
        self._first_process = json.load(info)["child-pid"]

    @property
    def running(self) -> bool:
        return not self._killed and self._process.returncode is None

    async def send(self, data: bytes) -> None:
        try:
            await self._stdin.send(data)
        except _GONE:
            raise SandboxEnded(await self._last_words()) from None

    async def receive(self) -> bytes:
        unread, self._unread = self._unread, b""
        try:
            return unread or await self._stdout.receive()
        except _GONE:
            raise SandboxEnded(await self._last_words()) from None

    async def kill(self) -> None:
        if self.running:
            with suppress(ProcessLookupError):
                if self._first_process:
                    # bwrap then exits only once the kernel has ended every other process too.
                    os.kill(self._first_process, signal.SIGKILL)
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)
        self._killed = True
        with anyio.move_on_after(_END_SECONDS, shield=True):
            await self._process.aclose()

    async def _last_words(self) -> str:
        said = b""
        with anyio.move_on_after(_END_SECONDS), suppress(*_GONE):
            while True:
                said = (said + await self._stderr.receive())[-1000:]
        return said.decode(errors="replace").strip() or "it was killed"
