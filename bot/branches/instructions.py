"""Keeps a branch's model up to date with the project's instructions and skills.

The system prompt has them as they were at the session's start. A reload sends what has changed, and
a subfolder's own instructions come with the result of the first tool call there.
"""

import posixpath
from collections.abc import Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial

from bot.agent.messages import JsonObject, UserMessage
from bot.agent.tools import Output, Tool, ToolStream
from bot.branches import files
from bot.branches.branch import Branch, Branches
from bot.branches.records import (
    NestedInstructionsGiven,
    ProjectContextLoaded,
    ProjectContextReloaded,
)
from bot.branches.secrets import search_commit
from bot.coding.instructions import (
    INSTRUCTION_PATHS,
    Instructions,
    SkippedFile,
    paths_in_call,
    read_instructions,
)
from bot.coding.project_context import (
    ContextChange,
    OperatorFiles,
    ProjectContext,
    changes,
    read_project_context,
)
from bot.coding.prompt import context_update, folder_instructions, folder_reminder
from bot.coding.skills import SKILL_FOLDERS, Skill, parse_skill
from bot.git_urls import public_url
from bot.notices import Note
from bot.problem import Problem
from bot.secrets import Secrets
from bot.sessions.entries import Compaction, MessageEntry
from bot.workspace.api import SKILLS, WORKSPACE, Workspace, Workspaces

_MAX_CHARACTERS = 30_000
"""The most of one folder's instructions. A result that has as many takes no further folder."""
_MAX_REPEATED = 4000
_NOT_THE_PROJECTS = (".git", ".claude", "node_modules", "site-packages", *SKILL_FOLDERS)
_LONGEST_ECHOED_NAME = 70


async def context_at_commit(
    workspaces: Workspaces, operator: OperatorFiles, secrets: Secrets, url: str, commit: str
) -> ProjectContext:
    """Read the instructions and skills of a fetched commit, and the operator's."""
    look = partial(workspaces.look_in_commit, url, commit)
    committed = await search_commit(workspaces, secrets, url, commit)
    return await read_project_context(look, operator, committed.remove_from(secrets).mask)


def starting_context(branch: Branch) -> ProjectContext:
    """Return the instructions and skills that the system prompt has."""
    record = branch.path.latest(ProjectContextLoaded)
    return record.knowledge if record else ProjectContext()


def current_context(branch: Branch) -> ProjectContext:
    """Return the instructions and skills as the model last learned them."""
    record = branch.path.latest(ProjectContextReloaded)
    return record.knowledge if record else starting_context(branch)


def context_updates(branch: Branch) -> str:
    """Return all that reloads have changed, which must outlive a compaction. It may be empty."""
    record = branch.path.latest(ProjectContextReloaded)
    return context_update(starting_context(branch), record.knowledge) if record else ""


def update_context(
    branch: Branch, context: ProjectContext, outdated_folders: Sequence[str] = ()
) -> None:
    """Tell the model what has changed, and record the new state. Call this between runs.

    The message is added at once, since one that waited for the next prompt would outlast an undo.
    """
    before = current_context(branch)
    if text := context_update(before, context, outdated_folders):
        message = UserMessage(content=f"[forkbot: {text}]")
        branch.log.append(branch.name, MessageEntry(message=message))
    if context != before:
        branch.record(ProjectContextReloaded(knowledge=context))


def without_bodies(context: ProjectContext, at_hand: Iterable[Skill]) -> ProjectContext:
    """Drop the bodies of the skills that can be read again without a sandbox, for the log."""
    same = {(skill.path, skill.digest) for skill in at_hand}
    skills = tuple(
        skill.model_copy(update={"body": None}) if (skill.path, skill.digest) in same else skill
        for skill in context.skills
    )
    return context.model_copy(update={"skills": skills})


def with_nested_instructions(tool: Tool, branch: Branch, workspace: Workspace) -> Tool:
    """Wrap a tool so that its first result in a subfolder carries that folder's instructions."""

    async def execute(arguments: JsonObject) -> ToolStream:
        digests: dict[str, str] = {}
        async with aclosing(tool.execute(arguments)) as stream:
            async for item in stream:
                # Starting a sandbox just for this could repeat a failed clone.
                if (
                    isinstance(item, Output)
                    and workspace.running
                    and (paths := paths_in_call(arguments))
                ):
                    with suppress(Problem):  # the result stands, and the next call tries again
                        item, digests = await _with_instructions(branch, workspace, paths, item)
                yield item
        if digests:  # not sooner: a stop may have kept the result from the model
            _record(branch, _given(branch) | digests)

    return replace(tool, execute=execute)


async def outdated_folder_instructions(
    branch: Branch, workspace: Workspace
) -> tuple[list[str], list[SkippedFile]]:
    """Return the folders whose instructions have changed since the model was given them."""
    folders, faults = [], []
    for folder, digest in _given(branch).items():
        instructions, skipped = await _read(branch, workspace, folder)
        faults += skipped
        if digest != (instructions.digest if instructions else ""):
            folders.append(folder)
    return folders, faults


def forget_folders(branch: Branch, folders: list[str]) -> None:
    """Have the next tool call in each of these folders bring its instructions again."""
    if folders:
        _record(branch, {f: digest for f, digest in _given(branch).items() if f not in folders})


def forgotten_by(parent: Branch, fork: Branch) -> list[str]:
    """Return the folders that a reload has found outdated since the answer that was forked."""
    record = parent.path.latest(NestedInstructionsGiven)
    return [folder for folder in _given(fork) if record and folder not in record.digests]


async def _with_instructions(
    branch: Branch, workspace: Workspace, paths: list[str], result: Output
) -> tuple[Output, dict[str, str]]:
    """Return the result with any new folders' instructions, and the digests of those."""
    folders = await workspace.folders_holding(paths, INSTRUCTION_PATHS)
    given, mask = _given(branch), branch.secrets.mask
    passages: list[str] = []
    digests = {}
    for folder in folders:
        foreign = any(f"/{name}/" in f"/{folder}/" for name in _NOT_THE_PROJECTS)
        if folder in given or foreign or not folder.isprintable() or mask(folder) != folder:
            continue
        if sum(map(len, passages)) >= _MAX_CHARACTERS:
            break
        instructions, faults = await _read(branch, workspace, folder)
        for fault in faults:
            branch.notify(Note(str(fault)))
        digests[folder] = instructions.digest if instructions else ""
        general = current_context(branch).project
        if instructions and not (general and general.digest == instructions.digest):
            # Repeating a long one could fill the window again, and so on at every turn.
            long = folder in _earlier(branch) and len(instructions.text) > _MAX_REPEATED
            passages.append(
                (folder_reminder if long else folder_instructions)(folder, instructions)
            )
    return replace(result, content="\n\n".join([result.content, *passages])), digests


async def _read(
    branch: Branch, workspace: Workspace, folder: str
) -> tuple[Instructions | None, list[SkippedFile]]:
    mask = branch.secrets.mask
    return await read_instructions(workspace.look, folder, mask, _MAX_CHARACTERS)


def _given(branch: Branch) -> dict[str, str]:
    """Return the digest of each folder's instructions given since the last compaction."""
    record = branch.path.latest(NestedInstructionsGiven)
    return record.digests if record and record.compaction == _compaction(branch) else {}


def _earlier(branch: Branch) -> tuple[str, ...]:
    """Return the folders whose instructions were given before the last compaction."""
    record = branch.path.latest(NestedInstructionsGiven)
    if record and record.compaction != _compaction(branch):
        return tuple(sorted({*record.earlier, *record.digests}))
    return record.earlier if record else ()


def _record(branch: Branch, digests: dict[str, str]) -> None:
    earlier = _earlier(branch)
    branch.record(
        NestedInstructionsGiven(compaction=_compaction(branch), digests=digests, earlier=earlier)
    )


def _compaction(branch: Branch) -> str | None:
    entry = branch.path.last(Compaction)
    return entry.id if entry else None


@dataclass(frozen=True)
class Reload:
    """What a reload found."""

    changes: Sequence[ContextChange]
    folders: Sequence[str]
    """The folders whose own instructions have changed since the model was given them."""
    faults: Sequence[SkippedFile]


async def reload(branch: Branch) -> Reload:
    """Read the instructions and skills again, from the present files. It waits for any run."""
    services = branch.services
    async with branch.locked_for_change():
        if branch.base is None:
            raise Problem(
                "There is nothing to reload yet: this thread's first run reads the instructions "
                "and skills as they are then."
            )
        with suppress(Problem):  # after a message, it would be too late
            await files.save_answer(branch)
        workspace = files.workspace_of(branch)
        await workspace.close_if_skills_changed()
        now = await read_project_context(workspace.look, services.operator, branch.secrets.mask)
        folders, faults = await outdated_folder_instructions(branch, workspace)
        found = changes(current_context(branch), now)
        operators = [skill for skill in now.skills if skill.path.startswith(SKILLS)]
        at_hand = [*starting_context(branch).skills, *operators]
        update_context(branch, without_bodies(now, at_hand), folders)
        forget_folders(branch, folders)
        await branch.commit()
    return Reload(found, folders, [*now.faults, *faults])


async def context_for_new_session(branches: Branches, repo: str, ref: str | None) -> ProjectContext:
    """Return what a new session would start with. This needs no sandbox."""
    services = branches.services
    url = services.repos[repo].url
    # An old mirror will do for a list. The run that follows tells the thread of its age.
    start = (await services.workspaces.fetch_or_reuse(url, ref)).start
    return await context_at_commit(
        services.workspaces, services.operator, services.secrets, public_url(url), start.commit
    )


def find_skill(known: ProjectContext, name: str) -> Skill:
    """Find a skill by its own name or else its folder's, in any letter case."""
    wanted = name.strip("`\"'/,.:").lower()
    by_folder = {posixpath.basename(skill.folder).lower(): skill for skill in known.skills}
    skills = by_folder | {skill.name.lower(): skill for skill in known.skills}
    if wanted in skills:
        return skills[wanted]
    opening = f"There is no skill `{wanted.replace('`', '')[:_LONGEST_ECHOED_NAME]}` here."
    for fault in known.faults:
        if wanted in fault.path.lower().split("/")[2:]:
            raise Problem(f"{opening} {fault}")
    nearest = get_close_matches(wanted, skills, n=1)
    hint = f" Did you mean `{skills[nearest[0]].name}`?" if nearest else ""
    raise Problem(f"{opening}{hint} `!skill` lists them. In a thread, `!reload` finds new ones.")


async def with_body(branch: Branch, skill: Skill) -> Skill:
    """Return the skill with its body, which is read again if the log left it out."""
    services, base = branch.services, branch.base
    if skill.body is not None or base is None:
        return skill
    if skill.path.startswith(WORKSPACE):
        path = posixpath.relpath(skill.path, WORKSPACE)
        [found] = await services.workspaces.look_in_commit(base.url, base.commit, [path])
    else:
        operators, _ = await services.operator.skill_files()
        found = operators.get(skill.path)
    try:
        return parse_skill(skill.path, found, branch.secrets.mask)
    except Problem as problem:
        fault = SkippedFile(path=skill.path, reason=str(problem))
        raise Problem(f"{fault} `!reload` brings the list up to date.") from None
