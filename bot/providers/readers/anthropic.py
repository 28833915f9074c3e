"""The stream of Anthropic's Messages format."""

from collections import defaultdict
from collections.abc import Iterator

from bot.agent.events import MessageDelta, ThinkingDelta
from bot.agent.messages import Part, StopReason, Text, Thinking, ToolCall, Usage
from bot.providers.readers.reader import Delta, Json, Reader, reported_cost

_STOPS: dict[str, StopReason] = {
    "tool_use": "tool_use",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "error",
}


class AnthropicReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = defaultdict(int)
        self._starts: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)

    def stop_reason(self) -> StopReason:
        return _STOPS.get(self.finish, "stop")

    def feed(self, chunk: Json) -> Iterator[Delta]:
        match chunk.get("type"):
            case "message_start":
                self._count(chunk["message"].get("usage"))
            case "content_block_start":
                self.progress += 1
                self._starts[chunk["index"]] = chunk["content_block"]
                yield from self._extend(chunk["index"], chunk["content_block"])
            case "content_block_delta":
                yield from self._extend(chunk["index"], chunk["delta"])
            case "message_delta":
                self._count(chunk.get("usage"))
                self.finish = chunk["delta"].get("stop_reason") or self.finish
                details = chunk["delta"].get("stop_details") or {}
                self.explanation = str(details.get("explanation") or self.explanation)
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

    def _extend(self, index: int, fields: Json) -> Iterator[Delta]:
        for name in ("text", "thinking", "signature", "partial_json"):
            if piece := fields.get(name):
                self.progress += 1
                self._pieces[index, name].append(piece)
        if text := fields.get("text"):
            yield MessageDelta(delta=text)
        if thinking := fields.get("thinking"):
            yield ThinkingDelta(delta=thinking)

    def _count(self, counts: Json | None) -> None:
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
