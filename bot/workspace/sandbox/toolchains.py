"""The toolchains that the operator gives every sandbox, and the programs that it then has."""

import shutil
from collections.abc import Sequence
from os.path import expanduser, isdir, normpath
from pathlib import Path

from bot.problem import Problem
from bot.workspace.sandbox.protocol import HOME, SKILLS, WORKSPACE
from bot.workspace.sandbox.system import PROGRAMS, mounts, search_path

_SYSTEMS_OWN = ("/etc", "/proc", "/sys", "/dev", "/run")
_SANDBOXS_OWN = (WORKSPACE, HOME, PROGRAMS, SKILLS, "/mirror", *_SYSTEMS_OWN)
_SCRATCH = ("/tmp", "/var/tmp")
_CREDENTIALS = [
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".config/gh",
    ".codex/auth.json",
]
_MAIN_PROGRAMS = """
    git git-lfs make cmake gcc g++ clang python3 python pip uv poetry node npm yarn pnpm bun deno
    java mvn gradle cargo go ruby bundle php composer dotnet perl chromium psql sqlite3 redis-server
    curl wget rg jq file xxd ps unzip patch gdb strace
""".split()  # noqa: SIM905


def main_programs(toolchains: Sequence[Path]) -> dict[str, bool]:
    """Return the programs that models reach for most, and whether a sandbox has each on PATH."""
    path = search_path(toolchains).split(":")
    visible = [mount.source for mount in mounts("helper", toolchains)]

    def is_installed(name: str) -> bool:
        found = (
            Path(file).resolve() for folder in path if (file := shutil.which(name, path=folder))
        )
        # A link in /usr/local/bin may lead to a home folder, which no sandbox sees.
        return any(file.is_relative_to(folder) for file in found for folder in visible)

    return {name: is_installed(name) for name in _MAIN_PROGRAMS}


def checked(toolchains: Sequence[Path], hidden: Sequence[Path]) -> list[Path]:
    """Their absolute paths. Raises a `Problem` for one that cannot be mounted safely."""
    folders = [Path(normpath(expanduser(path))) for path in toolchains]  # noqa: PTH111
    for folder in folders:
        if fault := _fault(folder, hidden):
            raise Problem(f"The toolchain {folder} in [sandbox] {fault}.")
    return folders


def _fault(folder: Path, hidden: Sequence[Path]) -> str | None:
    if not folder.is_absolute():
        return "is a relative path. Start it with / or ~"
    if not isdir(folder):  # noqa: PTH112 - Path's raises in a folder that is closed to this user
        return (
            "is not a folder that forkbot's user can reach. "
            "Install it there, or take it out of `toolchains`"
        )

    real = folder.resolve()
    narrow = "Name only the toolchain's own folder, or install it elsewhere, such as under /opt"
    for path in (folder, real):
        clashes = [own for own in _SANDBOXS_OWN if _overlap(path, Path(own))]
        clashes += [own for own in _SCRATCH if Path(own).is_relative_to(path)]
        if clashes:
            return f"would clash with the sandbox's own {clashes[0]}. {narrow}"
    if secret := exposed_by(real, hidden):
        return f"would expose {secret} to the model. {narrow}"
    return None


def exposed_by(folder: Path, hidden: Sequence[Path]) -> Path | None:
    """What no model may see, and would see some of if this folder were mounted."""
    secrets = [*hidden, *(Path.home() / name for name in _CREDENTIALS)]
    return next((secret for secret in secrets if _overlap(folder, secret.resolve())), None)


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
