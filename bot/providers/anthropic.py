"""Anthropic's Messages format: the request, the streamed reply, and the variant for Vertex AI."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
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
from bot.providers.wire import (
    Delta,
    HistoryRules,
    Json,
    ModelRequest,
    Reader,
    bearer,
    estimate_input_tokens,
    non_empty,
    reported_cost,
)

API = "anthropic"

_ADAPTIVE_THINKING = re.compile(r"claude-([a-z]+-(4[-.][6-9]\b|[5-9])|fable|mythos)")
# In tokens. The output includes thinking. The first pattern that matches counts.
_OUTPUT_AND_WINDOW_LIMITS = {
    _ADAPTIVE_THINKING.pattern: (128_000, 1_000_000),
    r"claude-(opus-4[-.]5|sonnet-4|haiku-4|3[-.]7)": (64_000, 200_000),
    r"claude-3[-.]5": (8192, 200_000),
    r"claude-3": (4096, 200_000),
}
_DEFAULT_LIMITS = (32_000, 200_000)
_MIN_OUTPUT_TOKENS = 32_000  # a `window` may be set far below the real one, to save money
_THINKING_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_384, "max": 24_000}
_MIN_THINKING_BUDGET = 1024
_OFF_IS_BETWEEN_TOOLS = re.compile(r"claude-sonnet-5[-.]5\b")
_CACHE_LOOKBACK_BLOCKS = 20
_STOP_REASONS: dict[str, StopReason] = {
    "tool_use": "tool_use",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "error",
}


def rules(model: str) -> HistoryRules:
    return HistoryRules(images_in_results=True, thinking_bound=True, family="claude-")


def path(model: str) -> str:
    return "messages"


def headers(request: ModelRequest, key: str) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


def body(request: ModelRequest) -> Json:
    limit, marker = _output_limit(request), cache_marker(request)
    # A marker of its own keeps the system prompt cached when a summary replaces the messages.
    system = {"type": "text", "text": request.system, **marker}
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
        for tool in request.tools
    ]
    turns = _turns(request.messages, marker)
    automatic = "automatic caching" not in request.refused_features
    if not automatic:  # a gateway to Bedrock or Vertex may refuse it
        turns[-1]["content"][-1].update(marker)
    return {
        "model": request.model,
        "stream": True,
        "max_tokens": limit,
        **(marker if automatic else {}),
        **_thinking_fields(request, limit),
        **non_empty(system=request.system.strip() and [system], tools=tools),
        "messages": turns,
    }


def cache_marker(request: ModelRequest) -> Json:
    """Return the field that asks Claude to cache, or nothing for a request that is not cached."""
    if request.cache_ttl is None:
        return {}
    return {"cache_control": non_empty(type="ephemeral", ttl=request.cache_ttl == "1h" and "1h")}


def _output_limit(request: ModelRequest) -> int:
    """Return all the output that the model allows, as far as its window has room for it."""
    known = (
        limits
        for pattern, limits in _OUTPUT_AND_WINDOW_LIMITS.items()
        if re.search(pattern, request.model)
    )
    allowed, window = next(known, _DEFAULT_LIMITS)
    room = (request.window or window) - estimate_input_tokens(request) * 11 // 10
    return min(request.max_output_tokens or allowed, max(room, _MIN_OUTPUT_TOKENS))


def _thinking_fields(request: ModelRequest, limit: int) -> Json:
    if request.thinking is None or not can_think(request.model):
        return {}
    chosen = effort(request.model, request.thinking)
    if not _ADAPTIVE_THINKING.search(request.model):
        budget = min(_THINKING_BUDGETS.get(chosen or "", 0), limit * 3 // 4)
        if budget < _MIN_THINKING_BUDGET or not _may_start_thinking(request):
            return {}
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}
    if chosen == "none":
        least = "between_tools" if _OFF_IS_BETWEEN_TOOLS.search(request.model) else "disabled"
        return {"thinking": {"type": least}}
    # Without `display`, the notes that newer models write between calls come back blank.
    thinking = {"type": "adaptive", "display": "summarized"}
    return non_empty(thinking=thinking, output_config=non_empty(effort=chosen))


def _may_start_thinking(request: ModelRequest) -> bool:
    """Return whether a thinking budget may be sent with this request.

    A round of tool calls that began without thinking must also end without it.
    """
    opening: AssistantMessage | None = None
    for message in reversed(request.messages):
        if isinstance(message, AssistantMessage):
            if not message.tool_calls:
                break
            opening = message
    if opening is None:
        return True
    return opening.model == request.model and "thinking" in _message_blocks(opening)[0]["type"]


def _turns(messages: Sequence[Message], marker: Json) -> list[Json]:
    """Group the messages into alternating user and assistant turns."""
    turns: list[Json] = [
        {
            "role": "assistant" if from_model else "user",
            "content": [block for message in turn for block in _message_blocks(message)],
        }
        for from_model, turn in groupby(messages, lambda message: message.role == "assistant")
    ]
    # After many parallel calls, the end of the previous request is too far back to be found.
    if (
        len(turns) > 2
        and sum(len(turn["content"]) for turn in turns[-2:]) >= _CACHE_LOOKBACK_BLOCKS
    ):
        turns[-3]["content"][-1].update(marker)
    return turns


def _message_blocks(message: Message) -> list[Json]:
    match message:
        case UserMessage():
            return _content(message.content, message.images)
        case AssistantMessage():
            blocks = map(_reply_block, message.content)
            return [block for block in blocks if block["type"] != "thinking" or block["signature"]]
        case ToolResult():
            text, images = message.content, message.images
            result = {"content": _content(text, images) if images else text}
            call = {"tool_use_id": message.tool_call_id, "is_error": not message.ok}
            return [{"type": "tool_result", **call, **result}]


def _content(text: str, images: Sequence[Image]) -> list[Json]:
    sources = ({"type": "base64", **image.model_dump()} for image in images)
    return [{"type": "text", "text": text}, *({"type": "image", "source": s} for s in sources)]


def _reply_block(part: Part) -> Json:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Thinking() if "data" in part.opaque:
            return {"type": "redacted_thinking", "data": part.opaque["data"]}
        case Thinking():
            signature = part.opaque.get("signature")
            return {"type": "thinking", "thinking": part.text, "signature": signature}
        case ToolCall():
            arguments = part.arguments or {}
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}


def reader() -> Reader:
    return AnthropicReader()


class AnthropicReader(Reader):
    """Assembles a reply from content blocks, each of which starts and then grows by deltas."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = defaultdict(int)
        self._starts: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)

    def stop_reason(self) -> StopReason:
        return _STOP_REASONS.get(self.finish_reason, "stop")

    def feed(self, chunk: Json) -> Iterator[Delta]:
        match chunk.get("type"):
            case "message_start":
                self._read_usage(chunk["message"].get("usage"))
            case "content_block_start":
                self.progress += 1
                self._starts[chunk["index"]] = chunk["content_block"]
                yield from self._extend_block(chunk["index"], chunk["content_block"])
            case "content_block_delta":
                yield from self._extend_block(chunk["index"], chunk["delta"])
            case "message_delta":
                self._read_usage(chunk.get("usage"))
                self.finish_reason = chunk["delta"].get("stop_reason") or self.finish_reason
                details = chunk["delta"].get("stop_details") or {}
                self.refusal_explanation = str(
                    details.get("explanation") or self.refusal_explanation
                )
            case "message_stop":
                self.closed = True

    def parts(self) -> Iterator[Part]:
        whole = defaultdict(str, {key: "".join(pieces) for key, pieces in self._pieces.items()})
        for index, start in self._starts.items():
            match start["type"]:
                case "text":
                    yield Text(text=whole[index, "text"])
                case "thinking":
                    signature = whole[index, "signature"]
                    yield Thinking(text=whole[index, "thinking"], opaque={"signature": signature})
                case "redacted_thinking":
                    yield Thinking(text="", opaque={"data": start["data"]})
                case "tool_use":
                    streamed = self.parse_arguments(whole[index, "partial_json"])
                    arguments = start.get("input") or streamed
                    yield ToolCall(id=start["id"], name=start["name"], arguments=arguments)

    def _extend_block(self, index: int, fields: Json) -> Iterator[Delta]:
        for name in ("text", "thinking", "signature", "partial_json"):
            if piece := fields.get(name):
                self.progress += 1
                self._pieces[index, name].append(piece)
        if text := fields.get("text"):
            yield MessageDelta(delta=text)
        if thinking := fields.get("thinking"):
            yield ThinkingDelta(delta=thinking)

    def _read_usage(self, counts: Json | None) -> None:
        if not counts:
            return
        self._counts.update({name: n for name, n in counts.items() if isinstance(n, int)})
        read = self._counts["cache_read_input_tokens"]
        written = self._counts["cache_creation_input_tokens"]
        if lifetimes := counts.get("cache_creation"):
            self.five_minute_writes = int(lifetimes.get("ephemeral_5m_input_tokens") or 0)
        self.cost = reported_cost(counts)
        self.usage = Usage(
            input_tokens=self._counts["input_tokens"] + read + written,
            output_tokens=self._counts["output_tokens"],
            cache_read_tokens=read,
            cache_write_tokens=written,
        )


class OnVertex:
    """The same format on Google's Vertex AI, which names the model in the path."""

    API = API
    rules = staticmethod(rules)
    reader = staticmethod(reader)

    def path(self, model: str) -> str:
        return f"models/{quote(model, safe='@')}:streamRawPredict"

    def headers(self, request: ModelRequest, key: str) -> dict[str, str]:
        return bearer(key)

    def body(self, request: ModelRequest) -> Json:
        fields = {name: value for name, value in body(request).items() if name != "model"}
        return {"anthropic_version": "vertex-2023-10-16", **fields}
