"""Reads the instructions and skills again, from a branch's present files and the operator's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from bot.branches.branch import Branch
from bot.branches.context import briefing, knowledge
from bot.branches.sandbox import files
from bot.coding.knowledge.changes import Change, changes
from bot.coding.knowledge.reading import read_knowledge
from bot.coding.knowledge.text import Fault
from bot.problem import Problem
from bot.workspace.sandbox.protocol import SKILLS


@dataclass(frozen=True)
class Reload:
    changes: Sequence[Change]
    folders: Sequence[str]
    """Those whose own instructions have changed since the model was given them."""
    faults: Sequence[Fault]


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
        now = await read_knowledge(workspace.look, services.operator, branch.secrets.mask)
        folders, faults = await briefing.outdated(branch, workspace)
        found = changes(knowledge.known(branch), now)
        lent = [skill for skill in now.skills if skill.path.startswith(SKILLS)]
        at_hand = [*knowledge.at_start(branch).skills, *lent]
        knowledge.learn(branch, knowledge.without_bodies(now, at_hand), folders)
        briefing.forget(branch, folders)
        await branch.commit()
    return Reload(found, folders, [*now.faults, *faults])
