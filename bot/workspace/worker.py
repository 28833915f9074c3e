"""Starts the worker in a sandbox and calls its operations, which `inside/worker/main.py` lists.

The worker runs none of the model's programs, but it reads the model's files. So every result is
checked against the type that the caller expects.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter

from bot.workspace.api import Frame
from bot.workspace.sandbox.backend import Launch, Mount, SandboxEnded, SandboxSpec
from bot.workspace.sandbox.channel import DataFrame, DoneFrame, SandboxChannel

ObjectId = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
"""The id of a git object."""

T = TypeVar("T")

_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class TooMuchData(SandboxEnded):
    """An operation sent more raw bytes than its caller allows."""


class Worker:
    """A running worker. A call raises `RequestRefused` if the worker says why it cannot comply."""

    def __init__(self, channel: SandboxChannel, timeout: float) -> None:
        self.channel = channel
        self._timeout = timeout

    @classmethod
    @asynccontextmanager
    async def start(
        cls,
        launch: Launch,
        mounts: Sequence[Mount],
        *,
        timeout: float,
        files: Mapping[str, bytes] = {},
        env: Mapping[str, str] = {},
    ) -> AsyncIterator["Worker"]:
        """Run a worker for the block. `mounts` are all that it sees of the bot's folders.

        `timeout` is how many seconds it may take to send each frame.
        """
        spec = SandboxSpec("worker", mounts, files, ignores_modes=True, env=env)
        async with SandboxChannel.temporary(launch, spec) as channel:
            yield cls(channel, timeout)

    async def call(self, operation: str, result_type: type[T], /, **arguments: object) -> T:
        """Run an operation and return its result. The arguments must be fit for JSON."""
        result, _ = await self.download(operation, result_type, 0, **arguments)
        return result

    async def download(
        self,
        operation: str,
        result_type: type[T],
        max_bytes: int,
        body: bytes = b"",
        /,
        **arguments: object,
    ) -> tuple[T, bytes]:
        """Run an operation, and return its result and the raw bytes that it sends before that."""
        await self.channel.send({"type": operation, **arguments}, body)
        return await self.receive(result_type, max_bytes)

    async def stream(self, operation: str, body: bytes) -> AsyncGenerator[bytes, None]:
        """Run an operation that has no result, and yield its raw bytes as they come."""
        await self.channel.send({"type": operation}, body)
        while isinstance(
            frame := await self.channel.receive(Frame, max_wait=self._timeout), DataFrame
        ):
            yield frame.body

    async def upload(self, operation: str, body: bytes, /, **arguments: object) -> None:
        """Run an operation that takes raw bytes and has no result."""
        await self.channel.ask(
            {"type": operation, **arguments}, DoneFrame, body, max_wait=self._timeout
        )

    async def receive(self, result_type: type[T], max_bytes: int = 0) -> tuple[T, bytes]:
        """Return the worker's next result, and the raw bytes that come before it."""
        data = bytearray()
        while isinstance(
            frame := await self.channel.receive(Frame, max_wait=self._timeout), DataFrame
        ):
            data += frame.body
            if len(data) > max_bytes:
                raise TooMuchData("it sent too much")
        if not isinstance(frame, DoneFrame):
            raise SandboxEnded("it sent the wrong kind of reply")
        try:
            # Pydantic's own parser rejects the lone surrogates of a file name that is not UTF-8.
            result: T = _adapter(result_type).validate_python(json.loads(frame.body))
        except (ValueError, RecursionError):
            raise SandboxEnded("a garbled reply") from None
        return result, bytes(data)
