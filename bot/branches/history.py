"""Moves through a session's tree: finds an answer by its number, forks it, undoes and redoes.

The conversation and the files always move together.
"""

from collections.abc import Callable, Iterable

from bot.branches import files, instructions
from bot.branches.branch import Branch, has_reply
from bot.branches.records import (
    Answer,
    AnswerChanges,
    Checkpoint,
    FolderKept,
    FolderSwitched,
    Forked,
    SessionBase,
)
from bot.problem import Problem
from bot.sessions.entries import Entry, Leaf, MessageEntry, new_id
from bot.sessions.tree import EntryList

Then = Callable[[], None]
"""Records what follows from an undo or a redo, in one step with it."""


def answer_entry(branch: Branch, number: int) -> str:
    """Return the entry of an answer, undone or not. Answer 0 is the session's `SessionBase`."""
    start = next(iter(branch.path.records(SessionBase)), None)
    if start is None:
        raise Problem("There is no answer here yet. Wait for the first one.")
    entries = {0: start} | {answer.number: key for key, answer in branch.all_answers.items()}
    if number not in entries:
        hint = f"Pick one from 0 (the start) to {max(entries)}."
        if number < max(entries):
            hint = "This fork's past does not lead through it."
        raise Problem(f"There is no answer {number} here. {hint}")
    return entries[number]


def last_number(path: Iterable[Entry]) -> int:
    """Return the number of the last answer on a path, or 0 if it has none."""
    answer = EntryList(path).latest(Answer)
    return answer.number if answer else 0


def number_before(branch: Branch, number: int) -> int:
    """Return the number of the answer that this one followed."""
    return last_number(branch.log.tree.path_to(answer_entry(branch, number))[:-1])


async def saved_point(branch: Branch, number: int) -> str:
    """Return the entry at which the conversation and the files are as they were at an answer."""
    answer = answer_entry(branch, number)
    if number == 0:
        return answer
    if number == branch.latest_number:
        await files.save_answer(branch)
    for key, checkpoint in branch.log.tree.everything.records(Checkpoint).items():
        if checkpoint.answer == answer:
            return key
    raise Problem(f"The files at answer {number} were not saved. Pick another answer.")


async def source_tree(branch: Branch, number: int) -> str | None:
    """Return the snapshot of the source files at an answer, or None for the start."""
    await saved_point(branch, number)
    changed = changes_at(branch, answer_entry(branch, number))
    if number and not changed:
        raise Problem(f"The changes at answer {number} were not recorded. Pick another answer.")
    return changed.tree if changed else None


def changes_at(branch: Branch, answer: str) -> AnswerChanges | None:
    """Return what the answer with this entry changed, if that was recorded."""
    everything = reversed(branch.log.tree.everything.records(AnswerChanges).values())
    return next((changed for changed in everything if changed.answer == answer), None)


async def fork(parent: Branch, number: int) -> Branch:
    """Create a branch with the conversation and the files as they were at an answer.

    The parent is left as it is, even in mid-run. The files are restored for its first tool call.
    """
    return fork_at(parent, number, await saved_point(parent, number))


def fork_at(parent: Branch, number: int, point: str) -> Branch:
    """Create the fork of an answer whose `saved_point` is known."""
    leaf = Leaf(parent_id=point)
    child = parent.in_same_session(parent.log.append(new_id(), leaf).branch)
    child.record(Forked(parent=parent.name, number=number))
    # An earlier answer keeps the model that wrote it. One named before any reply may be mistyped.
    if number == parent.latest_number or not has_reply(child.path):
        child.use_model(parent.model)
        child.use_thinking(parent.thinking)
    if number == parent.latest_number:
        outdated = instructions.forgotten_by(parent, child)
        instructions.update_context(child, instructions.current_context(parent), outdated)
        instructions.forget_folders(child, outdated)
    return child


async def undo(
    branch: Branch, number: int | None = None, then: Then = lambda: None, *, at: int | None = None
) -> None:
    """Go to an answer: without a number, to the one before the latest.

    With `at`, that must still be the latest answer.
    """
    async with branch.locked_for_change():
        if at not in (None, branch.latest_number):
            raise Problem("This thread has moved on since. `!undo N` goes to any answer.")
        if number is None:
            number = number_before(branch, branch.latest_number)
        target = await saved_point(branch, number)
        if number == branch.latest_number:
            where = f"answer {number}" if number else "the start"
            raise Problem(f"This thread is at {where} already, so there is nothing to undo.")
        target, folder = await _shelved_at(branch, number) or (target, new_id())
        await _move(branch, target, folder, then, undoing=True)


async def redo(branch: Branch, then: Then = lambda: None, *, of: str | None = None) -> None:
    """Reverse the last undo. With `of`, that must be the undo with this entry."""
    async with branch.locked_for_change():
        target = last_undo(branch)
        if of not in (None, target):
            raise Problem("That is no longer the last undo. `!undo N` goes to any answer.")
        folder = files.folder_of(branch, branch.log.tree.path_to(target))
        await _move(branch, target, folder, then, undoing=False)


async def _move(branch: Branch, target: str, folder: str, then: Then, *, undoing: bool) -> None:
    """Move the branch to an entry. Nothing is recorded until its files are restored.

    The present files are saved first, so they come back if this is cut off.
    """
    base = branch.base
    assert base
    await files.save_present(branch, thorough=False)
    await files.close(branch)  # so that the next handle would fill its folder from that
    old = files.workspace_of(branch)
    path, leaf = branch.log.tree.path_to(target), Leaf(parent_id=target)
    await files.open_workspace(branch, base, folder, path).take_over(old.spec.folder)
    present = await files.save_present(branch)  # this finds no files if they were taken over
    model, thinking = branch.model, branch.thinking
    with branch.log.together():
        if present.left_out:
            branch.record(FolderKept(folder=old.spec.folder))
        if undoing:
            branch.record(FolderSwitched(leaf=leaf.id, folder=folder))
        branch.log.append(branch.name, leaf)
        branch.use_model(model)
        branch.use_thinking(thinking)
        then()
    await files.close(branch)
    await branch.commit()
    if not present.left_out and old.spec.folder != folder:
        await old.remove()


async def _shelved_at(branch: Branch, number: int) -> tuple[str, str] | None:
    """Return the entry and name of a folder left at this answer with more than its checkpoint."""
    last_left = {shelved.folder: key for key, shelved in branch.own(FolderKept).items()}
    last_left.pop(files.folder_of(branch, branch.path), None)
    for folder, key in reversed(last_left.items()):
        path = branch.log.tree.path_to(key)
        if last_number(path) == number:
            assert branch.base
            if await files.open_workspace(branch, branch.base, folder, path).exists():
                return key, folder
    return None


def last_undo(branch: Branch) -> str:
    """Return the entry of the undo that a redo would reverse."""
    undos = {moved.leaf: key for key, moved in branch.own(FolderSwitched).items()}
    for entry in reversed(branch.path):
        if entry.id in undos:
            return undos[entry.id]
        if (isinstance(entry, MessageEntry) and entry.sources) or Answer.is_kind_of(entry):
            break
    raise Problem("There is nothing to redo: that works after `!undo`, until the next run.")
