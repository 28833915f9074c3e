"""What a test can make the model do."""

import json
from dataclasses import dataclass, field


class Say:
    """A streamed reply. A piece is a str, Call, Think, Pings, Cut, Break, or an Event to wait for.

    `stop` is "length" or "refusal" for a reply that does not end in the ordinary way.
    Mistral has no mark for a refusal, so there it looks like any other answer.
    In chat completions and for Anthropic, `usage` adds to or replaces the usual figures.
    In chat completions, None leaves all out.
    """

    def __init__(self, *pieces, stop=None, usage=()):
        self.pieces = pieces
        self.usage = usage
        calls = [piece for piece in pieces if isinstance(piece, Call)]
        if any(isinstance(call, CutCall) for call in calls):
            self.stop = stop or "length"
        else:
            self.stop = stop or ("tool" if calls else "end")


class Call:
    def __init__(self, name, /, **arguments):
        self.name = name
        self.arguments = arguments

    @property
    def written(self):
        return json.dumps(self.arguments)


class CutCall(Call):
    """A call that the output limit stops halfway. Gemini sends whole calls only, so it omits it."""

    @property
    def written(self):
        whole = super().written
        return whole[: len(whole) // 2]


@dataclass
class Think:
    """Reasoning. Its text is held back if the request sets up thinking and asks for no summary."""

    text: str


@dataclass
class Pings:
    """For this long the model thinks, and the vendor only shows that it is still there."""

    seconds: float
    ping: bytes = b": keep-alive\n\n"


class Cut:
    """The connection is dropped here."""


@dataclass
class Break:
    """The vendor reports an error here, after its 200, and ends the stream.

    It is an overload or a server error, unless `code` gives another of the vendor's words.
    Mistral only sets the finish reason `error`, so the message does not reach its client.
    """

    message: str = "Overloaded"
    code: str | None = None


@dataclass
class Fail:
    """An HTTP error with a body in the vendor's shape. `code` is a word like insufficient_quota."""

    status: int
    message: str = ""
    retry_after: float | str | None = None
    code: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Raw:
    """Exactly these bytes, written one chunk at a time."""

    chunks: list[bytes]
    status: int = 200
    headers: dict[str, str] = field(default_factory=lambda: {"content-type": "text/event-stream"})
