"""A conversation, in a form that belongs to no vendor."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

JsonObject = dict[str, JsonValue]
StopReason = Literal["stop", "tool_use", "length", "refusal", "error", "aborted"]


class Frozen(BaseModel):
    """The base of messages, events and log entries: immutable, and with no unknown fields."""

    # A class's validator takes memory, so it is built only when the class is first used.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @field_validator("*")
    @classmethod
    def _mend_text(cls, value: object) -> object:
        """Replace lone surrogates, as in an undecodable file name, which JSON cannot carry."""
        if isinstance(value, str) and not value.isascii():
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return value


class Text(Frozen):
    type: Literal["text"] = "text"
    text: str


class Thinking(Frozen):
    """The model's reasoning, as far as the vendor shows it."""

    type: Literal["thinking"] = "thinking"
    text: str
    opaque: JsonObject = {}
    """What the vendor wants back with it, such as a signature. Only its provider reads this."""


class ToolCall(Frozen):
    id: str
    name: str
    arguments: JsonObject | None
    """None when the model's arguments were not a whole JSON object. Such a call never runs."""


Part = Text | Thinking | ToolCall


class Usage(Frozen):
    """The tokens of one request and its reply."""

    input_tokens: int = 0
    """All input, the cached part included."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = Field(0, exclude=True)
    """The part of the writes that is cached for an hour. It sets the cost, and is not stored."""


class Image(Frozen):
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: str
    """The image's bytes in base64."""


class UserMessage(Frozen):
    role: Literal["user"] = "user"
    content: str
    images: tuple[Image, ...] = ()


class Reminder(UserMessage):
    """A prompt that the loop writes itself. It is stored and sent like any other."""


class AssistantMessage(Frozen):
    role: Literal["assistant"] = "assistant"
    content: tuple[Part, ...]
    stop_reason: StopReason
    usage: Usage | None = None
    api: str = ""
    """The wire format that carried this reply. Its thinking is valid only for this and `model`."""
    model: str = ""
    reported_cost: float | None = Field(None, exclude=True)
    """The cost in dollars, if the server gave it. It is stored with the spending, not here."""

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content if isinstance(part, Text))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.content if isinstance(part, ToolCall)]


class ToolResult(Frozen):
    role: Literal["tool"] = "tool"
    tool_call_id: str
    name: str
    ok: bool
    content: str
    images: tuple[Image, ...] = ()

    @classmethod
    def failed(cls, call: ToolCall, reason: str) -> "ToolResult":
        return cls(tool_call_id=call.id, name=call.name, ok=False, content=reason)


Message = Annotated[UserMessage | AssistantMessage | ToolResult, Field(discriminator="role")]
