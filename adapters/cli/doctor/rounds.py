"""Runs the checks one after another, and sums them up."""

import signal
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from pathlib import Path

import anyio

from adapters.cli.doctor import host, mirrors, model, platforms, repositories, settings
from adapters.cli.doctor.trial import try_repository
from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.screen import Screen
from adapters.cli.settings.loading import Setup
from adapters.cli.settings.trust import trusted
from adapters.cli.wiring import in_use, on_interrupt, secrets_of
from adapters.findings import Finding
from bot.problem import Problem

Check = AsyncGenerator[Finding, None]


async def make_rounds(config: Path | None, repo: str | None, allow_unlisted: bool) -> bool:
    screen, levels = Screen(), Counter[str]()
    async with anyio.create_task_group() as signals:
        await signals.start(on_interrupt, signals.cancel_scope.cancel, signal.SIGHUP)
        for title, check in _checks(config, repo, allow_unlisted, screen):
            screen.heading(title)
            screen.busy("checking")
            async for finding in _to_its_end(check):
                levels[finding.level] += 1
                screen.show(finding)
                screen.busy("checking")
        signals.cancel_scope.cancel()
        screen.say()
        screen.say(_verdict(levels["failure"], levels["warning"]))
        return not levels["failure"]
    screen.say("Stopped.")
    return False


def _checks(
    config: Path | None, repo: str | None, allow_unlisted: bool, screen: Screen
) -> Iterator[tuple[str, Check]]:
    try:
        setup, doubts = settings.load_with_doubts(config)
        setup = trusted(setup)
    except Problem as problem:
        yield "Settings", settings.unreadable(problem)
        yield "Sandbox", host.check_sandbox_alone()
        return
    screen.secrets = secrets_of(setup)
    start_logging(LogSettings(level="error"), screen.secrets)
    if repo is None:
        yield "Settings", settings.check_settings(setup, doubts)
        yield from _every_part(setup)
    else:
        trial = try_repository(setup, repo, screen.busy, allow_unlisted=allow_unlisted)
        yield f"Repository {repo}", trial


def _every_part(setup: Setup) -> Iterator[tuple[str, Check]]:
    yield "Sandbox", host.check_sandbox(setup)
    yield "Package mirrors", mirrors.check_mirrors(setup)
    yield "Disk", host.check_disk(setup)
    for name in setup.repos:
        yield f"Repository {name}", repositories.check_repository(setup, name)
    yield "Model", model.check_model(setup, personal=not in_use(setup))
    if "slack" in in_use(setup):
        yield "Slack", platforms.check_slack(setup)
    if "discord" in in_use(setup):
        yield "Discord", platforms.check_discord(setup)


async def _to_its_end(check: Check) -> Check:
    try:
        async with aclosing(check):
            async for finding in check:
                yield finding
    except Problem as problem:
        yield Finding("failure", str(problem))


def _verdict(failures: int, warnings: int) -> str:
    counts = {"failure": failures, "warning": warnings}
    parts = [f"{count} {word}{'s' * (count > 1)}" for word, count in counts.items() if count]
    return f"{', '.join(parts)}." if parts else "All is well."
