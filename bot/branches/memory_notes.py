"""Tells the model the facts in its repository's memory.

The system prompt has the facts as they were at the session's start. When they have changed since,
the next message has the new list. A thread that the forge has opened gets none, because a fact may
come from a private channel.
"""

from bot.branches.branch import Branch
from bot.branches.memory_store import MemoryStore
from bot.coding.memory import NOTES_HEADING, notes_section
from bot.problem import Problem
from bot.sessions.replay import replay

_CHANGED = "The team's notes have changed. Any that this list leaves out no longer hold."


def notes_for_system_prompt(branch: Branch, repo: str, url: str) -> str:
    """Return the section with the facts, or "" if there are none. A damaged file is a `Problem`."""
    facts = MemoryStore(branch.services.data_dir, repo, url).read().facts
    return notes_section(facts, branch.secrets.mask) if facts else ""


def changed_notes(branch: Branch) -> str | None:
    """Return a note with the facts, unless the system prompt has them."""
    return _note_unless_in(branch, None)


def untold_notes(branch: Branch) -> str | None:
    """Return a note with the facts, unless they are the latest ones that the model has."""
    prompts = [each.content for each in replay(branch.path).messages if each.role == "user"]
    told = (text for text in reversed(prompts) if f"{_CHANGED}\n{NOTES_HEADING}\n" in text)
    return _note_unless_in(branch, next(told, None))


def _note_unless_in(branch: Branch, message: str | None) -> str | None:
    """Return a note with the facts, unless this message, or else the system prompt, has them."""
    repo, base = branch.target.repo, branch.base
    if repo is None or base is None or branch.target.for_forge:
        return None
    try:
        facts = MemoryStore(branch.services.data_dir, repo, base.url).read().facts
    except Problem:  # the model keeps what it has, and the commands report the damage
        return None
    told, section = message or base.system, notes_section(facts, branch.secrets.mask)
    if section in told or not (facts or NOTES_HEADING in told):
        return None
    return f"{_CHANGED}\n{section}"
