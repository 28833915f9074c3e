"""Runs `forkbot doctor`: every check in turn or, with `--repo`, a trial of one repository.

A trial runs the repository's `setup`, `start` and `check` commands as a new thread would, in a
workspace that is thrown away, and reports the hosts that each command asked for.
"""

import json
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

import anyio
import anyio.to_thread

from adapters.cli.checkout import trusted_config
from adapters.cli.console import Console
from adapters.cli.doctor import checks, cluster, mirrors, watches
from adapters.cli.host_mirrors import find_mirrors
from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.running import on_interrupt
from adapters.cli.settings import Config
from adapters.cli.wiring import configured_platforms, secrets_of
from adapters.findings import Finding, Findings
from bot.branches.adopted_setups import AdoptedSetups
from bot.logins import stored_logins
from bot.problem import Problem
from bot.render.phrases import duration
from bot.workspace.api import (
    CloneProgress,
    NoticeBody,
    SandboxTrouble,
    SetupProgress,
    Workspace,
    Workspaces,
)
from bot.workspace.diagnostics import Visit, last_lines, trial_workspace_in

_CHECK_TIMEOUT_SECONDS = 1800
_LOG_LINES = 15

ShowStatus = Callable[[str], None]
Section = tuple[str, Findings]
"""A heading, and the check whose findings are printed under it."""


async def run_checks(config_file: Path | None, repo: str | None, allow_unlisted: bool) -> bool:
    """Print the findings of each check and a summary, and return whether nothing failed."""
    console, levels = Console(), Counter[str]()
    async with anyio.create_task_group() as signals:
        await signals.start(on_interrupt, signals.cancel_scope.cancel, signal.SIGHUP)
        for heading, check in _sections(config_file, repo, allow_unlisted, console):
            console.print_heading(heading)
            console.show_status("checking")
            async with aclosing(_with_problem_as_failure(check)) as findings:
                async for finding in findings:
                    levels[finding.level] += 1
                    console.print_finding(finding)
                    console.show_status("checking")
        signals.cancel_scope.cancel()
        console.print()
        console.print(_summary(levels["failure"], levels["warning"]))
        return not levels["failure"]
    console.print("Stopped.")
    return False


def _sections(
    config_file: Path | None, repo: str | None, allow_unlisted: bool, console: Console
) -> Iterator[Section]:
    """Load the settings, and yield the sections that the options ask for."""
    try:
        config, warnings = checks.load_with_warnings(config_file)
        config = trusted_config(config)
    except Problem as problem:
        yield "Settings", _report_unreadable_settings(problem)
        yield "Sandbox", checks.check_bare_sandbox()
        return
    console.secrets = secrets_of(config)
    start_logging(LogSettings(level="error"), console.secrets)
    if repo is not None:
        trial = _try_repository(config, repo, console.show_status, allow_unlisted=allow_unlisted)
        yield f"Repository {repo}", trial
        return
    platforms = configured_platforms(config)
    yield "Settings", checks.check_settings(config, warnings)
    yield "Sandbox", checks.check_sandbox(config)
    if in_pods := config.settings.kubernetes is not None:
        yield "Kubernetes", cluster.check_cluster(config, console.show_status)
    yield "Package mirrors", mirrors.check_mirrors(config)
    yield "Disk", checks.check_disk(config)
    for name in config.repos:
        yield f"Repository {name}", checks.check_repository(config, name)
    for name, server in config.settings.mcp.items():
        if not (in_pods and server.runs_in_workspace):  # or it has been tried in the pods
            yield f"MCP server {name}", checks.check_mcp_server(config, name)
    if stored_logins(config.data_dir):
        from adapters.cli.login import check_logins

        yield "Logins", check_logins(config)
    yield "Model", checks.check_model(config)
    if "slack" in platforms:
        yield "Slack", checks.check_slack(config)
    if "discord" in platforms:
        yield "Discord", checks.check_discord(config)
    for number, watch in enumerate(config.settings.watch, 1):
        yield f"Watch {number}, in {watch.channel}", watches.check_watch(config, watch)
    for name, table in config.repos.items():
        if channel := table.forge_channel:
            yield f"Forge channel of {name}", watches.check_forge_channel(config, name, channel)


async def _report_unreadable_settings(problem: Problem) -> Findings:
    yield Finding("failure", str(problem))
    yield Finding("warning", "Only the sandbox can be checked until that is mended.")


async def _with_problem_as_failure(check: Findings) -> Findings:
    """Yield a check's findings and, if a `Problem` ends the check, a failure for that."""
    try:
        async with aclosing(check):
            async for finding in check:
                yield finding
    except Problem as problem:
        yield Finding("failure", str(problem))


def _summary(failures: int, warnings: int) -> str:
    counts = {"failure": failures, "warning": warnings}
    parts = [f"{count} {word}{'s' * (count > 1)}" for word, count in counts.items() if count]
    return f"{', '.join(parts)}." if parts else "All is well."


async def _try_repository(
    config: Config, name: str, show_status: ShowStatus, *, allow_unlisted: bool
) -> Findings:
    """Run a repository's three commands, and report each one's result and hosts."""
    if (repo := config.repos.get(name)) is None:
        known = f"It has {', '.join(config.repos)}." if config.repos else "`forkbot init` adds one."
        raise Problem(f"{config.file} has no repository `{name}`. {known}")
    if adopted := AdoptedSetups(config.data_dir).find(name, repo.url):
        yield checks.describe_adopted(adopted, repo)
        repo = repo.with_adopted(adopted.proposal)
    granted = adopted.proposal.hosts if adopted else ()
    trial = checks.trial_workspace(config, allow_unlisted=allow_unlisted)
    errors: list[str] = []

    def on_notice(notice: NoticeBody) -> None:
        match notice:
            case CloneProgress(progress):
                show_status(progress or "cloning")
            case SetupProgress(output):
                show_status(_last_line("setup", output or ""))
            case SandboxTrouble(text):
                errors.append(text)

    async with AsyncExitStack() as stack:
        service: Workspaces
        service = local = await stack.enter_async_context(trial.service(config.logins))
        if config.settings.kubernetes:
            pods = await stack.enter_async_context(cluster.open_trial(config, local))
            service, pod = pods.service, await stack.enter_async_context(pods.pod(name))
            async for finding in cluster.wait_for_pod(config, [name], pod, show_status):
                yield finding
        show_status("cloning")
        sandbox = repo.sandbox_config(name, config.variables)
        workspace = await stack.enter_async_context(
            trial_workspace_in(service, repo.url, sandbox, on_notice, granted)
        )
        start = workspace.spec.start
        yield Finding("ok", f"Fetched {start.branch} at {start.commit[:12]}.")
        commands = _TrialCommands(workspace, repo.check, errors, show_status)
        for key, command, run in (
            ("setup", repo.setup, commands.run_setup),
            ("start", repo.start, commands.run_start),
            ("check", repo.check, commands.run_check),
        ):
            show_status(key)
            began, earlier_visits = time.monotonic(), len(trial.visits)
            faults = await run()
            visits, seconds = trial.visits[earlier_visits:], time.monotonic() - began
            passed = f"`{key}` took {duration(seconds)}." if command else f"It has no `{key}`."
            for finding in (*(faults or [Finding("ok", passed)]), *_host_findings(key, visits)):
                yield finding
            # If `setup` was refused a host, go on: the other commands may want further hosts.
            if key == "setup" and faults and not _any_refused(visits):
                break
        for note in await workspace.clone_warnings():
            yield Finding("warning", note)
    if unlisted := _host_names(visit for visit in trial.visits if visit.needs_listing):
        line = json.dumps([*repo.allow_hosts, *unlisted])
        text = f"To let the refused hosts through, put this under [repos.{name}]:"
        yield Finding("warning", f"{text}\nallow_hosts = {line}")
    if any(visit.needs_listing or visit.outcome == "unreachable" for visit in trial.visits):
        found = await anyio.to_thread.run_sync(find_mirrors)
        if missing := found.missing_from(config.settings.sandbox):
            yield mirrors.missing_settings_warning(missing)
    if not allow_unlisted and _any_refused(trial.visits):
        yield Finding(
            "warning",
            "A command that is refused a host may stop before it tries others. To list them all, "
            "run this again with --allow-unlisted. The commands can then send the source and "
            "their secrets to any host.",
        )


class _TrialCommands:
    """Runs a repository's commands in a workspace. Each method returns what went wrong.

    The workspace already knows `setup` and `start`, so only `check` is passed in.
    """

    def __init__(
        self, workspace: Workspace, check: str | None, errors: list[str], show_status: ShowStatus
    ) -> None:
        self._workspace, self._check, self._show_status = workspace, check, show_status
        self._errors = errors
        """The workspace's notices add to this list."""

    async def run_setup(self) -> list[Finding]:
        await self._workspace.fill()
        return self._pop_failures()

    async def run_start(self) -> list[Finding]:
        await self._workspace.prepare()
        notes = self._workspace.take_notes()
        return self._pop_failures() or [Finding("warning", note.strip("[]")) for note in notes]

    async def run_check(self) -> list[Finding]:
        if not self._check:
            return []
        secrets = self._workspace.spec.config.secrets
        async with aclosing(self._workspace.run(self._check, _CHECK_TIMEOUT_SECONDS)) as reports:
            async for printed in reports:
                log = last_lines(printed, secrets, _LOG_LINES)
                self._show_status(_last_line("check", log))
        if printed.code != 0:
            how = (
                "was stopped at a limit" if printed.code is None else f"exited with {printed.code}"
            )
            error = f"`check` {how}. Mend the command, or what it needs.\n{log}"
            self._errors.append(error.strip())
        return self._pop_failures()

    def _pop_failures(self) -> list[Finding]:
        """Return the errors since the last call, without the code fences that only suit a chat."""
        texts = [text.replace("\n```", "") for text in self._errors]
        self._errors.clear()
        return [Finding("failure", text) for text in texts]


def _last_line(key: str, output: str) -> str:
    last_line = output.rpartition("\n")[2]
    return f"{key}: {last_line}"


def _host_findings(key: str, visits: list[Visit]) -> Iterator[Finding]:
    """Yield a finding for each outcome of a command's connections, with the hosts that had it."""

    def hosts_where(condition: Callable[[Visit], bool]) -> str:
        return ", ".join(_host_names(filter(condition, visits)))

    if hosts := hosts_where(lambda visit: visit.outcome == "reached" and not visit.needs_listing):
        yield Finding("ok", f"`{key}` reached {hosts}")
    if hosts := hosts_where(lambda visit: visit.outcome == "refused"):
        yield Finding("warning", f"`{key}` was refused {hosts}")
    if hosts := hosts_where(lambda visit: visit.needs_listing and visit.outcome != "refused"):
        yield Finding("warning", f"In a thread, `{key}` would be refused {hosts}")
    if hosts := hosts_where(lambda visit: visit.outcome == "unreachable"):
        remedy = "Check the names, and this machine's network."
        yield Finding("warning", f"`{key}` got no answer from {hosts}. {remedy}")


def _any_refused(visits: Iterable[Visit]) -> bool:
    return any(visit.outcome == "refused" for visit in visits)


def _host_names(visits: Iterable[Visit]) -> list[str]:
    return sorted({visit.target.entry for visit in visits})
