"""A branch as a session file of Tau 0.4.8, a terminal agent with the same four tools."""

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
from bot.coding.calls import translated
from bot.providers.history import sendable
from bot.providers.wire import ModelCapabilities, Rules
from bot.render.export.document import ROOMS, cut, rewritten

# No thinking goes along: its signatures hold only behind forkbot's system prompt.
_TAU = ModelCapabilities("tau", "tau", "", Rules(images_in_results=True), takes_thinking=False)
_MOVED = UserMessage(
    content="[forkbot: This conversation has moved from a chat thread to a terminal. What was "
    "/workspace is now the current directory, which may lack the changes made so far: check. "
    "There is no sandbox any more, and no `forkbot` command.]"
)


@dataclass(frozen=True)
class Handover:
    title: str
    time: datetime
    earlier: Sequence[Message]
    """What the summary stands for. Tau keeps it, and sends the model none of it."""
    summary: str | None
    turns: Sequence[Message]
    shortened: str | None = None


def versions(handover: Handover) -> Iterator[Handover]:
    """The whole one, then ever shorter ones."""
    yield handover
    yield replace(handover, earlier=(), shortened="the turns before its summary are left out")
    for room in ROOMS:
        turns = [_blind(rewritten(each, partial(cut, room=room))) for each in handover.turns]
        lost = f"images and summarised turns are left out, and texts are cut at {room:,} characters"
        yield replace(handover, earlier=(), turns=turns, shortened=lost)


def as_tau(handover: Handover) -> Iterator[str]:
    """Each line is the child of the one before, and Tau goes on from the last."""
    time, parent = handover.time.timestamp(), None
    for number, entry in enumerate(_entries(handover, time)):
        place = {"id": f"forkbot-{number}", "parent_id": parent, "timestamp": time}
        yield json.dumps(place | entry) + "\n"
        parent = f"forkbot-{number}"


def _entries(handover: Handover, time: float) -> Iterator[JsonObject]:
    def told(messages: Sequence[Message]) -> Iterator[JsonObject]:
        for message in messages:
            yield {
                "type": "message",
                "message": _message(message) | {"timestamp": int(time * 1000)},
            }

    yield {"type": "session_info", "created_at": time, "title": handover.title}
    if handover.earlier:
        yield from told(sendable(handover.earlier, _TAU))
    if handover.summary is None:
        yield from told(sendable([*handover.turns, _MOVED], _TAU))
    else:  # which Tau puts to the model as a prompt
        yield {"type": "compaction", "summary": handover.summary}
        opening = UserMessage(content=handover.summary)
        yield from told(sendable([opening, *handover.turns, _MOVED], _TAU)[1:])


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
    call = translated(part)
    return {"type": "toolCall", "id": call.id, "name": call.name, "arguments": call.arguments or {}}


def _blind(message: Message) -> Message:
    is_reply = isinstance(message, AssistantMessage)
    return message if is_reply else message.model_copy(update={"images": ()})
