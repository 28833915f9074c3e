"""`forkbot chat`: runs the bot with this terminal as its platform."""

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
from adapters.cli.settings import Config, for_this_machine
from adapters.cli.setup_offer import TRY_AND_ADOPT, SetupOffer
from adapters.cli.wiring import forges_of, http_client, open_branches, secrets_of
from adapters.terminal.app import ChatApp, ignoring_terminal_errors
from adapters.terminal.dialect import as_page
from adapters.terminal.platform import TerminalPlatform, TerminalUser
from adapters.terminal.store import FOLDER, LOBBY, PostStore, TerminalChannel
from bot.branches.branch import Branches
from bot.branches.cleanup import tidy_forever
from bot.branches.settings import RepoSettings
from bot.chat import server
from bot.chat.access import Access
from bot.forge.forges import Forges
from bot.git_urls import is_local, public_url
from bot.problem import Problem
from bot.providers.catalog import OFFLINE_MODEL, with_built_in
from bot.render.page import Page
from bot.render.text.blocks import Block, Code, Paragraph, Span
from bot.render.text.markdown import parse_plain

_UNCOMMITTED_NOTE = (
    "You have uncommitted changes. A new thread sees them only once they are committed."
)
_OFFLINE_NOTE = (
    "No model key is set, so an offline stand-in answers. It only runs lines like these. "
    "Send one and then the other, fork answer 1 with Ctrl+F, and see that the fork has no cake."
)
_QUIT_SECONDS = 5
"""How long quitting waits for the messages that were just sent to be stored."""

RunApp = Callable[[ChatApp], Awaitable[object]]
"""Runs the Textual app until it exits. Tests pass one that needs no terminal."""


async def chat(config: Config, repo: str | None = None, model: str | None = None) -> bool:
    """Open the chat in this terminal, until the person quits."""
    if not has_terminal():
        raise Problem('`forkbot chat` needs a terminal. Without one, try: forkbot ask "PROMPT"')
    with ignoring_terminal_errors():
        return await chat_through(ChatApp.run_async, config, repo, model)


async def chat_through(
    run_app: RunApp, config: Config, repo: str | None, model: str | None
) -> bool:
    """Run the bot and, through `run_app`, its app. Each repository is a channel of its own."""
    name, config = repo_for_chat(trusted_config(checkout_config(config), repo), repo)
    source = public_url(config.repos[name].url)
    channel = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12]
    settings = config.settings.model_copy(update={"model": model or config.settings.model})
    repos = _with_default_repo(config.repos, name, channel)
    config = for_this_machine(replace(config, repos=repos, settings=settings))
    folder = config.data_dir / FOLDER
    log, in_use = folder / f"{channel}.log", f"Another `forkbot chat` is open on {source}."
    client = http_client()
    forges = forges_of(config, client)
    async with open_branches(config, client, forges=forges, personal=True) as branches:
        branches.services.models.find_default()  # This raises for an unusable model.
        await branches.services.workspaces.check()
        with (
            closing(PostStore(folder, channel)) as archive,
            exclusive_lock(log.with_suffix(".lock"), in_use),
        ):
            archive.threads()  # This reports a damaged file before the screen is drawn.
            start_logging(settings.log, secrets_of(config), log)
            if not await _run_bot_and_app(
                run_app, config, name, branches, forges, TerminalChannel(archive)
            ):
                raise Problem(f"forkbot chat has failed. Its log is {log}.")
            archive.clear(LOBBY)
    return True


def _with_default_repo(
    repos: Mapping[str, RepoSettings], default: str, channel: str
) -> dict[str, RepoSettings]:
    """Return the repositories, all open to this channel, with `default` as the channel's own."""
    return {
        name: repo.model_copy(update={"channels": (channel,) if name == default else ()})
        for name, repo in repos.items()
    }


async def _run_bot_and_app(
    run_app: RunApp,
    config: Config,
    name: str,
    branches: Branches,
    forges: Forges,
    channel: TerminalChannel,
) -> bool:
    """Run the bot and the app until either one ends, and return whether both ended well."""
    offer = SetupOffer(branches.services, name)
    welcome = partial(_welcome, config, name, branches.services.models.find_default().name, offer)
    shutdown = server.Shutdown()
    user = TerminalUser(channel, user_name(), branches.services.secrets)
    platform = TerminalPlatform(channel, user)

    async def leave() -> None:
        with anyio.move_on_after(_QUIT_SECONDS):
            await user.wait_until_delivered()
        shutdown.quit()

    async def quit_on_hang_up(task_status: TaskStatus[None]) -> None:
        with anyio.open_signal_receiver(signal.SIGHUP) as hang_ups:
            task_status.started()
            async for _ in hang_ups:
                shutdown.quit()

    async def make_offer(app: ChatApp) -> None:
        await offer.load()
        if offer.blocks():
            app.refresh_greeting()

    async def serve(app: ChatApp) -> None:
        served = await server.serve(platform, Access(), branches, forges, shutdown)
        app.exit(return_code=0 if served else 1)

    async with anyio.create_task_group() as background:
        await background.start(on_interrupt, shutdown.pause)
        await background.start(quit_on_hang_up)
        background.start_soon(tidy_forever, branches)
        app = ChatApp(channel, user, welcome=welcome, leave=partial(background.start_soon, leave))
        background.start_soon(make_offer, app)
        async with anyio.create_task_group() as bot:
            bot.start_soon(serve, app)
            await run_app(app)
            failed = app.return_code
            shutdown.quit()
        background.cancel_scope.cancel()
    return not failed


async def _welcome(config: Config, repo: str, model: str, offer: SetupOffer) -> Page:
    """Return the post above a new thread: the repository, the model, and any offer of a setup."""
    # Git may take a while in a large checkout, and other threads must keep streaming.
    about_repo = await anyio.to_thread.run_sync(_describe_repo, config, config.repos[repo])
    about_repo += parse_plain(config.no_pods_notice or "")
    about_env = parse_plain(config.ignored_env_notice or "")
    offered = offer.blocks()
    page = as_page(about_repo + about_env + _describe_model(config, model) + offered)
    return replace(page, buttons=(TRY_AND_ADOPT,) if offered else ())


def _describe_repo(config: Config, repo: RepoSettings) -> list[Block]:
    folder = Path(repo.url) if is_local(repo.url) else None
    git_branch = folder and git_output(folder, "branch", "--show-current")
    source = f"`{public_url(repo.url)}`" + (f" at `{git_branch}`" if git_branch else "")
    blocks = parse_plain(f"Each thread works in a sandbox, on its own clone of {source}.")
    if folder and has_uncommitted_changes(folder, [config.file, config.env_file, config.data_dir]):
        blocks.append(Paragraph((Span(_UNCOMMITTED_NOTE, bold=True),)))
    return blocks


def _describe_model(config: Config, model: str) -> list[Block]:
    if model != OFFLINE_MODEL:
        provider = with_built_in(config.settings.providers).get(model.partition("/")[0])
        key = provider and provider.api_key_env
        source = f", with the key in `{config.env_file}`" if key and not os.environ.get(key) else ""
        return parse_plain(f"The model is `{model}`{source}. `!help` shows more.")
    return [
        *parse_plain(_OFFLINE_NOTE),
        Code("$ echo tea > menu; cat menu\n$ echo cake >> menu; cat menu"),
        *parse_plain("For a real model, set a key such as `ANTHROPIC_API_KEY`, and restart."),
    ]
