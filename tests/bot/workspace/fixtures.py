"""A real repository and real sandboxes, for the tests of workspaces and of the tools."""

import os
import subprocess
from contextlib import aclosing

import anyio
import pytest

from bot.workspace.config import SandboxConfig
from bot.workspace.workspaces import Workspaces

DESCRIBE = r"""
cd /
find workspace home/sandbox -printf '%p %y %m %n %T@ %l\n' | sort
find workspace home/sandbox -type f -print0 | sort -z | xargs -0 cksum
"""


class Repository:
    def __init__(self, path):
        self.path = path
        self.url = str(path)

    @classmethod
    def create(cls, path):
        path.mkdir()
        repository = cls(path)
        repository.git("init", "--initial-branch=main")
        return repository

    def git(self, *arguments):
        identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
        return subprocess.run(
            ["git", *identity, *arguments],
            cwd=self.path,
            env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"},
            check=True,
            capture_output=True,
            text=True,
        ).stdout.strip()

    def commit(self, files):
        for name, content in files.items():
            data = content if isinstance(content, bytes) else content.encode()
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(data)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=Change files")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def source(tmp_path):
    repository = Repository.create(tmp_path / "source")
    repository.commit({"app.py": "print('one')\n", ".gitignore": "build/\n"})
    return repository


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def workspaces(data_dir):
    return Workspaces(data_dir)


@pytest.fixture
async def open_branch(workspaces, source):
    opened = []

    async def open_branch(name, origin=None, *, url=source.url, within=workspaces, **outfit):
        start = await within.fetch(url, None)
        opened.append(within.open("session", name, url, start, origin, SandboxConfig(**outfit)))
        return opened[-1]

    yield open_branch
    for workspace in opened:
        await workspace.close()


@pytest.fixture
async def workspace(open_branch):
    return await open_branch("trunk")


async def sh(workspace, script):
    """The output of a script that must succeed."""
    async with aclosing(workspace.run(f"set -e\n{script}", 300)) as reports:
        printed = [report async for report in reports][-1]
    output = printed.body.decode(errors="backslashreplace").strip()
    assert printed.code == 0, output
    return output


def refreshing(workspaces, url):
    """Attends to fetches, as the layers above do."""

    async def attend(errand):
        await workspaces.refresh(url, errand.pull)
        return "Fetched."

    return attend


async def save(workspace):
    """The id of a new checkpoint."""
    await workspace.folders.fill()
    return (await workspace.save()).files


def stored(data_dir):
    """The bytes of content in all checkpoints."""
    return sum(path.stat().st_size for path in data_dir.glob("checkpoints/*/objects/pack/*"))


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.01)
