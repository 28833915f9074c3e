"""Finds the programs that forkbot needs, and says what to do if a sandbox cannot start."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import anyio

from bot.problem import Problem

_PACKAGES = {"bwrap": "bubblewrap", "git": "git"}
# deploy/apparmor-bwrap on one line, since an installed forkbot has no deploy/.
APPARMOR_PROFILE = "abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }"
_OLDEST = {"bwrap": (0, 8), "git": (2, 38)}
_REFUSAL = re.compile(
    r"namespace|not (permitted|supported|implemented)|Permission denied|[ug]id map|/proc/sys/"
)


def locate(program: str) -> str:
    """Return the path of `bwrap` or `git`, or raise a `Problem` that says how to install it."""
    if path := shutil.which(program):
        return path
    package = _PACKAGES[program]
    raise Problem(
        f"forkbot needs {package}, and `{program}` is not on its PATH. Install it with the "
        f"system's package manager, such as `sudo apt install {package}`."
    )


async def require_recent(program: str) -> None:
    """Raise a `Problem` if `bwrap` or `git` is too old."""
    result = await anyio.run_process([locate(program), "--version"], check=False)
    found = re.search(rb"(\d+)\.(\d+)", result.stdout)
    if found and (version := (int(found[1]), int(found[2]))) < (oldest := _OLDEST[program]):
        raise Problem(
            f"{_PACKAGES[program]} {version[0]}.{version[1]} is too old for forkbot. "
            f"Install version {oldest[0]}.{oldest[1]} or later."
        )


def remedy(complaint: str, root: Path = Path("/")) -> str:
    """Return what to do about bubblewrap's complaint, on a host whose files are under `root`."""
    if "Unknown option" in complaint:
        return "Install bubblewrap 0.8 or later."
    if not _REFUSAL.search(complaint):
        return "See docs/reference/sandbox.md for what the sandbox needs."
    steps = " ".join(_steps(root))
    return steps or "Let forkbot's user create user namespaces: see docs/deploying.md."


def _steps(root: Path) -> Iterator[str]:
    """Yield a remedy for each thing on the host that is known to forbid user namespaces."""
    in_container = (root / ".dockerenv").exists() or (root / "run/.containerenv").exists()
    if in_container:
        yield (
            "Start the container as forkbot's deploy/compose.yaml does, with `--security-opt "
            "seccomp=unconfined --security-opt apparmor=unconfined --security-opt "
            "systempaths=unconfined`."
        )
    run = "On the container's host, run" if in_container else "Run"
    if _sysctl(root, "kernel.apparmor_restrict_unprivileged_userns") == "1":
        yield (
            "AppArmor restricts user namespaces here, as on Ubuntu 24.04. This exempts bubblewrap. "
            f"{run} `echo '{APPARMOR_PROFILE}' | sudo tee /etc/apparmor.d/bwrap && "
            "sudo apparmor_parser -r /etc/apparmor.d/bwrap`."
        )
    for name, value in (
        ("kernel.unprivileged_userns_clone", 1),
        ("user.max_user_namespaces", 15000),
    ):
        if _sysctl(root, name) == "0":
            yield f"User namespaces are off. {run} `sudo sysctl -w {name}={value}`."
    if unit := re.search(r"/system\.slice/(\S+\.service)$", _read(root / "proc/self/cgroup"), re.M):
        yield (
            f"Some of systemd's hardening stops bubblewrap. Compare {unit[1]} with forkbot's "
            "deploy/forkbot.service, which lists the options to leave off."
        )


def _sysctl(root: Path, name: str) -> str:
    return _read(root / "proc/sys" / name.replace(".", "/"))


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""
