"""Collects the accepted messages that the model has yet to get, and builds its next message."""

from bot.agent.messages import UserMessage
from bot.branches import attachments, mcp, sandbox_notes
from bot.branches.branch import Branch
from bot.branches.push import untold_push_status
from bot.branches.records import AcceptedMessage
from bot.branches.user_message import as_message
from bot.coding.usage import text_tokens

_MAX_OVERHEARD_TOKENS = 12_000
_HEADING_TOKENS = 20
_OVERHEARD_CUT = "People have talked at length since. Only their latest messages follow."


def unsent_messages(branch: Branch) -> dict[str, AcceptedMessage]:
    """Return the accepted messages that the model has yet to get, by entry id.

    They include the discussion that the session began in, if an undo or a fork went back before it.
    """
    told = branch.path.sources
    discussion = {key: said for key, said in branch.discussion.items() if key not in told}
    return branch.pending_notes | discussion | branch.pending


def has_prompt(said: dict[str, AcceptedMessage]) -> bool:
    """Return whether any message is meant for the bot. Background starts and steers no run."""
    return any(not each.background for each in said.values())


def next_message(branch: Branch, said: list[AcceptedMessage], notes: list[str]) -> UserMessage:
    """Build the model's next message, with any news of its sandbox, its pushes and the memory."""
    from bot.branches.memory_notes import untold_notes  # an idle bot does without it

    kept = _without_old_overheard(said)
    images = attachments.images_of(branch, (file for each in kept for file in each.files))
    news = (
        sandbox_notes.untold_description(branch),
        mcp.untold_servers(branch),
        untold_push_status(branch),
        untold_notes(branch),
        _OVERHEARD_CUT if len(kept) < len(said) else None,
    )
    return as_message(kept, [*notes, *filter(None, news)], images)


def _without_old_overheard(said: list[AcceptedMessage]) -> list[AcceptedMessage]:
    """Drop the oldest chat messages that were not meant for the bot, if they are over the limit.

    A muted thread can go on for weeks.
    """
    tokens_left, kept = _MAX_OVERHEARD_TOKENS, []
    for each in reversed(said):
        is_overheard = each.background and each.origin is not None
        if is_overheard:
            tokens_left -= text_tokens(each.text) + _HEADING_TOKENS
        if tokens_left >= 0 or not is_overheard:
            kept.append(each)
    return kept[::-1]
