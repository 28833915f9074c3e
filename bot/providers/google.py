"""Google's Gemini format: the request, then the streamed reply."""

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
from bot.providers.wire import Delta, HistoryRules, Json, ModelRequest, Reader, non_empty

API = "google"

# These models take a thinking budget. They have no call ids, no required signatures and no images
# in tool results.
_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\b")
_THINKING_BUDGETS = {
    "none": 0,
    "minimal": 128,
    "low": 2048,
    "medium": 8192,
    "high": 16_384,
    "max": 24_576,
}
_SKIP_SIGNATURE = (
    "skip_thought_signature_validator"  # for a call whose signature is gone or foreign
)
_LENGTH_REASONS = ("MAX_TOKENS", "CONTINUATION")
_REFUSAL_REASONS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
    *("MODEL_ARMOR", "ESCALATION", "PUP_LIMITED_DISABLED"),
)


def rules(model: str) -> HistoryRules:
    return HistoryRules(
        user_after_results=False,
        images_in_results=not _BEFORE_GEMINI_3.search(model),
        unsupported_image_types=("image/gif",),
        thinking_last=True,
    )


def path(model: str) -> str:
    name = quote(model.removeprefix("models/"), safe="")
    return f"models/{name}:streamGenerateContent?alt=sse"


def headers(request: ModelRequest, key: str) -> dict[str, str]:
    return {"x-goog-api-key": key} if key else {}


def body(request: ModelRequest) -> Json:
    modern = not _BEFORE_GEMINI_3.search(request.model)
    contents = [
        {
            "role": "model" if role == "assistant" else "user",
            "parts": [part for message in turn for part in _message_parts(message, modern)],
        }
        for role, turn in groupby(request.messages, lambda message: message.role)
    ]
    functions = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}
        for tool in request.tools
    ]
    return non_empty(
        systemInstruction=request.system and {"parts": [{"text": request.system}]},
        tools=functions and [{"functionDeclarations": functions}],
        generationConfig=non_empty(
            maxOutputTokens=request.max_output_tokens,
            thinkingConfig=_thinking_config(request, modern),
        ),
        contents=contents,
    )


def _thinking_config(request: ModelRequest, modern: bool) -> Json:
    if request.thinking is None or not can_think(request.model):
        return {}
    chosen = effort(request.model, request.thinking, unknown="low medium high")
    if chosen is None:
        return {"includeThoughts": True}
    if modern:
        return {"includeThoughts": True, "thinkingLevel": chosen.upper()}
    return {"includeThoughts": chosen != "none", "thinkingBudget": _THINKING_BUDGETS[chosen]}


def _message_parts(message: Message, modern: bool) -> list[Json]:
    match message:
        case UserMessage():
            return [{"text": message.content}, *_image_parts(message.images)]
        case AssistantMessage():
            parts = list(_reply_parts(message, modern))
            if modern and message.tool_calls:
                first = next(part for part in parts if "functionCall" in part)
                first.setdefault("thoughtSignature", _SKIP_SIGNATURE)
            return parts
        case ToolResult():
            response = non_empty(
                id=modern and message.tool_call_id,
                name=message.name,
                response={"output" if message.ok else "error": message.content},
                parts=_image_parts(message.images),
            )
            return [{"functionResponse": response}]


def _image_parts(images: Sequence[Image]) -> list[Json]:
    return [{"inlineData": {"mimeType": image.media_type, "data": image.data}} for image in images]


def _reply_parts(message: AssistantMessage, modern: bool) -> Iterator[Json]:
    """Yield an earlier reply's parts, with each signature back on the part that it came on."""
    pending: Json = {}  # a signature for the next part, under that part's kind
    for part in message.content:
        match part:
            case Thinking(opaque={"on": "thought", "signature": signature}):
                yield {"text": part.text, "thought": True, "thoughtSignature": signature}
            case Thinking(opaque={"on": "blank", "signature": signature}):
                yield {"text": "", "thoughtSignature": signature}
            case Thinking(opaque={"on": str(kind), "signature": signature}):
                pending = {kind: signature}
                continue
            case Text():
                yield non_empty(text=part.text, thoughtSignature=pending.get("text"))
            case ToolCall():
                call = non_empty(id=modern and part.id, name=part.name)
                call["args"] = part.arguments or {}
                yield non_empty(functionCall=call, thoughtSignature=pending.get("call"))
        pending = {}


def reader() -> Reader:
    return GoogleReader()


@dataclass
class _StreamedPart:
    kind: Literal["thought", "text", "blank", "call"]
    signature: str | None
    pieces: list[str] = field(default_factory=list)
    call: Json = field(default_factory=dict)


class GoogleReader(Reader):
    """Assembles a reply from whole parts, joining neighbouring pieces of text or thinking."""

    def __init__(self) -> None:
        super().__init__()
        self._blocked = False
        self._parts: list[_StreamedPart] = []

    def stop_reason(self) -> StopReason:
        if self._blocked or self.finish_reason.removeprefix("IMAGE_") in _REFUSAL_REASONS:
            return "refusal"
        if self.finish_reason == "STOP":
            return "tool_use" if any(part.kind == "call" for part in self._parts) else "stop"
        return "length" if self.finish_reason in _LENGTH_REASONS else "error"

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
            self.finish_reason, self._blocked = reason, True
        for candidate in chunk.get("candidates") or ():
            for part in (candidate.get("content") or {}).get("parts") or ():
                yield from self._add_part(part)
            if candidate.get("finishReason") != "FINISH_REASON_UNSPECIFIED":
                self.finish_reason = candidate.get("finishReason") or self.finish_reason

    def parts(self) -> Iterator[Part]:
        """Yield the parts. A signature becomes a thinking part, just before the part it came on."""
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

    def _add_part(self, part: Json) -> Iterator[Delta]:
        signature, text = part.get("thoughtSignature"), part.get("text")
        self.progress += any(part.values())
        if call := part.get("functionCall"):
            self._parts.append(_StreamedPart("call", signature, call=call))
        elif text:
            new = _StreamedPart("thought" if part.get("thought") else "text", signature)
            last = self._parts[-1] if self._parts else None
            if last is None or last.kind != new.kind or (signature and last.signature):
                self._parts.append(last := new)
            last.signature = last.signature or signature
            last.pieces.append(text)
            yield ThinkingDelta(delta=text) if new.kind == "thought" else MessageDelta(delta=text)
        elif signature:
            self._parts.append(
                _StreamedPart("thought" if part.get("thought") else "blank", signature)
            )
