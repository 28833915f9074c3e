"""Sandboxes on this machine, made with bubblewrap."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import anyio

from bot.problem import Problem
from bot.workspace.inside.places import APPLY_PATCH, GIT_SHIM
from bot.workspace.remedies import locate
from bot.workspace.sandbox import system
from bot.workspace.sandbox.process import Confined
from bot.workspace.sandbox.programs import command_line, git_shim, program_files
from bot.workspace.sandbox.protocol import Mount, Plan, Sandbox
from bot.workspace.sandbox.seccomp import compiled_filter

# If bwrap's parent dies while it starts, it can leave a child that waits for ever. This parent
# outlives the bot until the program has spoken, and a program that finds the bot gone ends itself.
_PARENT = ["/bin/sh", "-c", '"$@"; exit', "sh"]


async def launch(plan: Plan, *, hidden: Sequence[Path]) -> Sandbox:
    with ExitStack() as stack:

        def descriptor(content: bytes) -> int:
            file = os.memfd_create("copy")
            stack.callback(os.close, file)
            stack.callback(os.ftruncate, file, 0)  # the parent shell keeps it open
            os.pwrite(file, content, 0)
            return file

        files = {**system.files(), **program_files(plan.program), **plan.files}
        if plan.program == "helper":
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
        sandbox = Confined(process)
        try:
            await sandbox.wait_until_started(info, plan.guard)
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


def _options(
    plan: Plan,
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
