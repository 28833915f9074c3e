"""Brings a fork's changes into its parent, merged with the parent's own or in their place."""

from collections.abc import Callable, Reversible, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import takewhile

from bot.agent.messages import AssistantMessage, UserMessage
from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.history import answer_entry, last_number, source_tree
from bot.branches.records import Answer, AnswerChanges, RunStarted
from bot.branches.user_message import quoted
from bot.phrases import paths_named
from bot.problem import Problem
from bot.sessions.entries import BranchSummary, Entry, MessageEntry, Record
from bot.workspace.api import Merged, Workspace

_LONGEST_PASSAGE = 2000  # characters of one prompt or answer in the summary
_MOST_PASSAGES = 12
_PATHS_NAMED = 30


class Replaced(Record):
    """The adoption that follows took the fork's files, and dropped the branch's own changes."""

    kind = "replaced"


@dataclass(frozen=True)
class Adoption:
    """The entry of the parent's new answer, and the paths that the merge could not settle."""

    answer: str
    conflicts: Sequence[str]
    copies: Sequence[str]


@dataclass(frozen=True)
class _Sides:
    """How a fork and its parent differ. `base` and `theirs` are the snapshots to merge."""

    new_entries: list[Entry]
    """The fork's entries that the parent lacks."""
    base: str | None
    theirs: str | None
    rival_paths: list[str]


def parent_of(fork: Branch) -> Branch:
    """Return the branch that a fork came from, or raise a `Problem` if it is no fork."""
    if fork.forked is None:
        raise Problem("This thread is no fork, so it has no parent. Use `!adopt` inside a fork.")
    return fork.in_same_session(fork.forked.parent)


def since_replacement(path: Reversible[Entry]) -> list[Entry]:
    """Return the entries whose work no adoption has dropped from the files, newest first."""
    return [*takewhile(lambda entry: not Replaced.is_kind_of(entry), reversed(path))]


async def rival_paths(fork: Branch, number: int) -> list[str]:
    """Return what the parent has changed since the fork, if the fork has other changes."""
    parent = parent_of(fork)
    async with parent.locked_for_change():
        return (await _compare(parent, fork, number)).rival_paths


async def adopt(
    fork: Branch,
    number: int,
    then: Callable[[Adoption], None] = lambda adoption: None,
    *,
    replace: bool = False,
    onto: int | None = None,
) -> None:
    """Make an answer of the fork an answer of the parent. The fork is left as it is.

    `then` records what follows from that, in one step with it. With `replace`, the parent's own
    changes are dropped. With `onto`, the parent must still be at that answer.
    """
    parent, mask = parent_of(fork), fork.secrets.mask
    async with parent.locked_for_change():
        if onto not in (None, parent.latest_number):
            raise Problem("The thread to adopt into has moved on since. Ask to adopt again.")
        sides = await _compare(parent, fork, number)

        await files.workspace_of(parent).fill()
        present = await files.save_present(parent)
        workspace = files.workspace_of(parent)
        async with nullcontext() if present.left_out else workspace.in_flux():
            if replace:
                merged = await _replace(workspace, sides)
            else:
                merged = await workspace.merge(sides.base, sides.theirs, label="fork")
            summary = mask(_summary(sides, merged, replace=replace))
            with parent.log.together():
                if replace:
                    parent.record(Replaced())
                answer = _record(parent, summary, answer_entry(fork, number))
                conflicts, copies = map(mask, merged.conflicts), map(mask, merged.copies)
                then(Adoption(answer, [*conflicts], [*copies]))
        await parent.commit()
        with suppress(Problem):  # the next run, fork or undo tries again
            await files.save_answer(parent)


async def _compare(parent: Branch, fork: Branch, number: int) -> _Sides:
    theirs = await source_tree(fork, number)
    new_entries, known = _divergence(parent, fork, answer_entry(fork, number))
    if not any(map(Answer.is_kind_of, new_entries)):
        raise Problem("That fork has no new answer, so there is nothing to adopt.")
    base = await source_tree(fork, known)
    await files.save_answer(parent)
    latest = parent.path.latest(AnswerChanges)
    ours = latest.tree if latest else None

    async def changed(old: str | None, new: str | None) -> list[str]:
        if old == new:
            return []
        diff = await files.workspace_of(parent).diff(old, new)
        return [*(file.path for file in diff.files), *diff.left_out]

    paths = await changed(base, ours)
    are_rivals = paths and await changed(base, theirs) and await changed(ours, theirs)
    return _Sides(
        new_entries, base, theirs, [*map(parent.secrets.mask, paths)] if are_rivals else []
    )


async def _replace(workspace: Workspace, sides: _Sides) -> Merged:
    merged = await workspace.replace(sides.theirs, label="fork")
    if any(path.rpartition("/")[2] == ".gitignore" for path in sides.rival_paths):
        # What only the dropped rules ignored would now count as new work, and be pushed.
        with suppress(Problem):  # the files have changed by now, which must be recorded
            merged = await workspace.replace(sides.theirs, label="fork")
    return merged


def _record(parent: Branch, summary: str, source: str) -> str:
    run = parent.record(RunStarted())
    parent.log.append(parent.name, BranchSummary(summary=summary, from_id=source))
    return parent.record(Answer(number=parent.next_number, run=run, outcome="finished"))


def _divergence(parent: Branch, fork: Branch, source: str) -> tuple[list[Entry], int]:
    """Return the entries up to `source` that the parent lacks, and the answer to merge from.

    That is the fork's last adopted one, or else the last that the two share. Either may have been
    undone since the fork, so the point of the fork will not do.
    """
    tree, own = fork.log.tree, fork.own(Answer)
    lasting = since_replacement(parent.path)
    adopted = [entry.from_id for entry in reversed(lasting) if isinstance(entry, BranchSummary)]
    had = {entry.id for path in ([*parent.path], *map(tree.path_to, adopted)) for entry in path}
    theirs = tree.path_to(source)
    shared = max(index for index, entry in enumerate(theirs, 1) if entry.id in had)
    last = next((answer for answer in reversed(adopted) if answer in own), None)
    kept = {entry.id for entry in theirs}
    # Merging from there takes back what the fork has undone, which must be only its own work.
    if last and all(e.id in kept or e.branch == fork.name for e in tree.path_to(last)):
        return theirs[shared:], own[last].number
    return theirs[shared:], last_number(theirs[:shared])


def _summary(sides: _Sides, merged: Merged, *, replace: bool) -> str:
    """Tell the parent's model of the merge, quoting the fork's prompts and answers.

    Those say what was learned, and need no call to a model.
    """
    passages = []
    for entry in sides.new_entries:
        match entry:
            case MessageEntry(message=UserMessage(content=text)):
                passages.append(f"It was asked:\n{quoted(text[:_LONGEST_PASSAGE])}")
            case MessageEntry(message=AssistantMessage(text=text, tool_calls=[])) if text:
                passages.append(f"It answered:\n{quoted(text[:_LONGEST_PASSAGE])}")
            case BranchSummary(summary=text):
                passages.append(f"It was told:\n{quoted(text[: 2 * _LONGEST_PASSAGE])}")
    del passages[1 : -_MOST_PASSAGES + 1]
    outcome = "There was no conflict."
    if merged.conflicts:
        paths = ", ".join(merged.conflicts)
        outcome = f"These paths conflict. Resolve them first, markers and all: {paths}"
    if merged.copies:
        outcome += f"\nThe side that could not stay at its path is in: {', '.join(merged.copies)}"
    return "\n\n".join([f"{_heading(sides, replace=replace)} {outcome}", *passages])


def _heading(sides: _Sides, *, replace: bool) -> str:
    paths = paths_named(sides.rival_paths, _PATHS_NAMED)
    if replace:
        return (
            "A person chose the files of a fork of this thread in place of this thread's. "
            f"What this thread had changed since the fork was dropped from /workspace: {paths}. "
            "The fork's changes are there instead, uncommitted. Files that git ignores, such as "
            "installed packages, are as they were. So are your commits and git's index, which may "
            "still hold what was dropped: run `git add -A` before you commit."
        )
    heading = (
        "The changes of a fork of this thread were merged into /workspace, uncommitted. "
        "Files that git ignores, such as installed packages, were not."
    )
    if sides.rival_paths:
        heading += f" This thread's own changes since the fork were kept too: {paths}."
    return heading
