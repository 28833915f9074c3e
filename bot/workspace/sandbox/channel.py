"""The bot's end of a sandbox's stream, and the frames that arrive on it.

Nothing that comes out of a sandbox is trusted, so each frame is checked and limited in size.
"""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Literal, TypeVar

import anyio
from anyio.lowlevel import checkpoint
from pydantic import Field, TypeAdapter, ValidationError

from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.api import Excerpt, Frame, Printed
from bot.workspace.inside.protocol import encode_frame
from bot.workspace.sandbox.backend import Launch, Sandbox, SandboxEnded, SandboxSpec

REPLY_SECONDS = 60
"""How long to wait for a reply that takes no real work."""

_MAX_HEADER = 8 << 10
_SHORTEST_SECRET_PREFIX = 3
_AVERAGE_LINE_LENGTH = 80
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")


class DoneFrame(Frame):
    """The program has started, or has finished a request. A worker's result is in the body."""

    type: Literal["ready", "done"]


class DataFrame(Frame):
    """Raw bytes, which the caller knows how to read and must check."""

    type: Literal["data"]


class HostCallFrame(Frame):
    """A host call from the `forkbot` command. The answer must name its ticket."""

    type: Literal["host_call"]
    ticket: int


class _Refusal(Frame):
    type: Literal["refused"]
    reason: str


class RequestRefused(Problem):
    """The sandbox could not do what was asked, and is ready for the next request."""


F = TypeVar("F", bound=Frame)
_FRAME: TypeAdapter[Frame] = TypeAdapter(
    Annotated[
        DoneFrame | DataFrame | Excerpt | Printed | HostCallFrame | _Refusal,
        Field(discriminator="type"),
    ]
)


class SandboxChannel:
    """Sends requests to the program in a sandbox, and reads its replies."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._buffer = bytearray()
        # A lock belongs to a task, but another task may close a generator that holds the turn.
        self._turn = anyio.Semaphore(1)

    @classmethod
    async def open(cls, launch: Launch, spec: SandboxSpec) -> "SandboxChannel":
        """Start a sandbox, and wait until its program is ready."""
        channel = cls(await launch(spec))
        try:
            await channel.receive(DoneFrame, max_wait=10)
        except BaseException:
            await channel.sandbox.kill()
            raise
        return channel

    @classmethod
    @asynccontextmanager
    async def temporary(cls, launch: Launch, spec: SandboxSpec) -> AsyncIterator["SandboxChannel"]:
        """Open a channel to a sandbox that is killed when the block ends."""
        channel = await cls.open(launch, spec)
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
        request: Mapping[str, object],
        expected: type[F],
        body: bytes = b"",
        *,
        max_wait: float = REPLY_SECONDS,
    ) -> F:
        """Send a request that has one reply, and return that reply."""
        await self.send(request, body)
        return await self.receive(expected, max_wait=max_wait)

    async def send(self, request: Mapping[str, object], body: bytes = b"") -> None:
        with anyio.move_on_after(REPLY_SECONDS):
            return await self.sandbox.send(encode_frame(request, body))
        raise SandboxEnded("it stopped listening")

    async def receive(
        self,
        expected: type[F],
        *,
        max_wait: float,
        on_call: Callable[[HostCallFrame], None] | None = None,
    ) -> F:
        """Return the next frame, which must be of the expected type and come in time.

        Host calls that arrive before it go to `on_call`.
        """
        with anyio.move_on_after(max_wait):
            while isinstance(reply := await self._read_frame(), HostCallFrame) and on_call:
                on_call(reply)
                await checkpoint()
            if isinstance(reply, _Refusal):
                raise RequestRefused(reply.reason)
            if not isinstance(reply, expected):
                raise SandboxEnded("it sent the wrong kind of reply")
            return reply
        raise SandboxEnded("it took too long to reply")

    async def read(self, path: str, *, skip_lines: int = 0, max_bytes: int) -> Excerpt:
        """Have the tool server read a part of a file."""
        request = {"type": "read", "path": path, "skip_lines": skip_lines, "max_bytes": max_bytes}
        return await self.ask(request, Excerpt)

    async def run(
        self,
        command: str,
        seconds: float,
        *,
        max_output: int | None = None,
        secrets: Sequence[str] = (),
        on_progress: Callable[[Printed], None] = lambda printed: None,
    ) -> Printed:
        """Have the tool server run a command to its end. `secrets` are those in its variables."""
        request = {"type": "run", "command": command, "timeout": seconds}
        await self.send(request | {"max_output": max_output, "secrets": [*secrets]})
        max_wait = seconds + REPLY_SECONDS
        while (printed := await self.receive(Printed, max_wait=max_wait)).type == "running":
            on_progress(printed)
        return printed

    async def _read_frame(self) -> Frame:
        while (end := self._buffer.find(b"\n", 0, _MAX_HEADER)) < 0:
            if len(self._buffer) >= _MAX_HEADER:
                raise SandboxEnded("it sent a garbled reply")
            self._buffer += await self.sandbox.receive()
        try:
            reply = _FRAME.validate_json(await self._read_exactly(end + 1))
        except ValidationError:
            raise SandboxEnded("it sent a garbled reply") from None
        return reply.model_copy(update={"body": await self._read_exactly(reply.size)})

    async def _read_exactly(self, size: int) -> bytes:
        while len(self._buffer) < size:
            self._buffer += await self.sandbox.receive()
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data


def last_lines(printed: Printed, values: Iterable[str], count: int) -> str:
    """Return the end of a command's output for a post, with the secret `values` masked first."""
    secrets = Secrets(values)
    text = secrets.mask(_COLOURS.sub("", printed.tail.decode(errors="replace")))
    if printed.skipped and secrets.values:  # the sandbox's cut may have split a secret
        text = text[len(secrets.values[0]) :]
    if printed.code is None:  # the command may have printed only half of one
        cut = max((_prefix_at_end(secret, text) for secret in secrets.values), default=0)
        text = text[: len(text) - cut]
    lines = text.replace("```", "'''").strip().splitlines()
    return "\n".join(lines[-count:])[-count * _AVERAGE_LINE_LENGTH :]


def _prefix_at_end(secret: str, text: str) -> int:
    """Return how many of the secret's first characters the text ends with."""
    lengths = range(len(secret), _SHORTEST_SECRET_PREFIX - 1, -1)
    return next((length for length in lengths if text.endswith(secret[:length])), 0)
