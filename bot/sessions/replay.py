"""Withdraws what a model refused to answer. Sent again, it would draw a refusal at every turn.

From a path through the tree to what the model knows.
"""

from collections.abc import Iterable, Reversible
from dataclasses import dataclass

from bot.agent.messages import AssistantMessage, Message, Thinking, UserMessage
from bot.sessions.entries import BranchSummary, Compaction, Entry, MessageEntry

_NOTE = "[Left out, because the model refused to answer it.]"


def without_refused(entries: Iterable[MessageEntry]) -> dict[str, Message]:
    """By entry id. What came since the last good reply goes, and at a second refusal its run."""
    messages: dict[str, Message] = {}
    unanswered: list[MessageEntry] = []
    run: list[MessageEntry] = []
    refused = False
    for entry in entries:
        message = messages[entry.id] = entry.message
        run.append(entry)
        if not isinstance(message, AssistantMessage):
            unanswered.append(entry)
        elif message.stop_reason == "refusal":
            messages |= {each.id: _withdrawn(each) for each in (run if refused else unanswered)}
            refused = True
        elif message.stop_reason not in ("error", "aborted"):
            unanswered, run, refused = [], run if message.tool_calls else [], False
    return messages


def unthinking(reply: AssistantMessage) -> AssistantMessage:
    """Its signed thinking and its token count both rest on what came before it."""
    parts = tuple(part for part in reply.content if not isinstance(part, Thinking))
    return reply.model_copy(update={"content": parts, "usage": None})


def _withdrawn(entry: MessageEntry) -> Message:
    message = entry.message
    if isinstance(message, AssistantMessage):
        return unthinking(message)
    if message.role == "user" and not entry.sources:  # forkbot's own note
        return message
    return message.model_copy(update={"content": _NOTE, "images": ()})


@dataclass(frozen=True)
class Context:
    summary: str | None
    """Of all that came before `turns`."""
    turns: dict[str, Message]
    """By entry id."""

    @property
    def messages(self) -> list[Message]:
        if self.summary is None:
            return [*self.turns.values()]
        opening = UserMessage(content=f"[The conversation so far]\n{self.summary}")
        return [opening, *self.turns.values()]


def replay(path: Reversible[Entry]) -> Context:
    """Reads backwards, and no further than the model sees, however long the session is."""
    turns: list[MessageEntry] = []
    compaction: Compaction | None = None
    for entry in reversed(path):
        match entry:
            case MessageEntry(message=AssistantMessage() as reply) if compaction:
                turns.append(entry.model_copy(update={"message": unthinking(reply)}))
            case MessageEntry():
                turns.append(entry)
            case BranchSummary():
                told = UserMessage(content=f"[From another branch]\n{entry.summary}")
                turns.append(MessageEntry(id=entry.id, message=told))
            case Compaction():
                compaction = compaction or entry
        if compaction and compaction.first_kept_id in (entry.id, None):
            break
    return Context(compaction.summary if compaction else None, without_refused(reversed(turns)))
