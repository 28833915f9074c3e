"""What a wire format must say so that the HTTP layer can do the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic_core import to_json

from bot.agent.messages import Image, Message, ToolCall, ToolResult
from bot.agent.tools import Tool
from bot.providers.readers.reader import Json, Reader
from bot.providers.recipient import Rules
from bot.providers.thinking import ThinkingLevel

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
