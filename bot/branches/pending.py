"""Which of the things that were said go to the model now."""

from bot.agent.messages import UserMessage
from bot.branches import attachments
from bot.branches import sandbox_notes as machine
from bot.branches.branch import Branch
from bot.branches.push import untold_push_status
from bot.branches.records import Accepted
from bot.branches.user_message import as_message
from bot.coding.usage import text_tokens

_TALK_TOKENS = 12_000
_TALK_CUT = "People have talked at length since. Only their latest messages follow."


def untold(branch: Branch) -> dict[str, Accepted]:
    """Return all that the model is yet to get, by entry id.

    That includes the session's first discussion, if an undo or a fork went back before it.
    """
    told = branch.path.sources
    discussion = {key: said for key, said in branch.discussion.items() if key not in told}
    return branch.pending_notes | discussion | branch.pending


def has_prompt(said: dict[str, Accepted]) -> bool:
    """Background alone starts no run, and steers none."""
    return any(not each.background for each in said.values())


def message_of(branch: Branch, said: list[Accepted], notes: list[str]) -> UserMessage:
    """Build the model's next message, with any news of its machine and its pushes.

    A muted thread can go on for weeks, so the talk that was overheard has a bound.
    """
    room, kept = _TALK_TOKENS, []
    for each in reversed(said):
        is_talk = each.background and each.origin is not None
        room -= text_tokens(each.text) + 20 if is_talk else 0
        if room >= 0 or not is_talk:
            kept.append(each)
    kept.reverse()
    images = attachments.images_of(branch, (file for each in kept for file in each.files))
    more = (
        machine.untold_description(branch),
        untold_push_status(branch),
        _TALK_CUT if room < 0 else None,
    )
    return as_message(kept, [*notes, *filter(None, more)], images)
