"""Fixes what a session starts from: the commit, the system prompt and the tools."""

from dataclasses import replace
from typing import Annotated

from bot.agent.tools import Tool
from bot.branches import files
from bot.branches import instructions as knowledge
from bot.branches import sandbox_notes as machine
from bot.branches.attachments import with_attachments_copied
from bot.branches.branch import Branch
from bot.branches.instructions import with_nested_instructions
from bot.branches.records import MASKED, Base, ProjectContextLoaded, ShownMasked, ToolSpec
from bot.branches.secrets import masked_lines, record_committed
from bot.coding.project_context import describe_faults
from bot.coding.prompt import system_prompt
from bot.coding.tools import coding_tools
from bot.git_urls import public_url
from bot.notices import Note
from bot.problem import Problem
from bot.sessions.entries import Record
from bot.workspace.api import WorkspaceSpec


class StaleStart(Record):
    """The remote could not be reached, so the session began on what the mirror had."""

    kind = "stale_start"
    note: Annotated[str, MASKED]


async def start_session(branch: Branch) -> Base:
    """Reads only the mirror, so that the first model request need not wait for the clone."""
    services, target, repo = branch.services, branch.target, branch.repo
    if target.repo is None or repo is None:
        raise Problem("This session's repository is not in the settings. Start a new session.")

    url, workspaces = public_url(repo.url), services.workspaces
    fetched = await workspaces.fetch_or_reuse(repo.url, target.ref, files.owner_of(branch))
    start, notes = fetched.start, [fetched.warning] if fetched.warning else []
    await record_committed(branch, url, start.commit)
    mask = branch.secrets.mask
    known = await knowledge.context_at_commit(
        workspaces, services.operator, services.secrets, url, start.commit
    )
    system = system_prompt(
        repo=target.repo,
        branch=start.branch,
        commit=start.commit,
        check=repo.check,
        machine=machine.describe_for_system_prompt(branch, repo),
        in_thread=branch.observer.is_thread,
        knowledge=known,
    )
    spec = WorkspaceSpec(files.owner_of(branch), branch.name, url, start)
    tools = coding_tools(workspaces.open(spec), mask)
    base = Base(
        url=url,
        commit=start.commit,
        git_branch=start.branch,
        system=system,
        tools=tuple(
            ToolSpec(name=tool.name, description=tool.description, parameters=tool.schema)
            for tool in tools
        ),
    )
    base = branch.masked(base)  # the first request must send the system prompt as it is recorded
    with branch.log.together():
        branch.record(target)  # it may have been changed during the fetch, too late to count
        branch.record(ProjectContextLoaded(knowledge=knowledge.without_bodies(known, known.skills)))
        for note in notes:
            branch.record(StaleStart(note=note))
        branch.record(base)
    for note in notes:
        branch.notify(Note(note))
    if known.faults:
        branch.notify(Note("\n".join(describe_faults(known.faults))))
    return base


def tools_of(branch: Branch, base: Base) -> list[Tool]:
    """Today's tools, described as they were when the session began."""
    workspace = files.workspace_of(branch)

    def mask(text: str) -> str:
        return branch.secrets.mask(text)  # a fetch in mid-run can make a value plain

    def remember(lines: set[str]) -> None:
        branch.record(ShownMasked(lines=tuple(sorted(lines))))

    tools = {
        tool.name: with_attachments_copied(
            with_nested_instructions(tool, branch, workspace), branch
        )
        for tool in coding_tools(workspace, mask, masked_lines(branch), remember)
    }
    return [
        replace(tools[spec.name], description=spec.description, schema=spec.parameters)
        for spec in base.tools
    ]
