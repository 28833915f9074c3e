"""Whom a history is for, and what they can read.

What every reader does.

What a wire format must say so that the HTTP layer can do the rest.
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

MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")


@dataclass(frozen=True)
class Rules:
    """Where the formats differ on what a history may hold."""

    call_id: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,40}")
    user_after_results: bool = True
    user_after_user: bool = True
    images_in_results: bool = False
    unreadable_images: tuple[str, ...] = ()
    thinking_last: bool = False
    """Whether a reply may end in thinking."""
    thinking_bound: bool = False
    """Whether a signature also covers the parts before it, so that changing one voids it."""
    family: str | None = None
    """Models whose names start with this get each other's thinking: the vendor sorts it out."""


@dataclass(frozen=True)
class ModelCapabilities:
    provider: str
    api: str
    model: str
    rules: Rules
    images: bool = True
    withheld: frozenset[int] = frozenset()
    """The marks of images and thinking that it has refused."""
    takes_thinking: bool = True

    def sees(self, image: Image, message: UserMessage | ToolResult) -> bool:
        readable = self.images and image.media_type not in self.rules.unreadable_images
        return readable and not (self.withheld and image_mark(image, message) in self.withheld)

    def signed(self, thinking: Thinking, reply: AssistantMessage) -> bool:
        """Two providers with one format and one model name still have different keys."""
        family = self.rules.family
        related = family and reply.model.startswith(family) and self.model.startswith(family)
        return (
            self.takes_thinking
            and reply.api == self.api
            and (reply.model == self.model or bool(related))
            and thinking.opaque.get("provider", self.provider) == self.provider
            and not (self.withheld and thinking_mark(thinking) in self.withheld)
        )


def image_mark(image: Image, message: UserMessage | ToolResult) -> int:
    """With its message, so that an image that is attached or read again is tried again."""
    call = message.tool_call_id if isinstance(message, ToolResult) else ""
    return hash((image.data, message.content, call))


def thinking_mark(part: Thinking) -> int:
    return hash((part.text, repr(part.opaque)))


Json = dict[str, Any]
Delta = MessageDelta | ThinkingDelta

_MOST_LEVELS = 100  # a log's reader takes 200, its own included


def is_storable(value: object, levels: int = _MOST_LEVELS) -> bool:
    """JSON can be read that cannot be written again: `1e999` becomes infinity."""
    match value:
        case dict() | list():
            inner = value.values() if isinstance(value, dict) else value
            return levels > 0 and all(is_storable(each, levels - 1) for each in inner)
        case float():
            return isfinite(value)
    return True


def reported_cost(usage: Json) -> float | None:
    """Return the dollars in a usage object, where OpenRouter and similar gateways put them.

    With the account's own vendor key (BYOK), `cost` is only the gateway's fee.
    """
    parts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok"):
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    valid = all(isinstance(part, int | float) and 0 <= part < inf for part in parts)
    return sum(parts) if valid else None


class Reader(ABC):
    """Puts one response together from its chunks."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.five_minute_writes = 0
        """The tokens that the server says it has cached for five minutes only."""
        self.cost: float | None = None
        """In dollars, if the server reports it."""
        self.fingerprint = ""
        """What the server calls its own software, if the format has a field for that."""
        self.finish = ""
        """The vendor's word for why the reply ended."""
        self.explanation = ""
        """Of a refusal, where the vendor gives one apart from the text."""
        self.progress = 0
        """Grows with each chunk that adds to the reply, and not with a ping."""
        self.closed = False
        """Whether the format's last event has come."""

    @abstractmethod
    def feed(self, chunk: Json) -> Iterator[Delta]: ...

    @abstractmethod
    def parts(self) -> Iterator[Part]: ...

    @abstractmethod
    def stop_reason(self) -> StopReason:
        """What `finish` means."""

    def parse_arguments(self, raw: str) -> JsonObject | None:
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


Extra = Literal["thinking summaries", "automatic caching", "the one-hour cache"]
CacheTtl = Literal["5m", "1h"]


@dataclass(frozen=True)
class Request:
    model: str
    system: str
    messages: Sequence[Message]
    """A wire format gets them as `history.sendable` leaves them."""
    tools: Sequence[Tool] = ()
    thinking: ThinkingLevel | None = "default"
    """None for a server that refuses every word about thinking."""
    cache_key: str = ""
    cache_ttl: CacheTtl | None = None
    """How long Claude should cache the request. With None, it caches nothing."""
    max_output_tokens: int | None = None
    window: int | None = None
    """In tokens, if the operator has set it."""
    vendor: str = ""
    """Whose server it is, for a format that has dialects."""
    unwanted: frozenset[Extra] = frozenset()
    """What this server or account has refused."""


class Wire(Protocol):
    """A module that knows one vendor's format."""

    API: str

    def rules(self, model: str) -> Rules: ...

    def path(self, model: str) -> str: ...

    def headers(self, request: Request, key: str) -> dict[str, str]: ...

    def body(self, request: Request) -> Json: ...

    def reader(self) -> Reader: ...


def filled(**fields: object) -> Json:
    """Only the fields that hold something: vendors refuse an empty list, text or null."""
    return {name: value for name, value in fields.items() if value}


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def arguments_text(call: ToolCall) -> str:
    return to_json(call.arguments or {}).decode()


def result_text(result: ToolResult) -> str:
    """For a format that has no field to mark a failure.

    A reason takes one line. More lines are a command's output, whose first may report a success.
    """
    if result.ok:
        return result.content
    if "\n" in result.content:
        return f"{result.content}\n[The call failed.]"
    return f"Failed: {result.content}"
