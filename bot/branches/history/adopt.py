"""Brings a fork's changes into its parent, by a three-way merge."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from bot.agent.messages import AssistantMessage, UserMessage
from bot.branches.branch import Branch
from bot.branches.history.points import answer_entry, last_number, source_tree
from bot.branches.records import Answer, RunStarted
from bot.branches.running.speech import quoted
from bot.branches.sandbox import files
from bot.problem import Problem
from bot.sessions.entries import BranchSummary, Entry, MessageEntry
from bot.workspace.checkpoints.changes import Changes, Merged

_LONGEST_PASSAGE = 2000  # characters of one prompt or answer in the summary
_MOST_PASSAGES = 12


@dataclass(frozen=True)
class Adoption:
    answer: str
    conflicts: Sequence[str]
    copies: Sequence[str]


def parent_of(fork: Branch) -> Branch:
    if fork.forked is None:
        raise Problem("This thread is no fork, so it has no parent. Use `!adopt` inside a fork.")
    return fork.relative(fork.forked.parent)


async def adopt(
    fork: Branch, number: int, then: Callable[[Adoption], None] = lambda adoption: None
) -> None:
    """An answer of the fork becomes an answer of the parent. The fork is left as it is.

    `then` records what follows from that, in one step with it.
    """
    parent, mask = parent_of(fork), fork.secrets.mask
    async with parent.changing():
        source, theirs = answer_entry(fork, number), await source_tree(fork, number)
        news, known = _divergence(parent, fork, source)
        if not any(map(Answer.is_kind_of, news)):
            raise Problem("That fork has no new answer, so there is nothing to adopt.")
        base = await source_tree(fork, known)

        await files.workspace_of(parent).folders.fill()
        present = await files.save_present(parent)
        folders = files.workspace_of(parent).folders
        with nullcontext() if present.left_out else folders.in_flux():
            merged = await Changes(folders).merge(base, theirs, label="fork")
            with parent.log.together():
                answer = _record(parent, mask(_summary(news, merged)), source)
                conflicts, copies = map(mask, merged.conflicts), map(mask, merged.copies)
                then(Adoption(answer, [*conflicts], [*copies]))
        await parent.commit()
        with suppress(Problem):  # the next run, fork or undo tries again
            await files.save_answer(parent)


def _record(parent: Branch, summary: str, source: str) -> str:
    run = parent.record(RunStarted())
    parent.log.append(parent.name, BranchSummary(summary=summary, from_id=source))
    return parent.record(Answer(number=parent.next_number, run=run, outcome="finished"))


def _divergence(parent: Branch, fork: Branch, source: str) -> tuple[list[Entry], int]:
    """What leads to `source` that the parent lacks, and the answer to merge from.

    That is the fork's last adopted one, or else the last that the two share. Either may have been
    undone since the fork, so the point of the fork will not do.
    """
    tree, own = fork.log.tree, fork.own(Answer)
    adopted = [entry.from_id for entry in parent.path if isinstance(entry, BranchSummary)]
    had = {entry.id for path in ([*parent.path], *map(tree.path_to, adopted)) for entry in path}
    theirs = tree.path_to(source)
    shared = max(index for index, entry in enumerate(theirs, 1) if entry.id in had)
    last = next((answer for answer in reversed(adopted) if answer in own), None)
    kept = {entry.id for entry in theirs}
    # Merging from there takes back what the fork has undone, which must be only its own work.
    if last and all(e.id in kept or e.branch == fork.name for e in tree.path_to(last)):
        return theirs[shared:], own[last].number
    return theirs[shared:], last_number(theirs[:shared])


def _summary(news: list[Entry], merged: Merged) -> str:
    """The fork's own prompts and answers. They say what was learned, and need no model call."""
    passages = []
    for entry in news:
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
    heading = (
        "The changes of a fork of this thread were merged into /workspace, uncommitted. "
        f"Files that git ignores, such as installed packages, were not. {outcome}"
    )
    return "\n\n".join([heading, *passages])
