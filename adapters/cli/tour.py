"""What `make run` starts: the bot, else `forkbot chat`, else a tour with the offline model."""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from adapters.cli.ask import run_prompt
from adapters.cli.checkout import enclosing_checkout
from adapters.cli.running import OutputFormat, has_terminal, run_with_config
from adapters.cli.serve import serve
from adapters.cli.settings import Config
from adapters.cli.wiring import configured_platforms, open_services
from bot.branches.branch import Branch
from bot.branches.history import fork
from bot.branches.records import Target
from bot.branches.settings import RepoSettings
from bot.providers.catalog import OFFLINE_MODEL

_NEXT = """
To work on your own code, run .venv/bin/forkbot chat in its repository.
To connect Slack or Discord, run .venv/bin/forkbot init here, and then make run."""


async def serve_or_tour(setup: Config) -> bool:
    if configured_platforms(setup):
        return await serve(setup)
    if has_terminal() and (setup.repos or enclosing_checkout(Path.cwd())):
        from adapters.cli.chat import chat  # here, so that the bot never loads Textual

        went_well = await chat(setup)
    else:
        print("No chat tokens are set, so here is the same job on this machine, offline.")
        with TemporaryDirectory(prefix="forkbot-") as name:
            repos = {"shop": await _sample_repo(Path(name, "shop"))}
            went_well = await _tour(replace(setup, data_dir=Path(name, "data"), repos=repos))
    print(_NEXT)
    return went_well


async def _tour(setup: Config) -> bool:
    async with open_services(setup) as services:
        thread = Branch.create(services)
        thread.record(Target(repo="shop"))
        thread.use_model(OFFLINE_MODEL)
        return (
            await _step(thread, "Answer 1, in a sandboxed clone", "echo tea >> menu; cat menu")
            and await _step(
                thread, "Answer 2 changes the file again", "echo cake >> menu; cat menu"
            )
            and await _step(await fork(thread, 1), "A fork of answer 1 has no cake", "cat menu")
        )


async def _step(branch: Branch, heading: str, command: str) -> bool:
    print(f"\n── {heading}\n> $ {command}", flush=True)
    return await run_prompt(branch, f"$ {command}", OutputFormat.TRANSCRIPT)


async def _sample_repo(folder: Path) -> RepoSettings:
    folder.mkdir()
    (folder / "menu").write_text("coffee\n")
    identity = ("-c", "user.name=forkbot", "-c", "user.email=forkbot@example.com")
    plain = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    for step in (("init", "-b", "main"), ("add", "menu"), ("commit", "-m", "Open the shop")):
        await anyio.run_process(["git", *identity, *step], cwd=folder, env=plain)
    return RepoSettings(url=str(folder))


if __name__ == "__main__":
    run_with_config(None, serve_or_tour)
