"""Each scenario runs in a process of its own, whose data folder is a small file system."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import anyio
import pytest

from bot.problem import Problem
from bot.workspace.api import Owner, WorkspaceSpec
from bot.workspace.local import LocalWorkspaces
from bot.workspace.settings import SandboxSettings
from tests.bot.workspace.fixtures import DESCRIBE, save, sh


def free(disk):
    status = os.statvfs(disk)
    return status.f_bavail * status.f_bsize


@contextmanager
def refused_with(room, disk, slack=0):
    (disk / "ballast").write_bytes(bytes(free(disk) - room))
    with pytest.raises(Problem, match=r"is full\. Nothing is lost\. Make room"):
        yield
    assert free(disk) >= room - slack, "the failed attempt still takes room"
    (disk / "ballast").unlink()


async def saving(open_branch, disk):
    trunk = open_branch("trunk", None)
    earlier = await save(trunk)
    await sh(trunk, "head -c 2000000 /dev/urandom > built")
    files = await sh(trunk, DESCRIBE)
    for room in (0, 1 << 20):
        with refused_with(room, disk):
            await save(trunk)
    assert await sh(open_branch("now", await save(trunk)), DESCRIBE) == files
    assert await sh(open_branch("earlier", earlier), "ls") == "app.py"


async def restoring(open_branch, disk):
    trunk = open_branch("trunk", None)
    await sh(trunk, "head -c 2000000 /dev/urandom > built")
    fork = open_branch("fork", await save(trunk))
    for room in (0, 1 << 20):
        with refused_with(room, disk):
            await fork.prepare()
    assert await sh(fork, DESCRIBE) == await sh(trunk, DESCRIBE)


async def cloning(open_branch, disk):
    trunk = open_branch("trunk", None)
    for room in (0, 8 << 10):
        with refused_with(room, disk):
            await trunk.prepare()
    assert await sh(trunk, "git status -s; ls") == "app.py"


async def merging(open_branch, disk):
    trunk = open_branch("trunk", None)
    await sh(trunk, "mkdir -m 700 old; echo gone > old/file")
    base = await trunk.snapshot(None)
    fork = open_branch("fork", await save(trunk))
    await sh(fork, "rm -r old; echo new > app.py; mkdir new; yes | head -c 2000000 > new/big")
    theirs = await fork.snapshot(None)
    describe = "find . -path ./.git -prune -o -type f -printf '%p %i %T@\\n' -o -printf '%p %m\\n'"
    files = await sh(trunk, f"{describe} | sort")
    merge = partial(trunk.merge, base.tree, theirs.tree, label="fork")
    with refused_with(1 << 20, disk, slack=64 << 10):
        await merge()
    assert await sh(trunk, f"{describe} | sort") == files
    await merge()
    assert await sh(trunk, "ls -A") == ".git\n.gitignore\napp.py\nnew"


@pytest.mark.parametrize("scenario", [saving, restoring, cloning, merging])
def test_a_full_disk_is_named_and_loses_nothing(scenario, source, data_dir):
    data_dir.mkdir()
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(16 << 20), "--tmpfs", data_dir]
    program = [
        sys.executable,
        "-m",
        "tests.bot.workspace.test_full_disk",
        scenario.__name__,
    ]
    result = subprocess.run(
        [*small_disk, *program, source.url, data_dir],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


async def play(scenario, url, disk):
    unlimited = SandboxSettings(disk_mb=1024, keep_free_mb=0)
    async with LocalWorkspaces(Path(disk), sandbox=unlimited).running() as workspaces:
        start = await workspaces.fetch(url, None)

        def open_branch(name, origin):
            return workspaces.open(WorkspaceSpec(Owner("session", name), name, url, start, origin))

        await globals()[scenario](open_branch, Path(disk))


if __name__ == "__main__":
    anyio.run(play, *sys.argv[1:])
