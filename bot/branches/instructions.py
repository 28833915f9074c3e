"""What a branch's model has been told of the project, and how it is told of a change.

Gives the model a subfolder's instructions with the result of its first call there.

Reads the instructions and skills again, from a branch's present files and the operator's.

The skills that people can run by name. It needs no sandbox, so it never waits for a tool.
"""

import posixpath
from collections.abc import Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches

from bot.agent.messages import JsonObject, UserMessage
from bot.agent.tools import Output, Tool, ToolStream
from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.records import (
    NestedInstructionsGiven,
    ProjectContextLoaded,
    ProjectContextReloaded,
)
from bot.branches.secrets import commit_secrets
from bot.branches.services import Services
from bot.coding.instructions import (
    INSTRUCTION_PATHS,
    Instructions,
    SkippedFile,
    paths_in_call,
    read_instructions,
)
from bot.coding.project_context import ContextChange, ProjectContext, changes, read_project_context
from bot.coding.prompt import context_update, folder_instructions, folder_reminder
from bot.coding.skills import SKILL_FOLDERS, Skill, parse_skill
from bot.notices import Note
from bot.problem import Problem
from bot.sessions.entries import Compaction, MessageEntry
from bot.workspace.git.remote import public_url
from bot.workspace.sandbox.backend import SKILLS, WORKSPACE
from bot.workspace.workspace import Workspace


async def at_commit(services: Services, url: str, commit: str) -> ProjectContext:
    shelf = services.workspaces.shelf(url, commit)
    secrets = await commit_secrets(services, url, commit)
    return await read_project_context(shelf, services.operator, secrets.mask)


def at_start(branch: Branch) -> ProjectContext:
    record = branch.path.latest(ProjectContextLoaded)
    return record.knowledge if record else ProjectContext()


def known(branch: Branch) -> ProjectContext:
    record = branch.path.latest(ProjectContextReloaded)
    return record.knowledge if record else at_start(branch)


def standing(branch: Branch) -> str:
    """What messages have told the model that must outlive a compaction. Empty if nothing."""
    record = branch.path.latest(ProjectContextReloaded)
    return context_update(at_start(branch), record.knowledge) if record else ""


def learn(branch: Branch, knowledge: ProjectContext, outdated_folders: Sequence[str] = ()) -> None:
    """Between runs. A message that waited for the next prompt would outlast an undo."""
    before = known(branch)
    if text := context_update(before, knowledge, outdated_folders):
        message = UserMessage(content=f"[forkbot: {text}]")
        branch.log.append(branch.name, MessageEntry(message=message))
    if knowledge != before:
        branch.record(ProjectContextReloaded(knowledge=knowledge))


def without_bodies(knowledge: ProjectContext, at_hand: Iterable[Skill]) -> ProjectContext:
    """For the log, which need not repeat the skills that can be read again without a sandbox."""
    same = {(skill.path, skill.digest) for skill in at_hand}
    skills = tuple(
        skill.model_copy(update={"body": None}) if (skill.path, skill.digest) in same else skill
        for skill in knowledge.skills
    )
    return knowledge.model_copy(update={"skills": skills})


_MAX_CHARACTERS = 30_000
"""Of one folder's instructions. A result that has been given as many takes no further folder."""
_MAX_REPEATED = 4000
_NOT_THE_PROJECTS = (".git", ".claude", "node_modules", "site-packages", *SKILL_FOLDERS)


def with_nested_instructions(tool: Tool, branch: Branch, workspace: Workspace) -> Tool:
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
                        item, digests = await _brief(branch, workspace, paths, item)
                yield item
        if digests:  # not sooner: a stop may have kept the result from the model
            _record(branch, _given(branch) | digests)

    return replace(tool, execute=execute)


async def outdated(branch: Branch, workspace: Workspace) -> tuple[list[str], list[SkippedFile]]:
    """The folders whose instructions are no longer those that the model was given."""
    folders, faults = [], []
    for folder, digest in _given(branch).items():
        instructions, skipped = await _read(branch, workspace, folder)
        faults += skipped
        if digest != (instructions.digest if instructions else ""):
            folders.append(folder)
    return folders, faults


def forget(branch: Branch, folders: list[str]) -> None:
    if folders:
        _record(branch, {f: digest for f, digest in _given(branch).items() if f not in folders})


def forgotten_by(parent: Branch, fork: Branch) -> list[str]:
    """What a reload has found outdated since the answer that the fork starts from."""
    briefed = parent.path.latest(NestedInstructionsGiven)
    return [folder for folder in _given(fork) if briefed and folder not in briefed.digests]


async def _brief(
    branch: Branch, workspace: Workspace, paths: list[str], result: Output
) -> tuple[Output, dict[str, str]]:
    folders = await workspace.holders(paths, INSTRUCTION_PATHS)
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
        general = known(branch).project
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
    briefed = branch.path.latest(NestedInstructionsGiven)
    return briefed.digests if briefed and briefed.compaction == _compaction(branch) else {}


def _earlier(branch: Branch) -> tuple[str, ...]:
    briefed = branch.path.latest(NestedInstructionsGiven)
    if briefed and briefed.compaction != _compaction(branch):
        return tuple(sorted({*briefed.earlier, *briefed.digests}))
    return briefed.earlier if briefed else ()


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
    changes: Sequence[ContextChange]
    folders: Sequence[str]
    """Those whose own instructions have changed since the model was given them."""
    faults: Sequence[SkippedFile]


async def reload(branch: Branch) -> Reload:
    """Waits for a run in progress to end."""
    services = branch.services
    async with branch.changing():
        if branch.base is None:
            raise Problem(
                "There is nothing to reload yet: this thread's first run reads the instructions "
                "and skills as they are then."
            )
        with suppress(Problem):  # after a message, it would be too late
            await files.save_answer(branch)
        workspace = files.workspace_of(branch)
        await workspace.renew_loans()
        now = await read_project_context(workspace.look, services.operator, branch.secrets.mask)
        folders, faults = await outdated(branch, workspace)
        found = changes(known(branch), now)
        lent = [skill for skill in now.skills if skill.path.startswith(SKILLS)]
        at_hand = [*at_start(branch).skills, *lent]
        learn(branch, without_bodies(now, at_hand), folders)
        forget(branch, folders)
        await branch.commit()
    return Reload(found, folders, [*now.faults, *faults])


_ECHO = 70  # characters


async def before_a_run(services: Services, repo: str, ref: str | None) -> ProjectContext:
    """What a session would start with."""
    url = services.repos[repo].url
    # An old mirror will do for a list. The run that follows tells the thread of its age.
    start = await services.workspaces.fetch(url, ref, tell=lambda note: None)
    return await at_commit(services, public_url(url), start.commit)


def named(known: ProjectContext, name: str) -> Skill:
    """By its own name or else its folder's, in any letter case."""
    wanted = name.strip("`\"'/,.:").lower()
    by_folder = {posixpath.basename(skill.folder).lower(): skill for skill in known.skills}
    skills = by_folder | {skill.name.lower(): skill for skill in known.skills}
    if wanted in skills:
        return skills[wanted]
    opening = f"There is no skill `{wanted.replace('`', '')[:_ECHO]}` here."
    for fault in known.faults:
        if wanted in fault.path.lower().split("/")[2:]:
            raise Problem(f"{opening} {fault}")
    nearest = get_close_matches(wanted, skills, n=1)
    hint = f" Did you mean `{skills[nearest[0]].name}`?" if nearest else ""
    raise Problem(f"{opening}{hint} `!skill` lists them. In a thread, `!reload` finds new ones.")


async def with_body(branch: Branch, skill: Skill) -> Skill:
    """Fetches what the log leaves out."""
    services, base = branch.services, branch.base
    if skill.body is not None or base is None:
        return skill
    if skill.path.startswith(WORKSPACE):
        shelf = services.workspaces.shelf(base.url, base.commit)
        [found] = await shelf([posixpath.relpath(skill.path, WORKSPACE)])
    else:
        lent, _ = await services.operator.skill_files()
        found = lent.get(skill.path)
    try:
        return parse_skill(skill.path, found, branch.secrets.mask)
    except Problem as problem:
        fault = SkippedFile(path=skill.path, reason=str(problem))
        raise Problem(f"{fault} `!reload` brings the list up to date.") from None
