"""Branches whose models are the stand-in, under one provider for each wire format."""

from contextlib import asynccontextmanager

from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from bot.branches import files
from bot.branches.agent_run import AgentRun
from bot.branches.observer import NullObserver
from bot.branches.records import AcceptedMessage, SessionTarget
from bot.notices import Note
from tests.scenarios.installed import make_repo
from tests.standins.model import APIS


def name_of(api, model="test-model"):
    return f"via-{api}/{model}"


def is_summary(request):
    return not request.tools


class Listeners(NullObserver):
    def __init__(self):
        self.told = []

    def notify(self, notice):
        if isinstance(notice, Note):
            self.told.append(notice.text)


@asynccontextmanager
async def first_branch(folder, server, api, tables=""):
    make_repo(folder / "shop")
    providers = "".join(server.settings(each, f"via-{each}") for each in APIS)
    (folder / ".env").write_text("".join(f"{key}={value}\n" for key, value in server.env.items()))
    (folder / "forkbot.toml").write_text(
        f'data_dir = "data"\nmodel = "{name_of(api)}"\n'
        f'{providers}{tables}\n[repos.shop]\nurl = "shop"\n'
    )
    async with open_branches(load(folder / "forkbot.toml")) as branches:
        branch = branches.create()
        branch.record(SessionTarget(repo="shop"))
        branch.observer = Listeners()
        yield branch


async def ask(branch, text, speaker="alice", react=lambda run, event: None):
    """One run. Returns its events."""
    branch.accept(AcceptedMessage(speaker=speaker, text=text))
    run, emitted = AgentRun(branch), []
    await run.execute(lambda event: (emitted.append(event), react(run, event)))
    await files.save_answer(branch)
    return emitted
