"""Checks this machine: the sandbox, its toolchains and the disk."""

import os
from collections.abc import AsyncGenerator
from pathlib import Path
from tempfile import TemporaryDirectory

from adapters.cli.settings.loading import Setup
from adapters.findings import Finding
from bot.problem import Problem
from bot.workspace.limits.disk_usage import Room
from bot.workspace.rehearsal import Rehearsal, nearest_existing
from bot.workspace.sandbox.last_lines import last_lines
from bot.workspace.workspaces import Workspaces

_PROBES = {
    "cargo": "cargo --version",
    "node": "node --version",
    "python3": "python3 --version",
    "uv": "uv --version",
    "go": "go version",
    "java": "java -version",
    "ruby": "ruby --version",
}
_PROBE_SECONDS = 30


async def check_sandbox_alone() -> AsyncGenerator[Finding, None]:
    with TemporaryDirectory() as folder:
        await Workspaces(Path(folder)).check()
    yield Finding("ok", "It starts, and runs bash and git.")


async def check_sandbox(setup: Setup) -> AsyncGenerator[Finding, None]:
    async for finding in check_sandbox_alone():
        yield finding
    rehearsal = rehearsal_of(setup)
    for folder in setup.settings.sandbox.toolchains:
        yield await check_toolchain(rehearsal, folder.expanduser())


def rehearsal_of(setup: Setup, *, allow_unlisted: bool = False) -> Rehearsal:
    """Raises a `Problem` for a toolchain, a proxy or a CA bundle that `serve` would refuse."""
    sandbox, hidden = setup.settings.sandbox, setup.secret_files
    return Rehearsal(
        sandbox, setup.data_dir, setup.variables, hidden, allow_unlisted=allow_unlisted
    )


async def check_toolchain(rehearsal: Rehearsal, folder: Path) -> Finding:
    """Runs a well-known program of the toolchain by its bare name, as the model would."""
    if not (folder / "bin").is_dir():
        return Finding("warning", f"{folder} has no `bin`, so it adds nothing to PATH.")
    program = next((name for name in _PROBES if os.path.lexists(folder / "bin" / name)), None)
    if program is None:
        return Finding("ok", f"{folder} is mounted.")
    printed = await rehearsal.run(f"command -v {program} && {_PROBES[program]}", _PROBE_SECONDS)
    found, _, version = printed.body.decode(errors="replace").strip().partition("\n")
    if printed.code != 0:
        return Finding(
            "failure",
            f"`{program}` of {folder} does not run in the sandbox. If it is a shim, or needs "
            f"another folder, put that one in `toolchains`.\n{last_lines(printed, (), 5)}",
        )
    if Path(found).parent != folder / "bin":
        text = f"`{program}` is {found}, not that of {folder}. The first in `toolchains` wins."
        return Finding("warning", text)
    return Finding("ok", f"`{program}` runs in the sandbox: {' '.join(version.splitlines()[:1])}")


async def check_disk(setup: Setup) -> AsyncGenerator[Finding, None]:
    data_dir = setup.data_dir
    try:
        folder = nearest_existing(data_dir)
        with TemporaryDirectory(dir=folder):
            room = Room.at(folder, setup.settings.sandbox.limits(data_dir).keep_free)
    except OSError as error:
        raise Problem(
            f"Cannot write to {data_dir} ({error.strerror}). "
            "Give it to the user that forkbot runs as, or set another `data_dir`."
        ) from None
    free = f"{data_dir} has {room.free / 2**30:,.1f} GB free"
    if room.is_low:
        raise Problem(
            f"{free} and {room.inodes:,} inodes, too little for a new workspace. "
            "Make room, set another `data_dir`, or lower `sandbox.keep_free_mb`."
        )
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        raise Problem(f"{data_dir} is mounted noexec, so no build can run. Set another `data_dir`.")
    yield Finding("ok", f"{free}.")
