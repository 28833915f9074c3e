"""A repository, an operator's files and the bot's services, for the tests of project knowledge."""

from contextlib import AsyncExitStack

import pytest

from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from bot.branches import files
from bot.branches.agent_run import AgentRun
from bot.branches.observer import NullObserver
from bot.branches.records import AcceptedMessage, SessionTarget
from bot.branches.session_start import session_tools, start_session
from bot.notices import Note
from bot.sessions.replay import replay
from tests.bot.workspace.fixtures import Repository

SECRET = "ghp_0123456789abcdef"
SETTINGS = """
data_dir = "data"
model = "fake/offline"
[repos.shop]
url = "shop"
[knowledge]
instructions = "house/rules.md"
skills = "house/skills"
"""


class Link(str):
    pass


class People(NullObserver):
    def __init__(self):
        self.notes = []

    def notify(self, notice):
        if isinstance(notice, Note):
            self.notes.append(notice.text)


def skill_file(name, description="Does a thing.", body="Steps.", extra=""):
    return f"---\nname: {name}\ndescription: {description}\n{extra}---\n{body}\n"


def put(folder, contents):
    for name, content in contents.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


class Project:
    def __init__(self, folder):
        self.folder, self.house = folder, folder / "house"
        self.repository = Repository.create(folder / "shop")
        self.running = AsyncExitStack()
        put(folder, {"forkbot.toml": SETTINGS, ".env": f"GITHUB_TOKEN={SECRET}"})
        put(self.house, {"rules.md": "", "skills/README.md": "Ours."})

    async def boot(self):
        await self.running.aclose()
        setup = load(self.folder / "forkbot.toml")
        self.branches = await self.running.enter_async_context(open_branches(setup))

    async def start(self, contents, house=None):
        """A branch that has its base, and no clone yet."""
        put(self.repository.path, contents)
        put(self.house, house or {})
        self.repository.commit({})
        await self.boot()
        branch = self.branches.create()
        branch.observer = People()
        branch.record(SessionTarget(repo="shop"))
        await start_session(branch)
        return branch

    async def restart(self, branch):
        await self.boot()
        return self.branches.of(await self.branches.services.store.open(branch.log.id), branch.name)


@pytest.fixture
async def project(tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN", raising=False)
    project = Project(tmp_path)
    async with project.running:
        yield project


async def work(branch, command):
    """One answer. Returns the result that the model got."""
    branch.accept(AcceptedMessage(speaker="alice", text=f"$ {command}"))
    assert await AgentRun(branch).execute(lambda event: None) == "finished"
    await files.save_answer(branch)
    return replay(branch.path).messages[-2].content


async def call(branch, name, **arguments):
    [tool] = (tool for tool in session_tools(branch, branch.base) if tool.name == name)
    return [item async for item in tool.execute(arguments)][-1].content


def notes(branch):
    """What forkbot has told the model in messages of their own."""
    said = (m.content for m in replay(branch.path).messages if m.role == "user")
    return [text for text in said if text.startswith("[forkbot: ")]
