"""A sandbox that bubblewrap is running: its stream, its limits and its end.

The seccomp filter of every sandbox.

It refuses the parts of the kernel that builds and tests can do without, and that have a history of
flaws or reach past a namespace. Debuggers and sanitizers need `ptrace`, so that stays.

Sandboxes on this machine, made with bubblewrap.
"""

import errno
import json
import os
import signal
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import anyio
from anyio.abc import Process

from bot.problem import Problem
from bot.workspace.host import Tether
from bot.workspace.inside.protocol import APPLY_PATCH, GIT_SHIM
from bot.workspace.remedies import locate, remedy
from bot.workspace.sandbox import rootfs as system
from bot.workspace.sandbox.backend import (
    Guard,
    LimitReached,
    Mount,
    Sandbox,
    SandboxEnded,
    SandboxSpec,
)
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.programs import command_line, git_shim, program_files
from bot.workspace.sandbox.watchdog import Watchdog, restrain

_START_SECONDS = 60
_END_SECONDS = 5
_GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class BubblewrapSandbox:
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


_REFUSED = {
    # A kernel built without a feature gives this error, so programs know to do without it.
    errno.ENOSYS: """
        io_uring_setup io_uring_enter io_uring_register
        add_key request_key keyctl
        bpf userfaultfd perf_event_open
    """,
    # Any user without privileges gets this one.
    errno.EPERM: """
        mount umount umount2 pivot_root mount_setattr open_tree open_tree_attr move_mount
        fsopen fsconfig fsmount fspick
        syslog
    """,
}
_SOCKET_FAMILIES = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}


@cache
def compiled_filter() -> bytes:
    """Return the filter as a BPF program. Raises a `Problem` if libseccomp is missing."""
    try:
        import pyseccomp as seccomp
    except (RuntimeError, OSError):
        raise Problem(
            "forkbot needs the library libseccomp, and cannot load it. Install it with the "
            "system's package manager, such as `sudo apt install libseccomp2`."
        ) from None

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    # 32-bit programs get the same rules. Every call of any other ABI, such as x32, fails.
    narrow = {seccomp.Arch.X86_64: seccomp.Arch.X86, seccomp.Arch.AARCH64: seccomp.Arch.ARM}
    if seccomp.system_arch() in narrow:
        rules.add_arch(narrow[seccomp.system_arch()])
    rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.ERRNO(errno.ENOSYS))

    for error, names in _REFUSED.items():
        for name in names.split():
            # An older libseccomp does not know the newest calls for mounts. They need a
            # capability that no sandbox has.
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1:
                rules.add_rule(seccomp.ERRNO(error), name)

    # The last test takes all 64 bits, so a family cannot hide behind those that the kernel drops.
    highest = max(_SOCKET_FAMILIES)
    odd = [seccomp.Arg(0, seccomp.EQ, n) for n in range(highest) if n not in _SOCKET_FAMILIES]
    for name in ("socket", "socketpair"):
        for test in (*odd, seccomp.Arg(0, seccomp.GT, highest)):
            rules.add_rule(seccomp.ERRNO(errno.EAFNOSUPPORT), name, test)

    with os.fdopen(os.memfd_create("filter"), "rb") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


# If bwrap's parent dies while it starts, it can leave a child that waits for ever. This parent
# outlives the bot until the program has spoken, and a program that finds the bot gone ends itself.
_PARENT = ["/bin/sh", "-c", '"$@"; exit', "sh"]


async def launch(plan: SandboxSpec, *, hidden: Sequence[Path]) -> Sandbox:
    with ExitStack() as stack:

        def descriptor(content: bytes) -> int:
            file = os.memfd_create("copy")
            stack.callback(os.close, file)
            stack.callback(os.ftruncate, file, 0)  # the parent shell keeps it open
            os.pwrite(file, content, 0)
            return file

        files = {**system.files(), **program_files(plan.program), **plan.files}
        if plan.program == "tool_server":
            files |= git_shim(plan.toolchains)
        copies = {path: descriptor(content) for path, content in files.items()}
        shown = system.mounts(plan.program, plan.toolchains)
        covers = {
            place.target: descriptor(plan.replaced[place.source])
            for place in system.exposed(plan.replaced, shown)
        }
        # Not on the command line, which every user of the host can read.
        variables = descriptor(_variables(plan))
        seccomp = descriptor(compiled_filter())
        info = stack.enter_context(TemporaryFile())
        options = [*chain.from_iterable(_options(plan, shown, copies, covers, hidden))]
        options += ["--args", str(variables), "--seccomp", str(seccomp)]
        program = command_line(plan.program)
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
            await sandbox.wait_until_started(info, plan.guard)
        except BaseException:
            await sandbox.kill()
            raise
    return sandbox


def _variables(plan: SandboxSpec) -> bytes:
    """The options that set them, each word ended by a NUL."""
    words = []
    for name, value in {**system.environment(plan.program, plan.toolchains), **plan.env}.items():
        if not name or "=" in name or "\0" in name + value:
            raise Problem(f"The variable {name!r} cannot be set. Check its name and its value.")
        words += ["--setenv", name, value]
    return b"".join(os.fsencode(word) + b"\0" for word in words)


def _options(
    plan: SandboxSpec,
    shown: Sequence[Mount],
    copies: Mapping[str, int],
    covers: Mapping[str, int],
    hidden: Sequence[Path],
) -> Iterator[list[str]]:
    """`copies` are new files, and `covers` are laid over files in `shown`."""
    yield ["--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
    if plan.ignores_modes:
        yield ["--cap-add", "CAP_DAC_OVERRIDE"]
    yield ["--uid", str(system.USER_ID), "--gid", str(system.USER_ID)]
    yield ["--hostname", system.HOSTNAME, "--as-pid-1", "--die-with-parent", "--new-session"]

    # A bot that runs as root owns the kernel's settings in /proc, even without capabilities.
    yield ["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]
    for path, size in system.SCRATCH.items():
        yield ["--size", str(size), "--tmpfs", path]
    yield ["--dir", "/run/lock", "--dir", "/run/postgresql"]
    for path, target in system.links().items():
        yield ["--symlink", target, path]

    for mount in [*shown, *plan.mounts]:
        yield ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    for path, descriptor in covers.items():
        yield ["--perms", "0644", "--ro-bind-data", str(descriptor), path]
    yield from _masks(system.existing([*hidden, *system.own_folders()]), shown)
    for path, descriptor in copies.items():
        mode = "0755" if path in (system.COMMAND, APPLY_PATCH, GIT_SHIM) else "0644"
        yield ["--perms", mode, "--file", str(descriptor), path]
    yield ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", system.PROGRAMS]


def _masks(hidden: set[Path], shown: Sequence[Mount]) -> Iterator[list[str]]:
    """Yield the options that keep hidden files and folders from showing through the mounts.

    A mount over a file would vanish when an editor replaces the file. So the file's folder is
    covered, and all else in it is mounted again.
    """
    files = {path for path in hidden if not path.is_dir()}
    for folder in system.exposed({file.parent for file in files}, shown):
        yield ["--tmpfs", folder.target]
        with suppress(PermissionError):
            for entry in set(folder.source.iterdir()) - files:
                target = f"{folder.target}/{entry.name}"
                if entry.is_symlink():
                    yield ["--symlink", str(entry.readlink()), target]
                else:
                    yield ["--ro-bind-try", str(entry), target]
        yield ["--remount-ro", folder.target]
    for folder in system.exposed(hidden - files, shown):
        yield ["--tmpfs", folder.target, "--remount-ro", folder.target]
