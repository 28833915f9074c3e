"""Checks the settings and `.env` for what reading them does not catch."""

import logging
import stat
import sys
from collections.abc import AsyncGenerator
from logging.handlers import BufferingHandler
from pathlib import Path

from adapters.cli.checkout import standing
from adapters.cli.settings.loading import Setup, load
from adapters.cli.wiring import in_use
from adapters.findings import Finding
from bot.problem import Problem
from bot.workspace.gate.hosts import HostPattern


def load_with_doubts(config: Path | None) -> tuple[Setup, list[Finding]]:
    """What reading the files would log becomes findings."""
    logged, root = BufferingHandler(capacity=sys.maxsize), logging.getLogger()
    root.addHandler(logged)
    try:
        return load(config), [Finding("warning", record.getMessage()) for record in logged.buffer]
    finally:
        root.removeHandler(logged)


async def unreadable(problem: Problem) -> AsyncGenerator[Finding, None]:
    yield Finding("failure", str(problem))
    yield Finding("warning", "Only the sandbox can be checked until that is mended.")


async def check_settings(setup: Setup, doubts: list[Finding]) -> AsyncGenerator[Finding, None]:
    if setup.file.exists():
        yield Finding("ok", f"{setup.file} is valid.")
    else:
        yield Finding("warning", f"There is no {setup.file}. `forkbot init` writes one.")
    if setup.left_out:
        yield Finding("warning", setup.left_out)
    for doubt in doubts:
        yield doubt
    for entry in _useless_loopback_entries(setup):
        text = (
            f"`{entry}` in allow_hosts does not lead to this machine, since programs skip the "
            "proxy for loopback. Give it a port of 1024 or above, as in `localhost:3141`."
        )
        yield Finding("warning", text)
    if (file := setup.env_file).is_file():
        if file.stat().st_mode & stat.S_IROTH:
            yield Finding("warning", f"Every user can read the secrets. Run `chmod 600 {file}`.")
        match standing(file.resolve()):
            case "tracked":
                remedy = "Run `git rm --cached` on it, and replace the secrets that were pushed."
                yield Finding("warning", f"git tracks {file}. {remedy}")
            case "exposed":
                yield Finding("warning", f"{file} could be committed. Add it to .gitignore.")
    if not in_use(setup):
        text = "No chat platform is set up, so `serve` cannot start. `forkbot init` adds one."
        yield Finding("warning", text)
    elif not setup.repos:
        text = "No repository is set up, so `serve` cannot start. `forkbot init` adds one."
        yield Finding("failure", text)
    setup.operator.check()


def _useless_loopback_entries(setup: Setup) -> list[str]:
    entries = [entry for repo in setup.repos.values() for entry in repo.allow_hosts]
    entries += setup.settings.sandbox.listed_hosts
    patterns = {entry: HostPattern.parse(entry) for entry in entries}
    return [entry for entry, each in patterns.items() if each.is_loopback and not each.forwarded]
