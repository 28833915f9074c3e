"""The bot's end of a sandbox's stream. Nothing that comes out of a sandbox is trusted.

The end of a command's output, fit for a post. Secrets are masked before any cut.
"""

import re
import signal
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Literal, TypeVar

import anyio
from anyio.lowlevel import checkpoint
from pydantic import Field, TypeAdapter, ValidationError

from bot.agent.messages import Frozen, JsonObject
from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.inside import frames
from bot.workspace.inside.places import SAVED_OUTPUT
from bot.workspace.sandbox.backend import Launch, Sandbox, SandboxEnded, SandboxSpec

MAX_BODY = 16 << 20
PATIENCE_SECONDS = 60
"""For a reply that takes no real work."""
_MAX_HEADER = 8 << 10


class Reply(Frozen):
    size: int = Field(ge=0, le=MAX_BODY)
    body: bytes = b""


class Done(Reply):
    type: Literal["ready", "done"]


class Saved(Reply):
    type: Literal["saved"]
    checkpoint: str = Field(pattern=r"^[0-9a-f]{40}$")


class Data(Reply):
    """A body that whoever asked for it knows how to read, and must check."""

    type: Literal["data"]


class Excerpt(Reply):
    """Part of a file."""

    type: Literal["excerpt"]
    binary: bool
    more: bool
    lines: int | None
    """In the whole file, unless it is too big to count them."""


class Printed(Reply):
    """A command's output so far, as a terminal would show it.

    Of a long one, the body holds two ends of equal length.
    """

    type: Literal["running", "finished"]
    skipped: int = Field(ge=0)
    """How many bytes are missing between the two ends."""
    code: int | None = None
    """A command that finished without an exit code ran out of time."""
    flooded: bool = False
    """It was killed for printing too much."""
    flooded_earlier: bool = False
    """What an earlier command left in the background has printed too much since."""
    saved_path: str | None = Field(None, pattern=rf"^{SAVED_OUTPUT}/[0-9a-f]{{8}}\.txt$")
    """The file in the sandbox that holds the first `saved_size` bytes of a long output."""
    saved_size: int = 0

    @property
    def head(self) -> bytes:
        """From the start, as far as nothing is missing."""
        return self.body[: len(self.body) // 2] if self.skipped else self.body

    @property
    def tail(self) -> bytes:
        """Up to the end, as far as nothing is missing."""
        return self.body[len(self.body) // 2 :] if self.skipped else self.body

    @property
    def outgrew_a_file(self) -> bool:
        return self.code == 128 + signal.SIGXFSZ


class Call(Reply):
    """An errand from the `forkbot` command. The answer names its ticket."""

    type: Literal["errand"]
    ticket: int


class _Refusal(Reply):
    type: Literal["refused"]
    reason: str


class RequestRefused(Problem):
    """The sandbox could not do what was asked, and is ready for the next request."""


R = TypeVar("R", bound=Reply)
_REPLY: TypeAdapter[Reply] = TypeAdapter(
    Annotated[
        Done | Saved | Data | Excerpt | Printed | Call | _Refusal, Field(discriminator="type")
    ]
)


class Channel:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._buffer = bytearray()
        # Not a lock, which belongs to a task: another task may close a generator that holds it.
        self._turn = anyio.Semaphore(1)

    @classmethod
    async def open(cls, launch: Launch, plan: SandboxSpec) -> "Channel":
        channel = cls(await launch(plan))
        try:
            await channel.receive(Done, patience=10)
        except BaseException:
            await channel.sandbox.kill()
            raise
        return channel

    @classmethod
    @asynccontextmanager
    async def for_a_while(cls, launch: Launch, plan: SandboxSpec) -> AsyncIterator["Channel"]:
        """To a sandbox that ends with the block."""
        channel = await cls.open(launch, plan)
        try:
            yield channel
        finally:
            await channel.sandbox.kill()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Hold the stream for one request. Leaving early, for any reason, kills the sandbox."""
        async with self._turn:
            try:
                yield
            except RequestRefused:
                raise
            except BaseException:
                await self.sandbox.kill()
                raise

    async def ask(
        self,
        request: JsonObject,
        expected: type[R],
        body: bytes = b"",
        *,
        patience: float = PATIENCE_SECONDS,
    ) -> R:
        """For a request that has one reply."""
        await self.send(request, body)
        return await self.receive(expected, patience=patience)

    async def send(self, request: JsonObject, body: bytes = b"") -> None:
        with anyio.move_on_after(PATIENCE_SECONDS):
            return await self.sandbox.send(frames.encode(request, body))
        raise SandboxEnded("it stopped listening")

    async def receive(
        self, expected: type[R], *, patience: float, on_call: Callable[[Call], None] | None = None
    ) -> R:
        with anyio.move_on_after(patience):
            while isinstance(reply := await self._frame(), Call) and on_call:
                on_call(reply)
                await checkpoint()
            if isinstance(reply, _Refusal):
                raise RequestRefused(reply.reason)
            if not isinstance(reply, expected):
                raise SandboxEnded("it sent the wrong kind of reply")
            return reply
        raise SandboxEnded("it took too long to reply")

    async def read(self, path: str, *, skip_lines: int = 0, max_bytes: int) -> Excerpt:
        """Have the helper read a part of a file."""
        part: JsonObject = {"skip_lines": skip_lines, "max_bytes": max_bytes}
        return await self.ask({"type": "read", "path": path, **part}, Excerpt)

    async def run(
        self,
        command: str,
        seconds: float,
        *,
        max_output: int | None = None,
        secrets: Sequence[str] = (),
        on_progress: Callable[[Printed], None] = lambda printed: None,
    ) -> Printed:
        """Have the helper run a command to its end. `secrets` are those of its own variables."""
        request: JsonObject = {"type": "run", "command": command, "timeout": seconds}
        await self.send(request | {"max_output": max_output, "secrets": [*secrets]})
        patience = seconds + PATIENCE_SECONDS
        while (printed := await self.receive(Printed, patience=patience)).type == "running":
            on_progress(printed)
        return printed

    async def _frame(self) -> Reply:
        while (end := self._buffer.find(b"\n", 0, _MAX_HEADER)) < 0:
            if len(self._buffer) >= _MAX_HEADER:
                raise SandboxEnded("it sent a garbled reply")
            self._buffer += await self.sandbox.receive()
        try:
            reply = _REPLY.validate_json(await self._take(end + 1))
        except ValidationError:
            raise SandboxEnded("it sent a garbled reply") from None
        return reply.model_copy(update={"body": await self._take(reply.size)})

    async def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            self._buffer += await self.sandbox.receive()
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data


_SHORTEST_PIECE = 3
_LINE_CHARACTERS = 80  # on average
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")


def last_lines(printed: Printed, values: Iterable[str], count: int) -> str:
    secrets = Secrets(values)
    text = secrets.mask(_COLOURS.sub("", printed.tail.decode(errors="replace")))
    if printed.skipped and secrets.values:  # the sandbox's cut may have split one
        text = text[len(secrets.values[0]) :]
    if printed.code is None:  # and the command may have got only half way through one
        text = text[: len(text) - max((_begun(s, text) for s in secrets.values), default=0)]
    lines = text.replace("```", "'''").strip().splitlines()
    return "\n".join(lines[-count:])[-count * _LINE_CHARACTERS :]


def _begun(secret: str, text: str) -> int:
    """How much of the secret's start the text ends with."""
    lengths = range(len(secret), _SHORTEST_PIECE - 1, -1)
    return next((length for length in lengths if text.endswith(secret[:length])), 0)
