"""The contract that each vendor's wire format implements, and the code that the formats share.

A format is a module that satisfies `Wire`. It builds the request and reads the reply, and does no
I/O. `HttpProvider` does the rest for all formats: authentication, retries and errors.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from typing import Any, Literal, Protocol

from pydantic_core import from_json, to_json

from bot.agent.events import MessageDelta, ThinkingDelta
from bot.agent.messages import (
    AssistantMessage,
    Image,
    JsonObject,
    Message,
    Part,
    StopReason,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from bot.agent.tools import Tool
from bot.providers.thinking import ThinkingLevel

Json = dict[str, Any]
Delta = MessageDelta | ThinkingDelta
CacheTtl = Literal["5m", "1h"]
OptionalFeature = Literal["thinking summaries", "automatic caching", "the one-hour cache"]
"""A part of a request that is left out once a server has refused it."""

MISTRAL_CALL_ID = re.compile(r"[A-Za-z0-9]{9}")
_MAX_JSON_DEPTH = 100  # a session log can be read to a depth of 200, its own nesting included


@dataclass(frozen=True)
class ModelRequest:
    """One request to a model, before a wire format has encoded it."""

    model: str
    system: str
    messages: Sequence[Message]
    """The conversation. A wire format gets it after `history.sendable` has repaired it."""
    tools: Sequence[Tool] = ()
    thinking: ThinkingLevel | None = "default"
    """The thinking level, or None for a server that refuses every setting about thinking."""
    cache_key: str = ""
    cache_ttl: CacheTtl | None = None
    """How long Claude should cache the request. With None, it caches nothing."""
    max_output_tokens: int | None = None
    window: int | None = None
    """The model's context window in tokens, if the operator has set it."""
    vendor: str = ""
    """Whose server gets the request, for a format that has dialects."""
    refused_features: frozenset[OptionalFeature] = frozenset()
    """The features that this server or account has refused before."""


@dataclass(frozen=True)
class HistoryRules:
    """What a format allows in a history. `history.sendable` makes a history obey these rules."""

    call_id: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,40}")
    user_after_results: bool = True
    """Whether a user message may directly follow tool results."""
    user_after_user: bool = True
    images_in_results: bool = False
    unsupported_image_types: tuple[str, ...] = ()
    thinking_last: bool = False
    """Whether a reply may end in thinking."""
    thinking_bound: bool = False
    """Whether a signature also covers the parts before it, so that changing one voids it."""
    family: str | None = None
    """The name prefix of models that get each other's thinking, which the vendor then filters."""


class Reader(ABC):
    """Assembles one reply from the chunks of its stream. Each format has a subclass.

    A method may raise ValueError, LookupError, TypeError or AttributeError for a malformed reply,
    and the request is then retried.
    """

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.five_minute_writes = 0
        """How many tokens the server says that it has cached for five minutes only."""
        self.cost: float | None = None
        """The cost in dollars, if the server reports it."""
        self.fingerprint = ""
        """What the server calls its own software, if the format has a field for that."""
        self.finish_reason = ""
        """The vendor's word for why the reply ended. A stream that ends without one is retried."""
        self.refusal_explanation = ""
        """Why the model refused, where the vendor says so apart from the reply's text."""
        self.progress = 0
        """A counter that grows with each chunk that adds to the reply, but not with a ping."""
        self.closed = False
        """Whether the format's last event has come."""

    @abstractmethod
    def feed(self, chunk: Json) -> Iterator[Delta]:
        """Read one chunk, update the attributes above, and yield any new text and thinking."""

    @abstractmethod
    def parts(self) -> Iterator[Part]:
        """Yield the parts of the finished reply, in order."""

    @abstractmethod
    def stop_reason(self) -> StopReason:
        """Translate the vendor's `finish_reason` into a stop reason."""

    def parse_arguments(self, raw: str) -> JsonObject | None:
        """Parse a tool call's arguments. Return None unless they are a whole JSON object."""
        if not raw.strip():
            return None if self.stop_reason() == "length" else {}
        if raw.lstrip().startswith("*** Begin Patch"):  # elsewhere, apply_patch takes no JSON
            return {"input": raw}
        try:
            # Models leave raw line ends in strings, and some servers encode the object twice.
            value = json.loads(raw, strict=False)
            value = json.loads(value, strict=False) if isinstance(value, str) else value
            arguments = from_json(json.dumps(value), allow_inf_nan=False)
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) and is_storable(arguments) else None


class Wire(Protocol):
    """One vendor's wire format, usually a module with these five functions and a constant.

    The reply must be server-sent events that hold JSON. The events' names are not passed on.
    """

    API: str
    """The format's name, as written in `providers.NAME.api` and stored with each reply."""

    def rules(self, model: str) -> HistoryRules:
        """Return what a history for this model may hold."""

    def path(self, model: str) -> str:
        """Return the request's path, relative to the provider's `base_url`."""

    def headers(self, request: ModelRequest, key: str) -> dict[str, str]:
        """Return the request's headers. `key` is empty if it is absent or sent in another way."""

    def body(self, request: ModelRequest) -> Json:
        """Return the request's JSON body, which asks for a streamed reply."""

    def reader(self) -> Reader:
        """Return a new reader for one reply."""


@dataclass(frozen=True)
class ModelCapabilities:
    """The model that a history is sent to, and what that model can read."""

    provider: str
    api: str
    model: str
    rules: HistoryRules
    images: bool = True
    withheld: frozenset[int] = frozenset()
    """The hashes of the images and thinking parts that the model has refused."""
    accepts_thinking: bool = True

    def accepts_image(self, image: Image, message: UserMessage | ToolResult) -> bool:
        readable = self.images and image.media_type not in self.rules.unsupported_image_types
        return readable and not (self.withheld and image_hash(image, message) in self.withheld)

    def can_replay(self, thinking: Thinking, reply: AssistantMessage) -> bool:
        """Return whether thinking from an earlier reply may be sent back to this model.

        The provider must match too, since two providers with one format and one model name still
        sign with different keys.
        """
        family = self.rules.family
        related = family and reply.model.startswith(family) and self.model.startswith(family)
        return (
            self.accepts_thinking
            and reply.api == self.api
            and (reply.model == self.model or bool(related))
            and thinking.opaque.get("provider", self.provider) == self.provider
            and not (self.withheld and thinking_hash(thinking) in self.withheld)
        )


def image_hash(image: Image, message: UserMessage | ToolResult) -> int:
    """Return a hash of an image and its message.

    The message counts so that a refused image is tried again when it is attached or read again.
    """
    call = message.tool_call_id if isinstance(message, ToolResult) else ""
    return hash((image.data, message.content, call))


def thinking_hash(part: Thinking) -> int:
    return hash((part.text, repr(part.opaque)))


def non_empty(**fields: object) -> Json:
    """Return only the fields that hold something. Vendors refuse an empty list, text or null."""
    return {name: value for name, value in fields.items() if value}


def bearer(key: str) -> dict[str, str]:
    """Return the header that sends a key as a bearer token, or no header for an empty key."""
    return {"authorization": f"Bearer {key}"} if key else {}


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def arguments_text(call: ToolCall) -> str:
    """Return a call's arguments as JSON text."""
    return to_json(call.arguments or {}).decode()


def result_text(result: ToolResult) -> str:
    """Return a tool result as text, for a format that has no field to mark a failure.

    A failure of one line is a reason, and gets a prefix. A longer one is a command's output, whose
    first line may report a success, so the mark goes at its end.
    """
    if result.ok:
        return result.content
    if "\n" in result.content:
        return f"{result.content}\n[The call failed.]"
    return f"Failed: {result.content}"


def estimate_input_tokens(request: ModelRequest) -> int:
    """Estimate the size of a request in tokens.

    One estimate is the server's last count plus the bytes that followed, and the other comes from
    the bytes alone. The larger one wins, since some servers do not count what their cache held.
    """
    tools = "".join(f"{tool.description}{tool.schema}" for tool in request.tools)
    estimated = counted = len((request.system + tools).encode()) // 4
    for message in request.messages:
        if isinstance(message, AssistantMessage):
            size = (len(message.text.encode()) + len(to_json(message.tool_calls))) // 4
        else:
            size = len(message.content.encode()) // 4
        estimated, counted = estimated + size, counted + size
        if isinstance(message, AssistantMessage) and message.usage:
            counted = message.usage.input_tokens + message.usage.output_tokens
    return max(estimated, counted)


def reported_cost(usage: Json) -> float | None:
    """Return the dollars in a usage object, where OpenRouter and similar gateways put them.

    With the account's own vendor key (BYOK), `cost` is only the gateway's fee.
    """
    parts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok"):
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    valid = all(isinstance(part, int | float) and 0 <= part < inf for part in parts)
    return sum(parts) if valid else None


def is_storable(value: object, depth: int = _MAX_JSON_DEPTH) -> bool:
    """Return whether parsed JSON can be written to a session log and read back.

    It cannot if it is nested too deeply, or holds a number such as `1e999`, which becomes infinity.
    """
    match value:
        case dict() | list():
            inner = value.values() if isinstance(value, dict) else value
            return depth > 0 and all(is_storable(each, depth - 1) for each in inner)
        case float():
            return isfinite(value)
    return True
