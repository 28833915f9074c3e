"""OpenAI's chat completions format, which most other servers speak too: request, then reply.

The reader also understands what Mistral and the compatible servers add to the stream.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pydantic_core import to_json

from bot.agent.events import MessageDelta, ThinkingDelta
from bot.agent.messages import (
    AssistantMessage,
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
from bot.providers.anthropic import cache_marker
from bot.providers.thinking import effort
from bot.providers.wire import (
    MISTRAL_CALL_ID,
    Delta,
    HistoryRules,
    Json,
    ModelRequest,
    Reader,
    arguments_text,
    bearer,
    data_url,
    non_empty,
    reported_cost,
    result_text,
)

API = "openai-chat"

# In this format, GPT-5.6 and later refuse tools unless reasoning is switched off.
_TOOLS_EXCLUDE_REASONING = re.compile(r"gpt-(5\.[6-9]|[6-9])")
_DEEPSEEK = re.compile(r"deepseek-(flash|v4|chat|reasoner)")
# Whoever serves these models, their chat templates insist that the roles alternate.
_STRICT_TEMPLATE = re.compile(r"(mi|mini|magi|dev|code)stral|[mp]ixtral|gemma", re.IGNORECASE)
_VENDORS_WITH_A_DIALECT = ("deepseek", "huggingface", "ollama", "openrouter")
_STOP_REASONS: dict[str, StopReason] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "sensitive": "refusal",
    "error": "error",
    "abort": "error",
    "network_error": "error",
    "insufficient_system_resource": "error",
}


def rules(model: str) -> HistoryRules:
    if _STRICT_TEMPLATE.search(model):
        return HistoryRules(
            call_id=MISTRAL_CALL_ID, user_after_results=False, user_after_user=False
        )
    return HistoryRules()


def path(model: str) -> str:
    return "chat/completions"


def headers(request: ModelRequest, key: str) -> dict[str, str]:
    # OpenRouter then keeps a session with one backend, and so with its cache.
    sticky = request.vendor == "openrouter" and request.cache_key
    return bearer(key) | ({"x-session-id": request.cache_key} if sticky else {})


def body(request: ModelRequest) -> Json:
    vendor = request.vendor
    if vendor not in _VENDORS_WITH_A_DIALECT and _DEEPSEEK.match(request.model):
        vendor = "deepseek"  # behind a gateway that passes the request on unchanged
    limit = "max_tokens" if vendor in _VENDORS_WITH_A_DIALECT else "max_completion_tokens"
    return {
        **common_body(request, lambda message: _encode_reply(message, vendor)),
        "stream_options": {"include_usage": True},
        **_thinking_fields(request, vendor),
        **cache_marker(request),
        **non_empty(
            **{limit: request.max_output_tokens},
            prompt_cache_key=vendor == "openai" and request.cache_key,
        ),
    }


def common_body(request: ModelRequest, encode_reply: Callable[[AssistantMessage], Json]) -> Json:
    """Return the fields that all dialects share.

    The dialects differ in how an earlier reply carries its thinking, so each gives `encode_reply`.
    """

    def encode(message: Message) -> Json:
        match message:
            case UserMessage():
                return {"role": "user", "content": _user_content(message)}
            case ToolResult():
                content = result_text(message)
                return {"role": "tool", "tool_call_id": message.tool_call_id, "content": content}
            case AssistantMessage():
                return encode_reply(message)

    system = [{"role": "system", "content": request.system}] if request.system else []
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        for tool in request.tools
    )
    return {
        "model": request.model,
        "stream": True,
        "messages": [*system, *map(encode, request.messages)],
        **non_empty(tools=[{"type": "function", "function": function} for function in functions]),
    }


def reply_without_thinking(message: AssistantMessage) -> Json:
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": arguments_text(call)},
        }
        for call in message.tool_calls
    ]
    return {"role": "assistant", "content": message.text, **non_empty(tool_calls=calls)}


def _thinking_fields(request: ModelRequest, vendor: str) -> Json:
    if request.thinking and request.tools and _TOOLS_EXCLUDE_REASONING.match(request.model):
        return {"reasoning_effort": "none"}
    chosen = effort(request.model, request.thinking)
    if vendor == "openrouter":
        return non_empty(reasoning=non_empty(effort=chosen))
    if vendor == "deepseek" and chosen == "none":
        return {"thinking": {"type": "disabled"}}
    return non_empty(reasoning_effort=chosen)


def _user_content(message: UserMessage) -> str | list[Json]:
    if not message.images:
        return message.content
    urls = ({"url": data_url(image)} for image in message.images)
    images = ({"type": "image_url", "image_url": url} for url in urls)
    return [{"type": "text", "text": message.content}, *images]


def _encode_reply(message: AssistantMessage, vendor: str) -> Json:
    """Encode an earlier reply, with its thinking back in the fields that the server sent it in."""
    sent = reply_without_thinking(message)
    if vendor == "deepseek":  # it insists on the field, even in another model's reply
        sent["reasoning_content"] = ""
    for part in message.content:
        if not isinstance(part, Thinking):
            continue
        opaque: Json = part.opaque
        if opaque.get("details"):
            sent["reasoning_details"] = opaque["details"]
        elif opaque.get("field"):
            sent[opaque["field"]] = part.text
        for call, extra in zip(sent.get("tool_calls", ()), opaque.get("extras", ()), strict=False):
            call.update(non_empty(extra_content=extra))
    return sent


def reader() -> Reader:
    return ChatReader()


@dataclass
class _StreamedCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json | None = None
    """The call's `extra_content`, which is where Gemini puts its signature in this format."""


class ChatReader(Reader):
    """Assembles a reply from deltas of text, thinking and tool calls, in any server's dialect."""

    def __init__(self) -> None:
        super().__init__()
        self._refused = False
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._opaque: Json = {}
        self._details: dict[object, Json] = defaultdict(dict)
        self._detail_pieces: dict[tuple[object, str], list[str]] = defaultdict(list)
        self._calls: list[_StreamedCall] = []
        self._latest_calls: dict[int | None, _StreamedCall] = {}

    def stop_reason(self) -> StopReason:
        # Some servers say `stop` whatever the reply holds.
        ordinary: StopReason = "refusal" if self._refused else "tool_use" if self._calls else "stop"
        return _STOP_REASONS.get(self.finish_reason, ordinary)

    def feed(self, chunk: Json) -> Iterator[Delta]:
        if counts := chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage"):
            self.usage, self.cost = _parse_usage(counts), reported_cost(counts)
        self.fingerprint = chunk.get("system_fingerprint") or self.fingerprint
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            self.progress += any(value for name, value in delta.items() if name != "role")
            yield from self._read_thinking(delta)
            self._refused |= bool(delta.get("refusal"))
            yield from self._read_content(delta.get("content") or delta.get("refusal") or "")
            for piece in delta.get("tool_calls") or ():
                self._extend_call(piece)
            self.finish_reason = choice.get("finish_reason") or self.finish_reason

    def parts(self) -> Iterator[Part]:
        opaque = dict(self._opaque)
        for (key, name), pieces in self._detail_pieces.items():
            self._details[key][name] = "".join(pieces)
        if self._details:
            opaque["details"] = list(self._details.values())
        if any(call.extra for call in self._calls):
            opaque["extras"] = [call.extra for call in self._calls]
        if opaque or self._thinking:
            yield Thinking(text="".join(self._thinking), opaque=opaque)
        if self._text:
            yield Text(text="".join(self._text))
        for call in self._calls:
            arguments = self.parse_arguments("".join(call.arguments))
            yield ToolCall(id=call.id, name=call.name, arguments=arguments)

    def _read_thinking(self, delta: Json) -> Iterator[Delta]:
        thought = ""
        for name in ("reasoning", "reasoning_content"):  # vLLM has sent the same text in both
            if delta.get(name):
                self._opaque["field"], thought = name, delta[name]
        if delta.get("reasoning_content") == "":
            self._opaque.setdefault("field", "reasoning_content")
        details = delta.get("reasoning_details") or ()
        for piece in details:
            key = piece.get("type"), piece.get("index"), piece.get("id")
            self._details[key].update(piece)
            for name in piece.keys() & {"text", "summary", "signature"}:
                self._detail_pieces[key, name].append(piece[name] or "")
        if not thought and "field" not in self._opaque:
            thought = "".join(piece.get("text") or piece.get("summary") or "" for piece in details)
        if thought:
            self._thinking.append(thought)
            yield ThinkingDelta(delta=thought)

    def _read_content(self, content: str | list[Json]) -> Iterator[Delta]:
        """Read a delta's content: a string, or Mistral's list of text and thinking chunks."""
        for piece in [{"text": content}] if isinstance(content, str) else content:
            if signature := piece.get("signature"):
                self._opaque["signature"] = signature
            if thought := _join_text(piece.get("thinking") or ""):
                self._thinking.append(thought)
                yield ThinkingDelta(delta=thought)
            if text := piece.get("text"):
                self._text.append(text)
                yield MessageDelta(delta=text)

    def _extend_call(self, piece: Json) -> None:
        # Some servers give no index, or the same one to all calls. A new id and name start a call.
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        call = self._latest_calls.get(index)
        name, arguments = function.get("name"), function.get("arguments") or ""
        if call is None or (name and call.name and call_id and call_id != call.id):
            call = self._latest_calls[index] = _StreamedCall()
            self._calls.append(call)
        call.id = call.id or call_id or ""
        call.name = name or call.name
        call.extra = piece.get("extra_content") or call.extra
        call.arguments.append(
            arguments if isinstance(arguments, str) else to_json(arguments).decode()
        )


def _join_text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(piece.get("text") or "" for piece in content)


def _parse_usage(counts: Json) -> Usage:
    details = counts.get("prompt_tokens_details") or {}
    elsewhere = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
    cached = [details.get("cached_tokens"), *map(counts.get, elsewhere)]
    return Usage(
        input_tokens=counts.get("prompt_tokens") or 0,
        output_tokens=counts.get("completion_tokens") or 0,
        cache_read_tokens=next(filter(None, cached), 0),
        cache_write_tokens=details.get("cache_write_tokens") or 0,
    )
