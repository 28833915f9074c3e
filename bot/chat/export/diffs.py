"""What answers changed. It reads the snapshots, and needs neither a workspace nor a checkpoint."""

from bot.branches.branch import Branch
from bot.branches.history.points import changes_at
from bot.branches.sandbox import files
from bot.problem import Problem
from bot.workspace.checkpoints.changes import Changes, Diff, Size


async def diff_between(branch: Branch, old: str | None, new: str | None) -> Diff:
    """Each is the entry of an answer, or None for the start."""
    assert branch.base, "only a branch that has run has answers"
    trees = _snapshot_at(branch, old), _snapshot_at(branch, new)
    if trees[0] == trees[1]:  # as after most questions, so this spares many sandboxes
        return Diff(size=Size(), files=(), patch=b"")
    folders = files.open_workspace(branch, branch.base, branch.name, ()).folders
    return await Changes(folders).diff(*trees, branch.secrets.values)


def _snapshot_at(branch: Branch, answer: str | None) -> str | None:
    if answer is None:
        return None
    if changed := changes_at(branch, answer):
        return changed.tree
    number = branch.all_answers[answer].number
    raise Problem(f"The changes at answer {number} have not been recorded.")
