"""Replays a path through a session's tree into the messages that the model is sent."""

from collections.abc import Iterable, Reversible
from dataclasses import dataclass

from bot.agent.messages import AssistantMessage, Message, Thinking, UserMessage
from bot.sessions.entries import BranchSummary, Compaction, Entry, MessageEntry

_REFUSED_NOTE = "[Left out, because the model refused to answer it.]"


@dataclass(frozen=True)
class ModelContext:
    """What the model knows of a conversation: the latest summary, and the messages after it."""

    summary: str | None
    """The summary of everything before `turns`, if there has been a compaction."""
    turns: dict[str, Message]
    """The messages in order, by the id of their entry."""

    @property
    def messages(self) -> list[Message]:
        if self.summary is None:
            return [*self.turns.values()]
        opening = UserMessage(content=f"[The conversation so far]\n{self.summary}")
        return [opening, *self.turns.values()]


def replay(path: Reversible[Entry]) -> ModelContext:
    """Return what the model knows at the end of a path.

    The path is read backwards and only as far as the model sees, however long the session is.
    """
    turns: list[MessageEntry] = []
    compaction: Compaction | None = None
    for entry in reversed(path):
        match entry:
            case MessageEntry(message=AssistantMessage() as reply) if compaction:
                turns.append(entry.model_copy(update={"message": _without_thinking(reply)}))
            case MessageEntry():
                turns.append(entry)
            case BranchSummary():
                message = UserMessage(content=f"[From another branch]\n{entry.summary}")
                turns.append(MessageEntry(id=entry.id, message=message))
            case Compaction():
                compaction = compaction or entry
        if compaction and compaction.first_kept_id in (entry.id, None):
            break
    return ModelContext(
        compaction.summary if compaction else None, without_refused(reversed(turns))
    )


def without_refused(entries: Iterable[MessageEntry]) -> dict[str, Message]:
    """Return the messages by entry id, with a note in place of what the model refused to answer.

    Sent again, that content would draw a refusal at every turn. A first refusal withdraws what came
    since the last good reply. A second one in a row withdraws the whole run.
    """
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


def _withdrawn(entry: MessageEntry) -> Message:
    """Return what is sent in place of a message that may have drawn a refusal."""
    message = entry.message
    if isinstance(message, AssistantMessage):
        return _without_thinking(message)
    if message.role == "user" and not entry.sources:  # a note that forkbot wrote itself
        return message
    return message.model_copy(update={"content": _REFUSED_NOTE, "images": ()})


def _without_thinking(reply: AssistantMessage) -> AssistantMessage:
    """Return a reply without its thinking and its usage, for when earlier messages have changed.

    Both the signature of its thinking and its token count depend on what came before it.
    """
    parts = tuple(part for part in reply.content if not isinstance(part, Thinking))
    return reply.model_copy(update={"content": parts, "usage": None})
