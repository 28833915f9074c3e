"""Puts the commit under review in the agent's sandbox, and never touches a thread's own work."""

from contextlib import aclosing
from dataclasses import dataclass
from shlex import quote

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.push import starting_pull
from bot.branches.records import AnswerChanges
from bot.coding.output import format_command_output
from bot.problem import Problem
from bot.workspace.api import HOME, WORKSPACE

_SECONDS = 300
_STALE = "What is installed may be an earlier commit's."


@dataclass(frozen=True)
class Checkout:
    """Where the commit is."""

    folder: str
    description: str
    """The same in a sentence for the model."""


async def check_out(branch: Branch, number: int, commit: str) -> Checkout:
    """Check a pull request's fetched commit out. The caller holds the branch's `busy` lock.

    The thread's own clone moves there only if it was made for that pull request and has no work
    in it. Otherwise the commit gets a worktree. A second call changes nothing.
    """
    base = branch.base
    assert base
    in_place = Checkout(WORKSPACE, f"It is checked out in {WORKSPACE}.")
    if (
        base.commit == commit
        and not await files.workspace_of(branch).exists()
        and not branch.answers
    ):
        return in_place
    await files.save_answer(branch)
    if await _succeeds(branch, f'test "$(git rev-parse HEAD)" = {commit} && git diff --quiet HEAD'):
        return in_place
    changes, name = branch.path.latest(AnswerChanges), quote(base.git_branch)
    if starting_pull(branch) == number and not (changes and changes.total.files):
        # Without `--force`, git refuses to overwrite what was changed since the last answer.
        move = f'test "$(git branch --show-current)" = {name} && git checkout -B {name} {commit}'
        if await _succeeds(branch, move):
            return Checkout(WORKSPACE, f"I have moved {WORKSPACE} to it. {_STALE}")
    folder = f"{HOME}/review-{commit[:12]}"
    code, said = await _run(
        branch, f"test -e {folder}/.git || git worktree add --force --detach {folder} {commit}"
    )
    if code != 0:
        raise Problem(
            f"I could not check it out beside this thread's work, so use a new thread.\n{said}"
        )
    return Checkout(
        folder,
        f"It is checked out in {folder}, which has nothing installed. {WORKSPACE} holds this "
        "thread's own work, so leave that as it is.",
    )


async def _succeeds(branch: Branch, command: str) -> bool:
    return (await _run(branch, command))[0] == 0


async def _run(branch: Branch, command: str) -> tuple[int | None, str]:
    """Run a command in the branch's sandbox, and return its exit code and its output."""
    workspace = files.workspace_of(branch)
    await workspace.prepare()
    async with aclosing(workspace.run(f"cd {WORKSPACE} && {{ {command}; }}", _SECONDS)) as reports:
        *_, printed = [each async for each in reports]
    return printed.code, format_command_output(printed, branch.secrets.mask)
