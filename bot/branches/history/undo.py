"""Takes a branch's conversation and files back together, and forward again."""

from collections.abc import Callable

from bot.branches.branch import Branch
from bot.branches.history.points import last_number, number_before, saved_point
from bot.branches.records import Answer, Checkpoint, Moved, Shelved
from bot.branches.sandbox import files
from bot.problem import Problem
from bot.sessions.entries import Leaf, MessageEntry, new_id
from bot.sessions.trail import Trail

Then = Callable[[], None]
"""Records what follows from the move, in one step with it."""


async def undo(
    branch: Branch, number: int | None = None, then: Then = lambda: None, *, at: int | None = None
) -> None:
    """Go to an answer: without a number, to the one before the latest.

    With `at`, that must still be the latest answer.
    """
    async with branch.changing():
        if at not in (None, branch.latest_number):
            raise Problem("This thread has moved on since. `!undo N` goes to any answer.")
        if number is None:
            number = number_before(branch, branch.latest_number)
        target = await saved_point(branch, number)
        if number == branch.latest_number:
            where = f"answer {number}" if number else "the start"
            raise Problem(f"This thread is at {where} already, so there is nothing to undo.")
        target, folder = _shelved_at(branch, number) or (target, new_id())
        await _move(branch, target, folder, then, undoing=True)


async def redo(branch: Branch, then: Then = lambda: None, *, of: str | None = None) -> None:
    """Reverse the last undo. With `of`, that must be the undo with this entry."""
    async with branch.changing():
        target = last_undo(branch)
        if of not in (None, target):
            raise Problem("That is no longer the last undo. `!undo N` goes to any answer.")
        folder = files.folder_of(branch, branch.log.tree.path_to(target))
        await _move(branch, target, folder, then, undoing=False)


async def _move(branch: Branch, target: str, folder: str, then: Then, *, undoing: bool) -> None:
    """Nothing is recorded or removed until the other files stand complete."""
    base = branch.base
    assert base
    present = await files.save_present(branch)
    old = files.workspace_of(branch).folders
    path, leaf = branch.log.tree.path_to(target), Leaf(parent_id=target)
    origin = Trail(path).latest(Checkpoint)
    if origin and origin.files:  # the start can wait: it may need a long setup
        await files.open_workspace(branch, base, folder, path).folders.fill()
    model, thinking = branch.model, branch.thinking
    with branch.log.together():
        if present.left_out:
            branch.record(Shelved(folder=old.root.name))
        if undoing:
            branch.record(Moved(leaf=leaf.id, folder=folder))
        branch.log.append(branch.name, leaf)
        branch.use_model(model)
        branch.use_thinking(thinking)
        then()
    await files.close(branch)
    await branch.commit()
    if not present.left_out and old.root.name != folder:
        await old.remove()


def _shelved_at(branch: Branch, number: int) -> tuple[str, str] | None:
    """Where a folder that is more complete than its checkpoint was left, at this answer."""
    last_left = {shelved.folder: key for key, shelved in branch.own(Shelved).items()}
    last_left.pop(files.folder_of(branch, branch.path), None)
    for folder, key in reversed(last_left.items()):
        path = branch.log.tree.path_to(key)
        if last_number(path) == number:
            assert branch.base
            if files.open_workspace(branch, branch.base, folder, path).folders.root.exists():
                return key, folder
    return None


def last_undo(branch: Branch) -> str:
    """Return the entry of the undo that a redo would reverse."""
    undos = {moved.leaf: key for key, moved in branch.own(Moved).items()}
    for entry in reversed(branch.path):
        if entry.id in undos:
            return undos[entry.id]
        if (isinstance(entry, MessageEntry) and entry.sources) or Answer.is_kind_of(entry):
            break
    raise Problem("There is nothing to redo: that works after `!undo`, until the next run.")
