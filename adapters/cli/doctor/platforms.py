"""Checks Slack and Discord. Each SDK is loaded only if it is used."""

from collections.abc import AsyncGenerator, Awaitable

from adapters.cli.settings.loading import Setup
from adapters.cli.wiring import CHAT_TOKENS
from adapters.findings import Finding
from bot.problem import Problem


async def check_slack(setup: Setup) -> AsyncGenerator[Finding, None]:
    from adapters.slack.checkup import check_app_token, check_bot_token

    if unset := [name for name in CHAT_TOKENS["slack"] if name not in setup.variables]:
        raise Problem(f"{unset[0]} is not set. Put it in {setup.env_file}, or run `forkbot init`.")
    settings = setup.settings.slack
    bot_token, app_token = (setup.variables[name] for name in CHAT_TOKENS["slack"])
    for finding in await _found(check_bot_token(settings, bot_token)):
        yield finding
    for finding in await _found(check_app_token(settings, app_token, bot_token)):
        yield finding


async def check_discord(setup: Setup) -> AsyncGenerator[Finding, None]:
    from adapters.discord.checkup import check_application, check_servers

    settings, token = setup.settings.discord, setup.variables["DISCORD_TOKEN"]
    try:
        settings.access()
    except Problem as problem:
        yield Finding("failure", str(problem))
    for finding in (await check_application(settings, token)).findings:
        yield finding
    for finding in await check_servers(settings, token):
        yield finding


async def _found(check: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await check
    except Problem as problem:
        return [Finding("failure", str(problem))]
