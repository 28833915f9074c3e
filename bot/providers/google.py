"""The stream of Google's Gemini format.

Requests in Google's Gemini format.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal
from urllib.parse import quote

from bot.agent.events import MessageDelta, ThinkingDelta
from bot.agent.messages import (
    AssistantMessage,
    Image,
    Message,
    Part,
    StopReason,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from bot.providers.thinking import can_think, effort
from bot.providers.wire import Delta, Json, Reader, Request, Rules, filled

_LENGTH = ("MAX_TOKENS", "CONTINUATION")
_REFUSALS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
    *("MODEL_ARMOR", "ESCALATION", "PUP_LIMITED_DISABLED"),
)


@dataclass
class _Part:
    kind: Literal["thought", "text", "blank", "call"]
    signature: str | None
    pieces: list[str] = field(default_factory=list)
    call: Json = field(default_factory=dict)


class GoogleReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._blocked = False
        self._parts: list[_Part] = []

    def stop_reason(self) -> StopReason:
        if self._blocked or self.finish.removeprefix("IMAGE_") in _REFUSALS:
            return "refusal"
        if self.finish == "STOP":
            return "tool_use" if any(part.kind == "call" for part in self._parts) else "stop"
        return "length" if self.finish in _LENGTH else "error"

    def feed(self, chunk: Json) -> Iterator[Delta]:
        counts = chunk.get("usageMetadata") or {}
        if "promptTokenCount" in counts:
            output = ("candidatesTokenCount", "thoughtsTokenCount")
            self.usage = Usage(
                input_tokens=counts["promptTokenCount"] or 0,
                output_tokens=sum(counts.get(name) or 0 for name in output),
                cache_read_tokens=counts.get("cachedContentTokenCount") or 0,
            )
        if reason := (chunk.get("promptFeedback") or {}).get("blockReason"):
            self.finish, self._blocked = reason, True
        for candidate in chunk.get("candidates") or ():
            for part in (candidate.get("content") or {}).get("parts") or ():
                yield from self._extend(part)
            if candidate.get("finishReason") != "FINISH_REASON_UNSPECIFIED":
                self.finish = candidate.get("finishReason") or self.finish

    def parts(self) -> Iterator[Part]:
        """A signature is kept as thinking, just before the part that it came on."""
        for part in self._parts:
            text = "".join(part.pieces)
            signed: Json = {"signature": part.signature, "on": part.kind} if part.signature else {}
            if signed or part.kind == "thought":
                yield Thinking(text=text if part.kind == "thought" else "", opaque=signed)
            if part.kind == "text":
                yield Text(text=text)
            elif part.kind == "call":
                call_id, arguments = part.call.get("id") or "", part.call.get("args") or {}
                yield ToolCall(id=call_id, name=part.call["name"], arguments=arguments)

    def _extend(self, part: Json) -> Iterator[Delta]:
        signature, text = part.get("thoughtSignature"), part.get("text")
        self.progress += any(part.values())
        if call := part.get("functionCall"):
            self._parts.append(_Part("call", signature, call=call))
        elif text:
            new = _Part("thought" if part.get("thought") else "text", signature)
            last = self._parts[-1] if self._parts else None
            if last is None or last.kind != new.kind or (signature and last.signature):
                self._parts.append(last := new)
            last.signature = last.signature or signature
            last.pieces.append(text)
            yield ThinkingDelta(delta=text) if new.kind == "thought" else MessageDelta(delta=text)
        elif signature:
            self._parts.append(_Part("thought" if part.get("thought") else "blank", signature))


API = "google"

# These take a budget for thinking, and know no call ids, required signatures or images in results.
_BEFORE_3 = re.compile(r"gemini-[12]\b")
_BUDGETS = {"none": 0, "minimal": 128, "low": 2048, "medium": 8192, "high": 16_384, "max": 24_576}
_UNSIGNED = "skip_thought_signature_validator"  # for a call whose signature is gone or foreign


def rules(model: str) -> Rules:
    return Rules(
        user_after_results=False,
        images_in_results=not _BEFORE_3.search(model),
        unreadable_images=("image/gif",),
        thinking_last=True,
    )


def path(model: str) -> str:
    name = quote(model.removeprefix("models/"), safe="")
    return f"models/{name}:streamGenerateContent?alt=sse"


def headers(request: Request, key: str) -> dict[str, str]:
    return {"x-goog-api-key": key} if key else {}


def reader() -> Reader:
    return GoogleReader()


def body(request: Request) -> Json:
    modern = not _BEFORE_3.search(request.model)
    contents = [
        {
            "role": "model" if role == "assistant" else "user",
            "parts": [part for message in turn for part in _parts(message, modern)],
        }
        for role, turn in groupby(request.messages, lambda message: message.role)
    ]
    functions = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}
        for tool in request.tools
    ]
    return filled(
        systemInstruction=request.system and {"parts": [{"text": request.system}]},
        tools=functions and [{"functionDeclarations": functions}],
        generationConfig=filled(
            maxOutputTokens=request.max_output_tokens, thinkingConfig=_thinking(request, modern)
        ),
        contents=contents,
    )


def _thinking(request: Request, modern: bool) -> Json:
    if request.thinking is None or not can_think(request.model):
        return {}
    chosen = effort(request.model, request.thinking, unknown="low medium high")
    if chosen is None:
        return {"includeThoughts": True}
    if modern:
        return {"includeThoughts": True, "thinkingLevel": chosen.upper()}
    return {"includeThoughts": chosen != "none", "thinkingBudget": _BUDGETS[chosen]}


def _parts(message: Message, modern: bool) -> list[Json]:
    match message:
        case UserMessage():
            return [{"text": message.content}, *_images(message.images)]
        case AssistantMessage():
            parts = list(_reply(message, modern))
            if modern and message.tool_calls:
                first = next(part for part in parts if "functionCall" in part)
                first.setdefault("thoughtSignature", _UNSIGNED)
            return parts
        case ToolResult():
            response = filled(
                id=modern and message.tool_call_id,
                name=message.name,
                response={"output" if message.ok else "error": message.content},
                parts=_images(message.images),
            )
            return [{"functionResponse": response}]


def _images(images: Sequence[Image]) -> list[Json]:
    return [{"inlineData": {"mimeType": image.media_type, "data": image.data}} for image in images]


def _reply(message: AssistantMessage, modern: bool) -> Iterator[Json]:
    waiting: Json = {}  # a signature for the next part, under that part's kind
    for part in message.content:
        match part:
            case Thinking(opaque={"on": "thought", "signature": signature}):
                yield {"text": part.text, "thought": True, "thoughtSignature": signature}
            case Thinking(opaque={"on": "blank", "signature": signature}):
                yield {"text": "", "thoughtSignature": signature}
            case Thinking(opaque={"on": str(kind), "signature": signature}):
                waiting = {kind: signature}
                continue
            case Text():
                yield filled(text=part.text, thoughtSignature=waiting.get("text"))
            case ToolCall():
                call = filled(id=modern and part.id, name=part.name) | {
                    "args": part.arguments or {}
                }
                yield filled(functionCall=call, thoughtSignature=waiting.get("call"))
        waiting = {}
