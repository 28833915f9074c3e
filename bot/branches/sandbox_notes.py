"""Tells the model what its sandbox has: programs, `setup`, `start`, variables and hosts.

The system prompt has the description as it was at the session's start. When the settings or the
host have changed since, the next message has the new one.
"""

from collections.abc import Iterable

from bot.branches.branch import Branch
from bot.branches.settings import RepoSettings
from bot.sessions.replay import replay
from bot.workspace.api import START_LOG
from bot.workspace.settings import forwarded_hosts

_HEADING = "# Your machine"
_NOW = "This replaces what you were told before."
_LONGEST_COMMAND = 1000


def describe_for_system_prompt(
    branch: Branch, repo: RepoSettings, fixed: Iterable[str] = ()
) -> str:
    """Describe the sandbox for the system prompt. Only a session's start runs `setup`.

    `fixed` are further lines that hold for the whole session.
    """
    setup = (
        f"The project's `setup` runs before your first command: {_quoted(branch, repo.setup)}. "
        "It has worked unless a tool result says otherwise, so do not repeat it. "
        "Only its files remain: no process, exported variable or activated environment."
        if repo.setup
        else "The project has no `setup`, so none of its dependencies was installed for you."
    )
    return "\n- ".join([_description(branch, repo), setup, *fixed])


def changed_description(branch: Branch) -> str | None:
    """Return a note with the description, unless the system prompt has it."""
    now = _description(branch, branch.repo)
    return None if branch.base is None or now in branch.base.system else f"{_NOW}\n{now}"


def untold_description(branch: Branch) -> str | None:
    """Return a note with the description, unless that is the latest one that the model has."""
    prompts = [each.content for each in replay(branch.path).messages if each.role == "user"]
    latest = next((text for text in reversed(prompts) if f"{_NOW}\n{_HEADING}" in text), None)
    if latest is None:
        return changed_description(branch)
    note = f"{_NOW}\n{_description(branch, branch.repo)}"
    return None if note in latest else note


def _description(branch: Branch, repo: RepoSettings | None) -> str:
    """Describe what may change in a session. Variables are only named, as they may be secrets."""
    services, repo = branch.services, repo or RepoSettings(url="unknown")
    sandbox = services.workspaces.sandbox_facts
    programs = services.workspaces.programs(branch.target.repo or "")
    variables = {*sandbox.variables, *(name for name in repo.env if name in services.variables)}
    hosts = dict.fromkeys([*repo.allow_hosts, *sandbox.listed_hosts])
    lines = [
        f"Programs on PATH include: {_listed(name for name in programs if programs[name])}.",
        f"The operator has not installed: {_listed(n for n in programs if not programs[n])}.",
        f"The operator has set these variables: {_listed(sorted(variables))}.",
        f"The operator lets you reach these hosts without asking: {_listed(hosts)}.",
        f"The project's `start` runs whenever your sandbox starts: {_quoted(branch, repo.start)}. "
        f"It has worked unless a tool result says otherwise. Its output is in {START_LOG}."
        if repo.start
        else "No service is started for you.",
    ]
    if forwarded := forwarded_hosts(hosts):
        lines.append(
            "These are servers outside your sandbox, and your own servers cannot take their ports: "
            f"{_listed(forwarded)}."
        )
    if sandbox.package_mirrors:
        lines.append(f"Package managers are set up to use: {_listed(sandbox.package_mirrors)}.")
    return branch.secrets.mask("\n- ".join([_HEADING, *lines]))


def _quoted(branch: Branch, command: str) -> str:
    shown = branch.secrets.mask(command).strip().replace("\n", "\n  ")
    return f"`{shown}`" if len(shown) <= _LONGEST_COMMAND else f"`{shown[:_LONGEST_COMMAND]}…`"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
