"""From an answer's number to its place in the tree."""

from collections.abc import Iterable

from bot.branches.branch import Branch
from bot.branches.records import Answer, Base, Changed, Checkpoint
from bot.branches.sandbox import files
from bot.problem import Problem
from bot.sessions.entries import Entry
from bot.sessions.trail import Trail


def answer_entry(branch: Branch, number: int) -> str:
    """The entry of an answer, undone or not. The start's is the session's `Base`."""
    start = next(iter(branch.path.records(Base)), None)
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
    answer = Trail(path).latest(Answer)
    return answer.number if answer else 0


def number_before(branch: Branch, number: int) -> int:
    return last_number(branch.log.tree.path_to(answer_entry(branch, number))[:-1])


async def saved_point(branch: Branch, number: int) -> str:
    """The entry at which both the conversation and the files are as they were at an answer."""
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
    """None for the start."""
    await saved_point(branch, number)
    changed = changes_at(branch, answer_entry(branch, number))
    if number and not changed:
        raise Problem(f"The changes at answer {number} were not recorded. Pick another answer.")
    return changed.tree if changed else None


def changes_at(branch: Branch, answer: str) -> Changed | None:
    everything = reversed(branch.log.tree.everything.records(Changed).values())
    return next((changed for changed in everything if changed.answer == answer), None)
