"""`forkbot chat`: the bot, with a terminal as its platform."""

import hashlib
import signal
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

import anyio
from anyio.abc import TaskStatus

from adapters.cli.locks import alone
from adapters.cli.logs import start_logging
from adapters.cli.repository import given_or_here
from adapters.cli.settings.loading import Setup
from adapters.cli.settings.trust import of_the_checkout, trusted
from adapters.cli.welcome import welcome
from adapters.cli.wiring import has_terminal, on_interrupt, open_services, secrets_of, user_name
from adapters.terminal.app import ChatApp
from adapters.terminal.archive import FOLDER, Archive
from adapters.terminal.channel import Channel
from adapters.terminal.output import outlasting_a_hang_up
from adapters.terminal.platform import TerminalPlatform
from adapters.terminal.posts import LOBBY
from adapters.terminal.seat import Seat
from bot.branches.repos import RepoSettings
from bot.branches.sandbox.idle import tidy_forever
from bot.branches.services import Services
from bot.chat import serving
from bot.chat.access import Access
from bot.forge.github import GitHub
from bot.problem import Problem
from bot.workspace.git.urls import public_url

Show = Callable[[ChatApp], Awaitable[object]]
_LAST_WORDS = 5  # seconds for what was sent just before quitting to be stored


async def chat(setup: Setup, repo: str | None = None, model: str | None = None) -> bool:
    if not has_terminal():
        raise Problem('`forkbot chat` needs a terminal. Without one, try: forkbot ask "PROMPT"')
    with outlasting_a_hang_up():
        return await chat_through(ChatApp.run_async, setup, repo, model)


async def chat_through(show: Show, setup: Setup, repo: str | None, model: str | None) -> bool:
    """Each repository is a channel, with threads of its own."""
    name, setup = given_or_here(trusted(of_the_checkout(setup), repo), repo)
    source = public_url(setup.repos[name].url)
    channel = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12]
    settings = setup.settings.model_copy(update={"model": model or setup.settings.model})
    setup = replace(setup, repos=_with_default(setup.repos, name, channel), settings=settings)
    folder = setup.data_dir / FOLDER
    log, taken = folder / f"{channel}.log", f"Another `forkbot chat` is open on {source}."
    async with open_services(setup, personal=True) as services:
        services.models.find(services.models.default)
        await services.require_sandbox()
        with closing(Archive(folder, channel)) as archive, alone(log.with_suffix(".lock"), taken):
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
    show: Show, setup: Setup, name: str, services: Services, channel: Channel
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
