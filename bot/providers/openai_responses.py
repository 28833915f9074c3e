"""OpenAI's Responses format, which Codex speaks too: the request, then the streamed reply."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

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
    arguments_text,
    bearer,
    data_url,
    non_empty,
    reported_cost,
    result_text,
)

API = "openai-responses"

_ITEM_TYPE_BY_DELTA = {
    "response.output_text.delta": "message",
    "response.refusal.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
}
_STOP_REASONS: dict[str, StopReason] = {
    "content_filter": "refusal",
    "failed": "error",
    "cancelled": "error",
}


def rules(model: str) -> HistoryRules:
    return HistoryRules(images_in_results=True)


def path(model: str) -> str:
    return "responses"


def headers(request: ModelRequest, key: str) -> dict[str, str]:
    if request.vendor != "codex":
        return bearer(key)
    session = {"session-id": request.cache_key} if request.cache_key else {}
    codex = {"originator": "forkbot", "openai-beta": "responses=experimental"}
    return bearer(key) | session | codex


def body(request: ModelRequest) -> Json:
    # GPT-6.2 and later read `instructions` after the input, where nothing of them can be cached.
    system = [{"role": "developer", "content": request.system}] if request.system else []
    tools = [
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.schema,
            "strict": False,  # or else every optional argument becomes a required one
        }
        for tool in request.tools
    ]
    return {
        "model": request.model,
        "stream": True,
        "store": False,
        "input": [
            *system,
            *(item for message in request.messages for item in _input_items(message)),
        ],
        **_thinking_fields(request),
        **non_empty(
            tools=tools,
            prompt_cache_key=request.cache_key,
            max_output_tokens=request.vendor != "codex" and request.max_output_tokens,
        ),
    }


def _thinking_fields(request: ModelRequest) -> Json:
    if request.thinking is None or not can_think(request.model):
        return {}
    chosen = effort(request.model, request.thinking)
    shown = chosen != "none" and "thinking summaries" not in request.refused_features
    return {
        "reasoning": non_empty(effort=chosen, summary=shown and "auto"),
        "include": ["reasoning.encrypted_content"],
    }


def _input_items(message: Message) -> Iterator[Json]:
    match message:
        case UserMessage():
            yield {"role": "user", "content": _content(message.content, message.images)}
        case AssistantMessage():
            yield from _reply_items(message)
        case ToolResult():
            text = result_text(message)
            output = _content(text, message.images) if message.images else text
            yield {
                "type": "function_call_output",
                "call_id": message.tool_call_id,
                "output": output,
            }


def _content(text: str, images: Sequence[Image]) -> list[Json]:
    shown = ({"type": "input_image", "image_url": data_url(i), "detail": "auto"} for i in images)
    return [{"type": "input_text", "text": text}, *shown]


def _reply_items(message: AssistantMessage) -> Iterator[Json]:
    """Yield an earlier reply's items, with the labels that `ResponsesReader.parts` kept."""
    labels: Json = {}  # the id, status and phase of the next item, under that item's type
    for part in message.content:
        if "id" in labels.get("message", ()) and not isinstance(part, Text):
            yield _message_item("", labels["message"])  # its reasoning needs even a blank item
        match part:
            case Thinking(opaque={"item": dict(item)}):
                yield item
            case Text():
                yield _message_item(part.text, labels.get("message", {}))
            case ToolCall():
                call = {"call_id": part.id, "name": part.name, "arguments": arguments_text(part)}
                yield {"type": "function_call", **labels.get("function_call", {}), **call}
        labels = part.opaque if isinstance(part, Thinking) else {}


def _message_item(text: str, label: Json) -> Json:
    if "id" not in label:
        plain = {"type": "message", "role": "assistant", "content": text}
        return plain | non_empty(phase=label.get("phase"))
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "role": "assistant",
        "status": "completed",
        "content": content,
    } | label


def reader() -> Reader:
    return ResponsesReader()


@dataclass
class _StreamedItem:
    fields: Json
    pieces: list[str] = field(default_factory=list)
    done: bool = False

    @property
    def kind(self) -> str:
        return str(self.fields["type"])

    @property
    def text(self) -> str:
        if self.kind == "function_call":
            whole = self.fields.get("arguments")
        else:
            held = [*(self.fields.get("summary") or ()), *(self.fields.get("content") or ())]
            whole = "".join(part.get("text") or part.get("refusal") or "" for part in held)
        streamed = "".join(self.pieces)
        return (whole or streamed) if self.done else (streamed or whole or "")


class ResponsesReader(Reader):
    """Assembles a reply from output items, which may be streamed or may arrive whole."""

    def __init__(self) -> None:
        super().__init__()
        self._refused = False
        self._items: list[_StreamedItem] = []
        self._open: dict[tuple[object, str], _StreamedItem] = {}

    def stop_reason(self) -> StopReason:
        if self.finish_reason != "completed":
            return _STOP_REASONS.get(self.finish_reason, "length")
        called = any(item.kind == "function_call" for item in self._items)
        return "refusal" if self._refused else "tool_use" if called else "stop"

    def feed(self, chunk: Json) -> Iterator[Delta]:
        index = chunk.get("output_index")
        match chunk.get("type"):
            case "response.output_item.added":
                self._add(index, chunk["item"])
            case "response.output_item.done":
                yield from self._complete(index, chunk["item"])
            case "response.completed" | "response.incomplete" | "response.failed" | "response.done":
                yield from self._close(chunk["type"].removeprefix("response."), chunk["response"])
            case event if event in _ITEM_TYPE_BY_DELTA:
                self._refused |= event == "response.refusal.delta"
                kind = _ITEM_TYPE_BY_DELTA[event]
                item = self._open.get((index, kind)) or self._add(index, {"type": kind})
                yield from self._extend(item, chunk["delta"])

    def parts(self) -> Iterator[Part]:
        """Yield the parts, keeping each item's label (id, status and phase) in a thinking part.

        An item's id is valid only beside its reasoning. Kept as thinking, both are dropped
        together.
        """
        reasoned = False
        for item in self._items:
            if item.kind == "reasoning":
                whole = {name: value for name, value in item.fields.items() if value is not None}
                # The server stores nothing, so an item that is only an id cannot go back.
                held = whole.get("encrypted_content") or whole.get("content")
                reasoned = item.done and bool(held)
                yield Thinking(text=item.text, opaque={"item": whole} if reasoned else {})
            elif item.kind in ("message", "function_call"):
                names = ("id", "status", "phase") if reasoned else ("phase",)
                if label := {name: item.fields[name] for name in names if item.fields.get(name)}:
                    yield Thinking(text="", opaque={item.kind: label})
                yield Text(text=item.text) if item.kind == "message" else self._call(item)

    def _call(self, item: _StreamedItem) -> ToolCall:
        cut = item.fields.get("status") == "incomplete"
        arguments = None if cut else self.parse_arguments(item.text)
        call_id = item.fields.get("call_id") or ""
        return ToolCall(id=call_id, name=item.fields["name"], arguments=arguments)

    def _add(self, index: object, fields: Json) -> _StreamedItem:
        self.progress += 1
        self._items.append(item := _StreamedItem(fields))
        self._open[index, item.kind] = item
        return item

    def _extend(self, item: _StreamedItem, piece: str) -> Iterator[Delta]:
        if not piece:
            return
        self.progress += 1
        item.pieces.append(piece)
        if item.kind == "message":
            yield MessageDelta(delta=piece)
        elif item.kind == "reasoning":
            yield ThinkingDelta(delta=piece)

    def _complete(self, index: object, fields: Json) -> Iterator[Delta]:
        item = self._open.get((index, fields["type"])) or self._add(index, fields)
        del self._open[index, item.kind]
        item.fields, item.done = fields, True
        if item.kind == "message":
            self._refused |= any(part.get("refusal") for part in fields.get("content") or ())
        if item.kind in _ITEM_TYPE_BY_DELTA.values() and not item.pieces:  # it came whole
            yield from self._extend(item, item.text)

    def _close(self, event: str, response: Json) -> Iterator[Delta]:
        # Codex leaves `output` empty, and some other servers send items nowhere else.
        known = len(self._items)
        for index, fields in enumerate(response.get("output") or ()):
            if index >= known or (index, fields["type"]) in self._open:
                yield from self._complete(index, fields)
        if counts := response.get("usage"):
            details = counts.get("input_tokens_details") or {}
            self.cost = reported_cost(counts)
            self.usage = Usage(
                input_tokens=counts.get("input_tokens") or 0,
                output_tokens=counts.get("output_tokens") or 0,
                cache_read_tokens=details.get("cached_tokens") or 0,
                cache_write_tokens=details.get("cache_write_tokens") or 0,
            )
        reason = (response.get("incomplete_details") or {}).get("reason")
        self.finish_reason = reason or response.get("status") or event.replace("done", "completed")
        self.closed = True
