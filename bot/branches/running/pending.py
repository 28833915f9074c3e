"""Which of the things that were said go to the model now."""

from bot.agent.messages import UserMessage
from bot.branches.branch import Branch
from bot.branches.records import Accepted
from bot.branches.running.speech import as_message
from bot.branches.sandbox import attachments
from bot.coding.tokens import text_tokens
from bot.sessions.trail import Trail

_TALK_TOKENS = 12_000
_TALK_CUT = "People have talked at length since. Only their latest messages follow."


def untold(branch: Branch) -> dict[str, Accepted]:
    """With the discussion that the session began in, if an undo or a fork went back before it."""
    lost = (key for key in branch.discussion if key not in branch.path.sources)
    again = Trail(branch.log.tree.entries[key] for key in lost).records(Accepted)
    return again | branch.pending


def has_prompt(said: dict[str, Accepted]) -> bool:
    """Background alone starts no run, and steers none."""
    return any(not each.background for each in said.values())


def message_of(branch: Branch, said: list[Accepted], notes: list[str]) -> UserMessage:
    """A muted thread can go on for weeks, so the talk that was overheard has a bound."""
    room, kept = _TALK_TOKENS, []
    for each in reversed(said):
        is_talk = each.background and each.origin is not None
        room -= text_tokens(each.text) + 20 if is_talk else 0
        if room >= 0 or not is_talk:
            kept.append(each)
    kept.reverse()
    images = attachments.images_of(branch, (file for each in kept for file in each.files))
    return as_message(kept, notes if room >= 0 else [*notes, _TALK_CUT], images)
