"""Writes a branch as a session file of Tau 0.4.8, a terminal agent with the same four tools."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from bot.agent.messages import (
    AssistantMessage,
    JsonObject,
    Message,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from bot.coding.calls import translate_call
from bot.providers.history import sendable
from bot.providers.wire import HistoryRules, ModelCapabilities
from bot.render.export.document import TEXT_LIMITS, cut_middle, rewritten

# Thinking is left out, because its signatures are valid only after forkbot's system prompt.
_TAU = ModelCapabilities(
    "tau", "tau", "", HistoryRules(images_in_results=True), accepts_thinking=False
)
_MOVED_NOTE = UserMessage(
    content="[forkbot: This conversation has moved from a chat thread to a terminal. What was "
    "/workspace is now the current directory, which may lack the changes made so far: check. "
    "There is no sandbox any more, and no `forkbot` command.]"
)


@dataclass(frozen=True)
class TauSession:
    """The conversation of one branch, for Tau to continue."""

    title: str
    time: datetime
    earlier: Sequence[Message]
    """The turns that the summary stands for. Tau keeps them, but does not send them."""
    summary: str | None
    turns: Sequence[Message]
    shortened: str | None = None
    """What was left out to make the export fit an upload."""


def versions(session: TauSession) -> Iterator[TauSession]:
    """Yield the whole session and then ever shorter versions, for an upload that has to fit."""
    yield session
    yield replace(session, earlier=(), shortened="the turns before its summary are left out")
    for limit in TEXT_LIMITS:
        turns = [
            _without_images(rewritten(each, partial(cut_middle, limit=limit)))
            for each in session.turns
        ]
        omitted = (
            f"images and summarised turns are left out, and texts are cut at {limit:,} characters"
        )
        yield replace(session, earlier=(), turns=turns, shortened=omitted)


def as_tau(session: TauSession) -> Iterator[str]:
    """Yield the file's lines. Each is the child of the one before, and Tau resumes at the last."""
    time, parent = session.time.timestamp(), None
    for number, entry in enumerate(_entries(session, time)):
        header = {"id": f"forkbot-{number}", "parent_id": parent, "timestamp": time}
        yield json.dumps(header | entry) + "\n"
        parent = f"forkbot-{number}"


def _entries(session: TauSession, time: float) -> Iterator[JsonObject]:
    def message_entries(messages: Sequence[Message]) -> Iterator[JsonObject]:
        for message in messages:
            yield {
                "type": "message",
                "message": _message(message) | {"timestamp": int(time * 1000)},
            }

    yield {"type": "session_info", "created_at": time, "title": session.title}
    if session.earlier:
        yield from message_entries(sendable(session.earlier, _TAU))
    if session.summary is None:
        yield from message_entries(sendable([*session.turns, _MOVED_NOTE], _TAU))
    else:  # Tau sends the summary to the model as a prompt
        yield {"type": "compaction", "summary": session.summary}
        opening = UserMessage(content=session.summary)
        yield from message_entries(sendable([opening, *session.turns, _MOVED_NOTE], _TAU)[1:])


def _message(message: Message) -> JsonObject:
    if isinstance(message, AssistantMessage):
        stop = "length" if message.stop_reason == "length" else "stop"
        return {
            "role": "assistant",
            "content": [
                _part(part) for part in message.content if isinstance(part, Text | ToolCall)
            ],
            "model": message.model or "unknown",
            "stopReason": "toolUse" if message.tool_calls else stop,
        }
    images: list[JsonObject] = [
        {"type": "image", "data": image.data, "mimeType": image.media_type}
        for image in message.images
    ]
    content: JsonObject = {"content": [{"type": "text", "text": message.content}, *images]}
    if isinstance(message, ToolResult):
        call: JsonObject = {"toolCallId": message.tool_call_id, "toolName": message.name}
        return {"role": "toolResult", **call, **content, "isError": not message.ok}
    return {"role": "user", **content}


def _part(part: Text | ToolCall) -> JsonObject:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    call = translate_call(part)
    return {"type": "toolCall", "id": call.id, "name": call.name, "arguments": call.arguments or {}}


def _without_images(message: Message) -> Message:
    is_reply = isinstance(message, AssistantMessage)
    return message if is_reply else message.model_copy(update={"images": ()})
