"""Keeps work from acting on the old wording of a message that has been edited or deleted."""

from collections.abc import Callable, Container, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace

import anyio

from bot.agent.messages import JsonObject
from bot.agent.tools import Tool, ToolStream
from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.records import Accepted
from bot.branches.services import Services
from bot.problem import Problem

_NOT_RUN = "Not run, because a message was edited or deleted after you planned this. Read on."


@contextmanager
def edit_in_progress(services: Services, origin: str) -> Iterator[None]:
    """Hold back the work for a chat message while its edit or deletion is being stored."""
    stored = anyio.Event()
    services.edits_in_progress[stored] = origin
    try:
        yield
    finally:
        del services.edits_in_progress[stored]
        stored.set()


async def wait_for_edits(services: Services, origins: Container[str | None]) -> None:
    """Wait until no edit of these chat messages is in progress."""
    edits = services.edits_in_progress
    while waiting := [stored for stored, origin in edits.items() if origin in origins]:
        await waiting[0].wait()


def origins_of(branch: Branch) -> set[str | None]:
    """Return the chat messages that a branch has accepted."""
    return {said.copy_of or said.origin for said in branch.own(Accepted).values()}


def has_correction(said: dict[str, Accepted]) -> bool:
    return any(each.corrects is not None for each in said.values())


def unless_corrected(tool: Tool, branch: Branch, is_corrected: Callable[[], bool]) -> Tool:
    """Wrap a tool so that no call starts while the model has yet to read a correction."""

    async def execute(arguments: JsonObject) -> ToolStream:
        try:  # first, because a correction may arrive during a long clone or `setup`
            await files.workspace_of(branch).prepare()
        except Problem as problem:
            raise Problem(branch.secrets.mask(str(problem))) from None
        await wait_for_edits(branch.services, origins_of(branch))
        if is_corrected():
            raise Problem(_NOT_RUN)
        async with aclosing(tool.execute(arguments)) as stream:
            async for item in stream:
                yield item

    return replace(tool, execute=execute)
