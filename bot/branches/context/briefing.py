"""Gives the model a subfolder's instructions with the result of its first call there."""

from contextlib import aclosing, suppress
from dataclasses import replace

from bot.agent.messages import JsonObject
from bot.agent.tools import Output, Tool, ToolStream
from bot.branches.branch import Branch
from bot.branches.context import knowledge
from bot.branches.context.knowledge_records import Briefed
from bot.coding.knowledge.instructions import NAMES, Instructions, read_instructions
from bot.coding.knowledge.places import places
from bot.coding.knowledge.skills import FOLDERS
from bot.coding.knowledge.text import Fault
from bot.coding.knowledge.wording import for_folder, reminder
from bot.problem import Problem
from bot.sessions.entries import Compaction
from bot.workspace.workspace import Workspace

_MAX_CHARACTERS = 30_000
"""Of one folder's instructions. A result that has been given as many takes no further folder."""
_MAX_REPEATED = 4000
_NOT_THE_PROJECTS = (".git", ".claude", "node_modules", "site-packages", *FOLDERS)


def with_briefing(tool: Tool, branch: Branch, workspace: Workspace) -> Tool:
    async def execute(arguments: JsonObject) -> ToolStream:
        digests: dict[str, str] = {}
        async with aclosing(tool.execute(arguments)) as stream:
            async for item in stream:
                # Starting a sandbox just for this could repeat a failed clone.
                if isinstance(item, Output) and workspace.running and (paths := places(arguments)):
                    with suppress(Problem):  # the result stands, and the next call tries again
                        item, digests = await _brief(branch, workspace, paths, item)
                yield item
        if digests:  # not sooner: a stop may have kept the result from the model
            _record(branch, _given(branch) | digests)

    return replace(tool, execute=execute)


async def outdated(branch: Branch, workspace: Workspace) -> tuple[list[str], list[Fault]]:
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
    briefed = parent.path.latest(Briefed)
    return [folder for folder in _given(fork) if briefed and folder not in briefed.digests]


async def _brief(
    branch: Branch, workspace: Workspace, paths: list[str], result: Output
) -> tuple[Output, dict[str, str]]:
    folders = await workspace.holders(paths, NAMES)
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
            branch.audience.tell(str(fault))
        digests[folder] = instructions.digest if instructions else ""
        general = knowledge.known(branch).project
        if instructions and not (general and general.digest == instructions.digest):
            # Repeating a long one could fill the window again, and so on at every turn.
            long = folder in _earlier(branch) and len(instructions.text) > _MAX_REPEATED
            passages.append((reminder if long else for_folder)(folder, instructions))
    return replace(result, content="\n\n".join([result.content, *passages])), digests


async def _read(
    branch: Branch, workspace: Workspace, folder: str
) -> tuple[Instructions | None, list[Fault]]:
    mask = branch.secrets.mask
    return await read_instructions(workspace.look, folder, mask, _MAX_CHARACTERS)


def _given(branch: Branch) -> dict[str, str]:
    briefed = branch.path.latest(Briefed)
    return briefed.digests if briefed and briefed.compaction == _compaction(branch) else {}


def _earlier(branch: Branch) -> tuple[str, ...]:
    briefed = branch.path.latest(Briefed)
    if briefed and briefed.compaction != _compaction(branch):
        return tuple(sorted({*briefed.earlier, *briefed.digests}))
    return briefed.earlier if briefed else ()


def _record(branch: Branch, digests: dict[str, str]) -> None:
    earlier = _earlier(branch)
    branch.record(Briefed(compaction=_compaction(branch), digests=digests, earlier=earlier))


def _compaction(branch: Branch) -> str | None:
    entry = branch.path.last(Compaction)
    return entry.id if entry else None
