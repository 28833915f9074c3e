"""`doctor --repo`: a repository's `setup`, `start` and `check`, as a new thread would run them.

Runs the checks one after another, and sums them up.
"""

import json
import signal
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing
from pathlib import Path

import anyio
import anyio.to_thread

from adapters.cli.console import Screen
from adapters.cli.doctor import checks as host
from adapters.cli.doctor import checks as model
from adapters.cli.doctor import checks as platforms
from adapters.cli.doctor import checks as repositories
from adapters.cli.doctor import checks as settings
from adapters.cli.doctor import mirrors
from adapters.cli.doctor.checks import rehearsal_of
from adapters.cli.doctor.mirrors import offer
from adapters.cli.host_mirrors import find_mirrors
from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.settings import Config, trusted
from adapters.cli.wiring import in_use, on_interrupt, secrets_of
from adapters.findings import Finding
from bot.problem import Problem
from bot.render.phrases import duration
from bot.workspace.proxy.server import Visit
from bot.workspace.sandbox.channel import last_lines
from bot.workspace.workspace import Workspace

Busy = Callable[[str], None]

_CHECK_SECONDS = 1800
_LOG_LINES = 15


async def try_repository(
    setup: Config, name: str, busy: Busy, *, allow_unlisted: bool
) -> AsyncGenerator[Finding, None]:
    if (repo := setup.repos.get(name)) is None:
        known = f"It has {', '.join(setup.repos)}." if setup.repos else "`forkbot init` adds one."
        raise Problem(f"{setup.file} has no repository `{name}`. {known}")
    rehearsal = rehearsal_of(setup, allow_unlisted=allow_unlisted)

    def show(progress: str | None) -> None:
        busy(progress or "cloning")

    show(None)
    async with rehearsal.workspace(
        repo.url, repo.outfit(name, setup.variables), setup.logins, show
    ) as workspace:
        start = workspace.folders.start
        yield Finding("ok", f"Fetched {start.branch} at {start.commit[:12]}.")
        steps = _Steps(workspace, busy)
        for key, command, step in (
            ("setup", repo.setup, steps.setup),
            ("start", repo.start, steps.start),
            ("check", repo.check, steps.check),
        ):
            busy(key)
            began, seen = time.monotonic(), len(rehearsal.visits)
            troubles = await step(command)
            visits, seconds = rehearsal.visits[seen:], time.monotonic() - began
            passed = f"`{key}` took {duration(seconds)}." if command else f"It has no `{key}`."
            for finding in (*(troubles or [Finding("ok", passed)]), *_hosts(key, visits)):
                yield finding
            # For want of a host it goes on, since the other commands may want further ones.
            if key == "setup" and troubles and not _any_refused(visits):
                break
        for note in workspace.folders.notes():
            yield Finding("warning", note)
    if unlisted := _names(visit for visit in rehearsal.visits if visit.needs_listing):
        line = json.dumps([*repo.allow_hosts, *unlisted])
        text = f"To let the refused hosts through, put this under [repos.{name}]:"
        yield Finding("warning", f"{text}\nallow_hosts = {line}")
    if any(visit.needs_listing or visit.outcome == "unreachable" for visit in rehearsal.visits):
        found = await anyio.to_thread.run_sync(find_mirrors)
        if lacking := found.beyond(setup.settings.sandbox):
            yield offer(lacking)
    if not allow_unlisted and _any_refused(rehearsal.visits):
        yield Finding(
            "warning",
            "A command that is refused a host may stop before it tries others. To list them all, "
            "run this again with --allow-unlisted. The commands can then send the source and "
            "their secrets to any host.",
        )


class _Steps:
    """Each returns what went wrong. The workspace has the first two commands already."""

    def __init__(self, workspace: Workspace, busy: Busy) -> None:
        self._workspace, self._busy = workspace, busy
        self._told: list[str] = []
        workspace.tell = self._told.append
        workspace.show_setup = lambda output: self._show("setup", output or "")

    async def setup(self, _: str | None) -> list[Finding]:
        await self._workspace.folders.fill()
        return self._failures()

    async def start(self, _: str | None) -> list[Finding]:
        await self._workspace.prepare()
        notes = self._workspace.notes.take()
        return self._failures() or [Finding("warning", note.strip("[]")) for note in notes]

    async def check(self, command: str | None) -> list[Finding]:
        if not command:
            return []
        secrets = self._workspace.outfit.secrets
        async with aclosing(self._workspace.run(command, _CHECK_SECONDS)) as reports:
            async for printed in reports:
                self._show("check", log := last_lines(printed, secrets, _LOG_LINES))
        if printed.code != 0:
            how = (
                "was stopped at a limit" if printed.code is None else f"exited with {printed.code}"
            )
            self._told.append(f"`check` {how}. Mend the command, or what it needs.\n{log}".strip())
        return self._failures()

    def _show(self, key: str, output: str) -> None:
        last_line = output.rpartition("\n")[2]
        self._busy(f"{key}: {last_line}")

    def _failures(self) -> list[Finding]:
        texts = [text.removesuffix("\nThis thread works on a plain clone.") for text in self._told]
        self._told.clear()
        return [Finding("failure", text.replace("\n```", "")) for text in texts]


def _hosts(key: str, visits: list[Visit]) -> Iterator[Finding]:
    def named(is_meant: Callable[[Visit], bool]) -> str:
        return ", ".join(_names(filter(is_meant, visits)))

    if hosts := named(lambda visit: visit.outcome == "reached" and not visit.needs_listing):
        yield Finding("ok", f"`{key}` reached {hosts}")
    if hosts := named(lambda visit: visit.outcome == "refused"):
        yield Finding("warning", f"`{key}` was refused {hosts}")
    if hosts := named(lambda visit: visit.needs_listing and visit.outcome != "refused"):
        yield Finding("warning", f"In a thread, `{key}` would be refused {hosts}")
    if hosts := named(lambda visit: visit.outcome == "unreachable"):
        remedy = "Check the names, and this machine's network."
        yield Finding("warning", f"`{key}` got no answer from {hosts}. {remedy}")


def _any_refused(visits: Iterable[Visit]) -> bool:
    return any(visit.outcome == "refused" for visit in visits)


def _names(visits: Iterable[Visit]) -> list[str]:
    return sorted({visit.target.entry for visit in visits})


Check = AsyncGenerator[Finding, None]


async def run_checks(config: Path | None, repo: str | None, allow_unlisted: bool) -> bool:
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


def _every_part(setup: Config) -> Iterator[tuple[str, Check]]:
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
