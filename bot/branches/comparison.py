"""Finds the branches that `!compare` is about, what they share, and what each was asked."""

from collections.abc import Sequence

from bot.branches.branch import Branch
from bot.branches.history import answer_entry
from bot.branches.records import AcceptedMessage, Answer
from bot.sessions.entries import MessageEntry
from bot.sessions.tree import EntryList


def forks_of(parent: Branch) -> list[Branch]:
    """Return the forks and racers that were made of a branch itself, oldest first."""
    branches = map(parent.in_same_session, parent.log.tree.heads)
    return [each for each in branches if each.forked and each.forked.parent == parent.name]


def has_own_answer(fork: Branch) -> bool:
    """Return whether a fork stands at an answer that it did not inherit."""
    return fork.latest_answer in fork.own(Answer)


def last_shared_number(branches: Sequence[Branch]) -> int:
    """Return the number of the last answer that all the branches lead through, or 0."""
    first, *others = (branch.answers for branch in branches)
    shared = (each.number for key, each in first.items() if all(key in other for other in others))
    return max(shared, default=0)


def prompts_between(branch: Branch, since: int, number: int) -> list[str]:
    """Return the prompts and `!sh` commands of people that led from one answer to another."""
    tree = branch.log.tree
    shared = len(tree.path_to(answer_entry(branch, since)))
    entries = tree.path_to(answer_entry(branch, number))[shared:]
    keys = (key for entry in entries if isinstance(entry, MessageEntry) for key in entry.sources)
    messages = EntryList(tree.entries[key] for key in keys).records(AcceptedMessage).values()
    return [
        said.text
        for said in messages
        if said.speaker and said.text and (not said.background or said.lead.startswith("!sh"))
    ]
