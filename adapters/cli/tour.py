"""What `make run` starts: the bot, or `forkbot chat`, or a tour with the offline model."""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from adapters.cli.ask import run_prompt
from adapters.cli.checkout import enclosing_checkout
from adapters.cli.running import OutputFormat, has_terminal, run_with_config
from adapters.cli.serve import serve
from adapters.cli.settings import Config, for_this_machine
from adapters.cli.wiring import configured_platforms, open_branches
from bot.branches.branch import Branch
from bot.branches.history import fork
from bot.branches.records import SessionTarget
from bot.branches.settings import RepoSettings
from bot.providers.catalog import OFFLINE_MODEL

_NEXT_STEPS = """
To work on your own code, run .venv/bin/forkbot chat in its repository.
To connect Slack or Discord, run .venv/bin/forkbot init here, and then make run."""


async def serve_or_tour(config: Config) -> bool:
    """Serve if a chat token is set. Otherwise open `chat` if that can run, or show the tour."""
    if configured_platforms(config):
        return await serve(config)
    if has_terminal() and (config.repos or enclosing_checkout(Path.cwd())):
        from adapters.cli.chat import chat  # Imported late, so that the bot never loads Textual.

        succeeded = await chat(config)
    else:
        print("No chat tokens are set, so here is the same job on this machine, offline.")
        with TemporaryDirectory(prefix="forkbot-") as name:
            repos = {"shop": await _create_sample_repo(Path(name, "shop"))}
            succeeded = await _run_tour(replace(config, data_dir=Path(name, "data"), repos=repos))
    print(_NEXT_STEPS)
    return succeeded


async def _run_tour(config: Config) -> bool:
    """Change a file in two answers, and show that a fork of the first lacks the second change."""
    async with open_branches(for_this_machine(config)) as branches:
        thread = branches.create()
        thread.record(SessionTarget(repo="shop"))
        thread.use_model(OFFLINE_MODEL)
        return (
            await _run_step(thread, "Answer 1, in a sandboxed clone", "echo tea >> menu; cat menu")
            and await _run_step(
                thread, "Answer 2 changes the file again", "echo cake >> menu; cat menu"
            )
            and await _run_step(await fork(thread, 1), "A fork of answer 1 has no cake", "cat menu")
        )


async def _run_step(branch: Branch, heading: str, command: str) -> bool:
    print(f"\n── {heading}\n> $ {command}", flush=True)
    return await run_prompt(branch, f"$ {command}", OutputFormat.TRANSCRIPT)


async def _create_sample_repo(folder: Path) -> RepoSettings:
    folder.mkdir()
    (folder / "menu").write_text("coffee\n")
    identity = ("-c", "user.name=forkbot", "-c", "user.email=forkbot@example.com")
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    for step in (("init", "-b", "main"), ("add", "menu"), ("commit", "-m", "Open the shop")):
        await anyio.run_process(["git", *identity, *step], cwd=folder, env=env)
    return RepoSettings(url=str(folder))


if __name__ == "__main__":
    run_with_config(None, serve_or_tour)
