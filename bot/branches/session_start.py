"""Starts a session: fixes its commits, its system prompt and its tools for all of its runs."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace

from bot.agent.messages import JsonObject
from bot.agent.tools import Tool, ToolStream
from bot.branches import files, instructions, sandbox_notes
from bot.branches.adopted_setups import AdoptedSetupUsed
from bot.branches.attachments import with_attachments_copied
from bot.branches.branch import Branch
from bot.branches.corrections import unless_corrected
from bot.branches.lost_files import LossReporter
from bot.branches.records import (
    MaskedLinesShown,
    ProjectContextLoaded,
    ReposPinned,
    SessionBase,
    StaleStart,
    ToolSpec,
)
from bot.branches.secrets import masked_lines, record_committed, with_problems_masked
from bot.coding.project_context import describe_faults
from bot.coding.prompt import system_prompt
from bot.coding.tools import coding_tools
from bot.git_urls import public_url
from bot.notices import Note
from bot.problem import Problem
from bot.workspace.api import WorkspaceSpec


async def start_session(branch: Branch) -> SessionBase:
    """Fetch the repository, then record the session's base and return it.

    This reads only the mirror, since a thread needs no clone until it calls a tool.
    """
    from bot.branches.memory_notes import notes_for_system_prompt  # an idle bot does without it

    services, target, repo = branch.services, branch.target, branch.repo
    if target.repo is None or repo is None:
        raise Problem("This session's repository is not in the settings. Start a new session.")

    url, workspaces = public_url(repo.url), services.workspaces
    fetched = await workspaces.fetch_or_reuse(repo.url, target.ref, files.owner_of(branch))
    start = fetched.start
    await record_committed(branch, url, start.commit)
    context = await instructions.context_at_commit(
        workspaces, services.operator, services.secrets, url, start.commit
    )
    adopted = services.setups.find(target.repo, url)
    repo = repo.with_adopted(adopted.proposal) if adopted else repo
    others, about_others, warnings = None, [], [fetched.warning] if fetched.warning else []
    # A race starts its session before the thread is open, so only the target shows that it has one.
    in_thread = branch.observer.is_thread or target.channel is not None
    if target.others or repo.related:
        from bot.branches.related import pin_others  # most bots do without it

        pins = await pin_others(branch, target, repo)
        others = ReposPinned(repos=tuple(pins.repos))
        about_others = pins.describe(in_thread=in_thread)
        warnings += pins.notes
    try:
        notes = "" if target.for_forge else notes_for_system_prompt(branch, target.repo, url)
    except Problem as problem:
        notes = ""
        warnings.append(f"{problem} This session begins without it.")
    system = system_prompt(
        repo=target.repo,
        branch=start.branch,
        commit=start.commit,
        check=repo.check,
        auto_check=repo.auto_check,
        machine=sandbox_notes.describe_for_system_prompt(branch, repo, about_others),
        in_thread=in_thread,
        context=context,
        notes=notes,
    )
    spec = WorkspaceSpec(files.owner_of(branch), branch.name, url, start)
    tools = coding_tools(workspaces.open(spec), branch.secrets.mask)  # only for their descriptions
    base = SessionBase(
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
        branch.record(target)  # again, to overrule any change that came during the fetch
        stored_context = instructions.without_bodies(context, context.skills)
        branch.record(ProjectContextLoaded(knowledge=stored_context))
        if adopted:
            branch.record(AdoptedSetupUsed(proposal=adopted.proposal))
        if others:
            branch.record(others)
        for warning in warnings:
            branch.record(StaleStart(note=warning))
        branch.record(base)
    for warning in warnings:
        branch.notify(Note(warning))
    if context.faults:
        branch.notify(Note("\n".join(describe_faults(context.faults))))
    return base


def session_tools(
    branch: Branch,
    base: SessionBase,
    is_corrected: Callable[[], bool] = lambda: False,
    before_call: Callable[[], Awaitable[None]] | None = None,
) -> list[Tool]:
    """Return the tools for a run. They run today's code, but are described as at the start.

    No call starts while `is_corrected` says that the model has yet to read a correction.
    `before_call` is awaited before each one.
    """
    workspace = files.workspace_of(branch)

    def mask(text: str) -> str:
        return branch.secrets.mask(text)  # looked up each time, as a fetch can make a value plain

    def remember(lines: set[str]) -> None:
        branch.record(MaskedLinesShown(lines=tuple(sorted(lines))))

    tools, losses = {}, LossReporter(branch, workspace)
    for tool in coding_tools(workspace, mask, masked_lines(branch), remember):
        tool = instructions.with_nested_instructions(tool, branch, workspace)
        tool = with_attachments_copied(tool, branch)
        tool = unless_corrected(tool, branch, is_corrected)
        tool = _preceded_by(before_call, tool) if before_call else tool
        tool = with_problems_masked(tool, branch)
        tools[tool.name] = losses.wrap(tool)
    return [
        replace(tools[spec.name], description=spec.description, schema=spec.parameters)
        for spec in base.tools
    ]


def _preceded_by(step: Callable[[], Awaitable[None]], tool: Tool) -> Tool:
    async def execute(arguments: JsonObject) -> ToolStream:
        await step()
        async with aclosing(tool.execute(arguments)) as stream:
            async for item in stream:
                yield item

    return replace(tool, execute=execute)
