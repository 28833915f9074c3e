"""`forkbot serve`: every platform whose tokens are set."""

import gc
import logging
import os
import resource
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

import anyio

from adapters.cli.data_dir import exclusive_lock
from adapters.cli.logs import start_logging
from adapters.cli.running import on_interrupt
from adapters.cli.settings import Config
from adapters.cli.wiring import open_services, secrets_of
from bot.branches.cleanup import tidy_forever
from bot.branches.services import Services
from bot.chat import server as serving
from bot.chat.access import Access
from bot.chat.platform import Platform
from bot.forge.github.repository import GitHub
from bot.problem import Problem
from bot.providers.catalog import OFFLINE_MODEL
from bot.telemetry import Meter

log = logging.getLogger(__name__)

# Sandboxes inherit the limit, and some programs walk through every possible descriptor.
_OPEN_FILES = 65536
_FEW_OPEN_FILES = 4096
_COLLECTION_SECONDS = 60
_EXIT_SECONDS = serving.GRACE_SECONDS + 2  # which keeps a shutdown within the documented 15


async def serve(setup: Config) -> bool:
    """Returns False if a platform turned the bot away. The others serve on until stopped."""
    start_logging(setup.settings.log, secrets_of(setup))
    platforms = list(_platforms(setup))
    if not platforms:
        raise Problem(
            "No chat platform is set up. Put `SLACK_BOT_TOKEN` and `SLACK_APP_TOKEN`, or "
            f"`DISCORD_TOKEN`, in the environment or in {setup.env_file}."
        )
    if not setup.repos:
        raise Problem(
            f"No repository is set up. Add one to {setup.file}:\n"
            '  [repos.shop]\n  url = "https://git.example.com/acme/shop"'
        )
    _allow_open_files()
    shutdown, results = serving.Shutdown(), list[bool]()
    taken = f"Another `forkbot serve` is using {setup.data_dir}. Stop it, or change `data_dir`."
    async with open_services(setup) as services:
        github = GitHub(setup.settings.github, setup.variables.get("GITHUB_TOKEN"), services.http)

        async def serve_one(platform: Platform, access: Access) -> None:
            results.append(await serving.serve(platform, access, services, github, shutdown))

        def shut_down() -> None:
            _exit_in(_EXIT_SECONDS, lambda: all(results))
            shutdown.pause()

        with exclusive_lock(setup.data_dir / "serve.lock", taken):
            monitor = _monitor(setup, services.meter, [platform.name for platform, _ in platforms])
            await _take_stock(services)
            async with monitor, anyio.create_task_group() as chores:
                await chores.start(on_interrupt, shut_down)
                chores.start_soon(tidy_forever, services)
                chores.start_soon(_collect_garbage_forever)
                async with anyio.create_task_group() as servers:
                    for platform, access in platforms:
                        servers.start_soon(serve_one, platform, access)
                chores.cancel_scope.cancel()
    return all(results)


async def _collect_garbage_forever() -> None:
    """Free the threads that are no longer in use, with their sessions' entries.

    A thread, its branch and its runs refer to each other and live long, so only a full collection
    frees them. Python starts one after its heap has grown by a quarter, and never while it is idle.
    """
    while True:
        await anyio.sleep(_COLLECTION_SECONDS)
        gc.collect()


def _exit_in(seconds: float, succeeded: Callable[[], bool]) -> None:
    """End the process after that time, even if work that cannot be cancelled is still going on.

    Deleting a big folder is such work, and so is a checkout by git. The next start recovers from
    this as it does from `kill -9`, and the kernel ends the sandboxes.
    """

    def exit_now() -> None:
        log.warning("Some work did not end in time for the shutdown. The next start takes it up.")
        os._exit(0 if succeeded() else 1)

    timer = threading.Timer(seconds, exit_now)
    timer.daemon = True
    timer.start()


def _platforms(setup: Config) -> Iterator[tuple[Platform, Access]]:
    """Each SDK is loaded only if it is used."""
    settings, variables = setup.settings, setup.variables
    match variables.get("SLACK_BOT_TOKEN"), variables.get("SLACK_APP_TOKEN"):
        case str(bot_token), str(app_token):
            from adapters.slack.platform import SlackPlatform

            yield SlackPlatform(settings.slack, bot_token, app_token), settings.slack.access()
        case str(), None:
            raise Problem("Slack also needs `SLACK_APP_TOKEN`, an app-level token (xapp-…).")
        case None, str():
            raise Problem("Slack also needs `SLACK_BOT_TOKEN`, the bot's OAuth token (xoxb-…).")
    if token := variables.get("DISCORD_TOKEN"):
        from adapters.discord.platform import DiscordPlatform

        yield DiscordPlatform(settings.discord, token), settings.discord.access()


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # Linux refuses any change while `hard` is above `fs.nr_open`
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    if hard < _FEW_OPEN_FILES:
        log.warning(
            "forkbot may open only %d files, too few for many threads at once. Raise the hard "
            "limit: `LimitNOFILE` in systemd, `--ulimit nofile` in Docker.",
            hard,
        )


def _monitor(
    setup: Config, meter: Meter, platforms: list[str]
) -> AbstractAsyncContextManager[None]:
    if setup.settings.monitor.port is None:
        return nullcontext()
    from adapters.cli.monitor import monitoring

    return monitoring(setup.settings.monitor, meter, platforms)


async def _take_stock(services: Services) -> None:
    model = services.models.find(services.models.default).name
    log.info("Model: %s. Repositories: %s.", model, ", ".join(services.repos))
    if model == OFFLINE_MODEL:
        log.warning("That is no real model. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or `model`.")
    try:
        await services.require_sandbox()
    except Problem as problem:
        log.error("%s Until then, every prompt gets this answer.", problem)
