"""A real repository and real sandboxes, for the tests of workspaces and of the tools."""

import os
import subprocess
from contextlib import aclosing, asynccontextmanager

import anyio
import pytest

from bot.branches.workspace_events import subscribed
from bot.workspace.api import (
    HostCall,
    MayReach,
    Owner,
    SandboxConfig,
    SandboxTrouble,
    SetupProgress,
    WorkspaceSpec,
)
from bot.workspace.local import LocalWorkspaces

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
    return LocalWorkspaces(data_dir)


@asynccontextmanager
async def workspace_opener():
    """Yield a function that opens workspaces, and handle their events as the layers above do.

    It starts each service at its first use. `permit` answers `MayReach`, and `attend` the host
    calls. A workspace collects its troubles in `told`, and the output of `setup` in `shown`.
    """
    started, opened = set(), {}

    def on_notice(owner, notice):
        workspace, *_ = opened[owner]
        match notice:
            case SandboxTrouble(text, consequence):
                workspace.told.append(f"{text}\n{consequence}" if consequence else text)
            case SetupProgress(output):
                workspace.shown.append(output)

    async def on_question(owner, question):
        _, permit, attend = opened[owner]
        if isinstance(question, MayReach):
            return permit and await permit(question.host)
        return await attend(question) if attend and isinstance(question, HostCall) else None

    async def serve(workspaces, task_status):
        async with workspaces.running(), subscribed(workspaces, on_notice, on_question):
            task_status.started()
            await anyio.sleep_forever()

    async def open_workspace(
        workspaces, session, name, url, start, origin=None, /, *, permit=None, attend=None, **config
    ):
        if workspaces not in started:
            started.add(workspaces)
            await services.start(serve, workspaces)
        owner = Owner(session, str(len(opened)))
        spec = WorkspaceSpec(owner, name, url, start, origin, SandboxConfig(**config))
        workspace = workspaces.open(spec)
        workspace.told, workspace.shown = [], []
        opened[owner] = workspace, permit, attend
        return workspace

    async with anyio.create_task_group() as services:
        yield open_workspace
        services.cancel_scope.cancel()


@pytest.fixture
async def open_workspace():
    async with workspace_opener() as open_workspace:
        yield open_workspace


@pytest.fixture
def open_branch(workspaces, source, open_workspace):
    async def open_branch(name, origin=None, *, url=source.url, within=workspaces, **options):
        start = await within.fetch(url, None)
        return await open_workspace(within, "session", name, url, start, origin, **options)

    return open_branch


@pytest.fixture
async def workspace(open_branch):
    return await open_branch("trunk")


async def sh(workspace, script):
    """Return the output of a script that must succeed."""
    async with aclosing(workspace.run(f"set -e\n{script}", 300)) as reports:
        printed = [report async for report in reports][-1]
    output = printed.body.decode(errors="backslashreplace").strip()
    assert printed.code == 0, output
    return output


def refreshing(workspaces, url):
    """Return a handler of host calls that answers fetches, as the layers above do."""

    async def attend(call):
        await workspaces.refresh(url, call.pull)
        return "Fetched."

    return attend


async def save(workspace):
    """Return the id of a new checkpoint."""
    await workspace.fill()
    return (await workspace.checkpoint()).files


def stored(data_dir):
    """Return the bytes of content in all checkpoints."""
    stores = [*data_dir.glob("checkpoints/*"), *data_dir.glob("mirrors/*/prepared")]
    return sum(path.stat().st_size for store in stores for path in store.glob("objects/pack/*"))


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.01)
