"""`forkbot serve`: runs the bot on every chat platform whose tokens are set."""

import gc
import logging
import os
import resource
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

import anyio

from adapters.cli.logs import start_logging
from adapters.cli.running import on_interrupt
from adapters.cli.settings import Config, MonitorSettings
from adapters.cli.wiring import (
    CHAT_TOKENS,
    configured_platforms,
    forges_of,
    http_client,
    open_branches,
    secrets_of,
)
from bot.branches.cleanup import tidy_forever
from bot.branches.services import Services
from bot.branches.settings import with_forge_channel_on
from bot.chat import server
from bot.chat.access import Access
from bot.chat.platform import Platform
from bot.problem import Problem
from bot.providers.catalog import OFFLINE_MODEL
from bot.telemetry import Meter

log = logging.getLogger(__name__)

# Sandboxes inherit the limit, and some programs walk through every possible descriptor.
_MAX_OPEN_FILES = 65536
_FEW_OPEN_FILES = 4096
_COLLECTION_SECONDS = 60
_OBJECTS_PER_COLLECTION = 30_000
_EXIT_SECONDS = server.GRACE_SECONDS + 2  # The manual promises a shutdown within 15 seconds.


async def serve(config: Config) -> bool:
    """Serve until Ctrl-C or SIGTERM, and return False if a platform rejected the bot.

    The other platforms keep running after such a rejection.
    """
    start_logging(config.settings.log, secrets_of(config))
    platforms = list(_create_platforms(config))
    if not platforms:
        raise Problem(
            "No chat platform is set up. Put `SLACK_BOT_TOKEN` and `SLACK_APP_TOKEN`, or "
            f"`DISCORD_TOKEN`, in the environment or in {config.env_file}."
        )
    if not config.repos:
        raise Problem(
            f"No repository is set up. Add one to {config.file}:\n"
            '  [repos.shop]\n  url = "https://git.example.com/acme/shop"'
        )
    _raise_open_file_limit()
    shutdown, results = server.Shutdown(), list[bool]()
    meter, monitor = _create_monitor(config.settings.monitor, [each.name for each, _ in platforms])
    client = http_client()
    forges = forges_of(config, client)
    async with open_branches(config, client, forges=forges, meter=meter, serving=True) as branches:

        async def serve_one(platform: Platform, access: Access) -> None:
            watches = config.settings.watches_on(platform.name)
            results.append(
                await server.serve(platform, access, branches, forges, shutdown, watches)
            )

        def shut_down() -> None:
            _exit_in(_EXIT_SECONDS, lambda: all(results))
            shutdown.pause()

        await _check_at_start(branches.services)
        _warn_of_unserved_channels(config)
        async with monitor, anyio.create_task_group() as background:
            await background.start(on_interrupt, shut_down)
            background.start_soon(tidy_forever, branches)
            background.start_soon(_collect_garbage_forever)
            async with anyio.create_task_group() as servers:
                for platform, access in platforms:
                    servers.start_soon(serve_one, platform, access)
            background.cancel_scope.cancel()
    return all(results)


async def _collect_garbage_forever() -> None:
    """Free the threads that are no longer in use, with their sessions' entries.

    A thread, its branch and its runs refer to each other and live long, so only a full collection
    frees them. Python starts one after its heap has grown by a quarter, and never while it is idle.
    """
    # By default it looks at the new objects every 700, which takes a tenth of a busy bot's time.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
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


def _create_platforms(config: Config) -> Iterator[tuple[Platform, Access]]:
    """Yield each platform that has tokens, with its access rules. Only its SDK is imported."""
    settings, variables = config.settings, config.variables
    watched = frozenset(watch.channel for watch in settings.watch)
    match variables.get("SLACK_BOT_TOKEN"), variables.get("SLACK_APP_TOKEN"):
        case str(bot_token), str(app_token):
            from adapters.slack.platform import SlackPlatform

            slack = SlackPlatform(settings.slack, bot_token, app_token, watched)
            yield slack, settings.slack.access()
        case str(), None:
            raise Problem("Slack also needs `SLACK_APP_TOKEN`, an app-level token (xapp-…).")
        case None, str():
            raise Problem("Slack also needs `SLACK_BOT_TOKEN`, the bot's OAuth token (xoxb-…).")
    if token := variables.get("DISCORD_TOKEN"):
        from adapters.discord.platform import DiscordPlatform

        yield DiscordPlatform(settings.discord, token, watched), settings.discord.access()


def _raise_open_file_limit() -> None:
    """Raise the soft limit on open files, and warn if the hard limit is low."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # Linux refuses any change while `hard` is above `fs.nr_open`.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_OPEN_FILES)), hard))
    if hard < _FEW_OPEN_FILES:
        log.warning(
            "forkbot may open only %d files, too few for many threads at once. Raise the hard "
            "limit: `LimitNOFILE` in systemd, `--ulimit nofile` in Docker.",
            hard,
        )


def _create_monitor(
    settings: MonitorSettings, platforms: list[str]
) -> tuple[Meter, AbstractAsyncContextManager[None]]:
    """Return the meter, and a context manager that serves its metrics if a port is set."""
    if settings.port is None:
        return Meter(), nullcontext()
    from adapters.cli.monitor import PrometheusMeter, monitoring

    meter = PrometheusMeter()
    return meter, monitoring(settings, meter, platforms)


def _warn_of_unserved_channels(config: Config) -> None:
    for platform in CHAT_TOKENS.keys() - configured_platforms(config):
        for watch in config.settings.watches_on(platform):
            name = platform.capitalize()
            log.warning("%s is not watched, because %s has no token.", watch.channel, name)
        for repo in with_forge_channel_on(platform, config.repos):
            name = platform.capitalize()
            log.warning("Mentions in `%s` start nothing, because %s has no token.", repo, name)


async def _check_at_start(services: Services) -> None:
    """Log the model and the repositories, and what would keep prompts from being answered."""
    model = services.models.find_default().name
    log.info("Model: %s. Repositories: %s.", model, ", ".join(services.repos))
    if model == OFFLINE_MODEL:
        log.warning("That is no real model. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or `model`.")
    try:
        await services.workspaces.check()
    except Problem as problem:
        log.error("%s Until then, every prompt gets this answer.", problem)
