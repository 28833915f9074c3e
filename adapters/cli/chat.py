"""What `forkbot chat` says above a new thread.

`forkbot chat`: the bot, with a terminal as its platform.
"""

import hashlib
import os
import signal
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread
from anyio.abc import TaskStatus

from adapters.cli.checkout import (
    checkout_config,
    git_output,
    has_uncommitted_changes,
    repo_for_chat,
    trusted_config,
)
from adapters.cli.data_dir import exclusive_lock
from adapters.cli.logs import start_logging
from adapters.cli.running import has_terminal, on_interrupt, user_name
from adapters.cli.settings import Config
from adapters.cli.wiring import open_services, secrets_of
from adapters.terminal.app import ChatApp, outlasting_a_hang_up
from adapters.terminal.platform import Seat, TerminalPlatform
from adapters.terminal.store import FOLDER, LOBBY, Archive, Channel
from bot.branches.cleanup import tidy_forever
from bot.branches.services import Services
from bot.branches.settings import RepoSettings
from bot.chat import server as serving
from bot.chat.access import Access
from bot.forge.github.repository import GitHub
from bot.problem import Problem
from bot.providers.catalog import OFFLINE_MODEL, with_built_in
from bot.render.text.blocks import Block, Code, Paragraph, Span
from bot.render.text.markdown import parse_plain
from bot.workspace.git.remote import is_local, public_url

_UNCOMMITTED = "You have uncommitted changes. A new thread sees them only once they are committed."
_OFFLINE = (
    "No model key is set, so an offline stand-in answers. It only runs lines like these. "
    "Send one and then the other, fork answer 1 with Ctrl+F, and see that the fork has no cake."
)


async def welcome(setup: Config, repo: str, model: str) -> list[Block]:
    """Git may take a while in a large checkout, and other threads stream meanwhile."""
    about_repo = await anyio.to_thread.run_sync(_about_repo, setup, setup.repos[repo])
    return about_repo + parse_plain(setup.ignored_env_notice or "") + _about_model(setup, model)


def _about_repo(setup: Config, repo: RepoSettings) -> list[Block]:
    folder = Path(repo.url) if is_local(repo.url) else None
    git_branch = folder and git_output(folder, "branch", "--show-current")
    source = f"`{public_url(repo.url)}`" + (f" at `{git_branch}`" if git_branch else "")
    blocks = parse_plain(f"Each thread works in a sandbox, on its own clone of {source}.")
    if folder and has_uncommitted_changes(folder, [setup.file, setup.env_file, setup.data_dir]):
        blocks.append(Paragraph((Span(_UNCOMMITTED, bold=True),)))
    return blocks


def _about_model(setup: Config, model: str) -> list[Block]:
    if model != OFFLINE_MODEL:
        provider = with_built_in(setup.settings.providers).get(model.partition("/")[0])
        key = provider and provider.api_key_env
        source = f", with the key in `{setup.env_file}`" if key and not os.environ.get(key) else ""
        return parse_plain(f"The model is `{model}`{source}. `!help` shows more.")
    return [
        *parse_plain(_OFFLINE),
        Code("$ echo tea > menu; cat menu\n$ echo cake >> menu; cat menu"),
        *parse_plain("For a real model, set a key such as `ANTHROPIC_API_KEY`, and restart."),
    ]


Show = Callable[[ChatApp], Awaitable[object]]
_LAST_WORDS = 5  # seconds for what was sent just before quitting to be stored


async def chat(setup: Config, repo: str | None = None, model: str | None = None) -> bool:
    if not has_terminal():
        raise Problem('`forkbot chat` needs a terminal. Without one, try: forkbot ask "PROMPT"')
    with outlasting_a_hang_up():
        return await chat_through(ChatApp.run_async, setup, repo, model)


async def chat_through(show: Show, setup: Config, repo: str | None, model: str | None) -> bool:
    """Each repository is a channel, with threads of its own."""
    name, setup = repo_for_chat(trusted_config(checkout_config(setup), repo), repo)
    source = public_url(setup.repos[name].url)
    channel = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12]
    settings = setup.settings.model_copy(update={"model": model or setup.settings.model})
    setup = replace(setup, repos=_with_default(setup.repos, name, channel), settings=settings)
    folder = setup.data_dir / FOLDER
    log, taken = folder / f"{channel}.log", f"Another `forkbot chat` is open on {source}."
    async with open_services(setup, personal=True) as services:
        services.models.find(services.models.default)
        await services.require_sandbox()
        with (
            closing(Archive(folder, channel)) as archive,
            exclusive_lock(log.with_suffix(".lock"), taken),
        ):
            archive.threads()  # a damaged file is better named before the screen is drawn
            start_logging(settings.log, secrets_of(setup), log)
            if not await _serve_and_show(show, setup, name, services, Channel(archive)):
                raise Problem(f"forkbot chat has failed. Its log is {log}.")
            archive.clear(LOBBY)
    return True


def _with_default(
    repos: Mapping[str, RepoSettings], default: str, channel: str
) -> dict[str, RepoSettings]:
    """The operator may use them all. One that lists a channel is its default."""
    return {
        name: repo.model_copy(update={"channels": (channel,) if name == default else ()})
        for name, repo in repos.items()
    }


async def _serve_and_show(
    show: Show, setup: Config, name: str, services: Services, channel: Channel
) -> bool:
    greet = partial(welcome, setup, name, services.models.find(services.models.default).name)
    shutdown, seat = serving.Shutdown(), Seat(channel, user_name(), services.secrets)
    github = GitHub(setup.settings.github, setup.variables.get("GITHUB_TOKEN"), services.http)
    platform = TerminalPlatform(channel, seat)

    async def leave() -> None:
        with anyio.move_on_after(_LAST_WORDS):
            await seat.all_heard()
        shutdown.quit()

    async def quit_on_hang_up(task_status: TaskStatus[None]) -> None:
        with anyio.open_signal_receiver(signal.SIGHUP) as hang_ups:
            task_status.started()
            async for _ in hang_ups:
                shutdown.quit()

    async def serve(app: ChatApp) -> None:
        served = await serving.serve(platform, Access(), services, github, shutdown)
        app.exit(return_code=0 if served else 1)

    async with anyio.create_task_group() as chores:
        await chores.start(on_interrupt, shutdown.pause)
        await chores.start(quit_on_hang_up)
        chores.start_soon(tidy_forever, services)
        app = ChatApp(channel, seat, welcome=greet, leave=partial(chores.start_soon, leave))
        async with anyio.create_task_group() as bot:
            bot.start_soon(serve, app)
            await show(app)
            failed = app.return_code
            shutdown.quit()
        chores.cancel_scope.cancel()
    return not failed
