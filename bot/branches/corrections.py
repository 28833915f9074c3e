"""Keeps work from acting on the old wording of a message that has been edited or deleted."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from bot.agent.messages import JsonObject
from bot.agent.tools import Tool, ToolStream
from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.records import AcceptedMessage
from bot.problem import Problem

_NOT_RUN = "Not run, because a message was edited or deleted after you planned this. Read on."


async def wait_for_edits(branch: Branch) -> None:
    """Wait until no edit of a chat message that the branch has accepted is in progress."""
    if edits := branch.services.edits:
        await edits.wait_for(
            {said.copy_of or said.origin for said in branch.own(AcceptedMessage).values()}
        )


def has_correction(said: dict[str, AcceptedMessage]) -> bool:
    """Return whether any of the messages edits or deletes one that the model already has."""
    return any(each.corrects is not None for each in said.values())


def unless_corrected(tool: Tool, branch: Branch, is_corrected: Callable[[], bool]) -> Tool:
    """Wrap a tool so that no call starts while the model has yet to read a correction."""

    async def execute(arguments: JsonObject) -> ToolStream:
        # This comes first, because a correction may arrive during a long clone or `setup`.
        await files.workspace_of(branch).prepare()
        await wait_for_edits(branch)
        if is_corrected():
            raise Problem(_NOT_RUN)
        async with aclosing(tool.execute(arguments)) as stream:
            async for item in stream:
                yield item

    return replace(tool, execute=execute)
