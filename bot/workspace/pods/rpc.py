"""Calls the methods of Protocols across a `Connection`, in both directions.

Each side exposes objects under numbers, each with the Protocol that the other side may call. The
Protocol's annotations are the schema of the arguments and of the result. A method is one of three
kinds:

- An `async` one returns its result. Cancelling the call cancels the method.
- One whose first parameter is a `Channel` also exchanges messages with its caller while it runs.
- One that is not `async` has no reply. It has run before anything that was sent after it.
"""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cache
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast, get_type_hints

import anyio
from anyio.abc import ByteStream

from bot.problem import Problem, explain
from bot.workspace.pods.connection import BROKEN, Connection, ConnectionLost, ProtocolError, Stream
from bot.workspace.pods.encoding import Codec, Garbled, checked

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

CHUNK_BYTES = 256 << 10
"""The most raw bytes that go in one message, so that other streams get their turns."""

_MAX_ERROR_LENGTH = 10_000
_Request = tuple[int, str, dict[str, Any]]
"""The number of an object, the method as `Protocol.name`, and its arguments."""
_Outcome = tuple[str | None, Any]
"""None and the result, or the name of a `Problem`'s class and its text."""


class Channel(Generic[R]):
    """One end of a call in progress."""

    def __init__(self, peer: "Peer", stream: Stream, result_type: Any = None) -> None:
        self._peer = peer
        self._stream = stream
        self._result_type = result_type

    async def send(self, value: object) -> None:
        await self._stream.send(self._peer.codec.encode(value))
        if self._stream.outcome is not None:
            await self.result()  # if the method has failed, that says why nobody is reading

    async def send_bytes(self, data: bytes) -> None:
        """Send raw bytes, in as many messages as they need."""
        for start in range(0, len(data), CHUNK_BYTES):
            await self.send(data[start : start + CHUNK_BYTES])

    def send_now(self, value: object) -> None:
        """Send a small value, whether or not the other side has room for it."""
        self._stream.send_now(self._peer.codec.encode(value))

    async def receive(self, kind: type[T]) -> T:
        """Return the next message, which must come before the method ends."""
        try:
            return cast(T, self._peer.codec.decode(await self._stream.receive(), kind))
        except anyio.EndOfStream:
            await self.result()
            raise CallEnded from None

    async def result(self) -> R:
        """Wait for the end of the method that was called. Return its result, or raise its error."""
        error, value = self._peer.codec.decode(await self._stream.wait_for_end(), _Outcome)
        if error is None:
            return cast(R, checked(value, self._result_type))
        raise self._peer.errors.get(error, Problem)(checked(value, str)[:_MAX_ERROR_LENGTH])

    async def follow(self, kind: type[T], on_message: Callable[[T], None]) -> R:
        """Pass on each message, and then return the method's result."""
        with suppress(CallEnded):
            while True:
                on_message(await self.receive(kind))
        return await self.result()


class CallEnded(Garbled):
    """A method has returned, where a further message was expected of it."""


class ChannelBytes(ByteStream):
    """A channel as a stream of bytes. An empty message ends one direction."""

    def __init__(self, channel: Channel[Any]) -> None:
        self._channel = channel
        self._unread = b""
        self._has_ended = False

    async def send(self, item: bytes) -> None:
        with _as_broken_stream():
            await self._channel.send_bytes(item)

    async def send_eof(self) -> None:
        self._channel.send_now(b"")

    async def receive(self, max_bytes: int = CHUNK_BYTES) -> bytes:
        if not (self._unread or self._has_ended):
            with _as_broken_stream(), suppress(CallEnded):
                self._unread = await self._channel.receive(bytes)
        if not self._unread:
            self._has_ended = True
            raise anyio.EndOfStream
        data, self._unread = self._unread[:max_bytes], self._unread[max_bytes:]
        return data

    async def aclose(self) -> None:
        await self.send_eof()


@contextmanager
def _as_broken_stream() -> Iterator[None]:
    try:
        yield
    except Problem as problem:
        raise anyio.BrokenResourceError from problem


class Remote:
    """The objects that the other side has exposed under one number."""

    def __init__(self, peer: "Peer", number: int) -> None:
        self._peer = peer
        self._number = number

    async def call(
        self,
        method: Callable[Concatenate[Any, P], Awaitable[R]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        async with self._peer.connection.open(self._request(method, args, kwargs)) as stream:
            return await Channel[R](self._peer, stream, _hints(method)["return"]).result()

    @asynccontextmanager
    async def open(
        self,
        method: Callable[Concatenate[Any, Channel[Any], P], Awaitable[R]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> AsyncIterator[Channel[R]]:
        """Call a method that has a channel. If it outlasts the block, it is cancelled."""
        async with self._peer.connection.open(self._request(method, args, kwargs)) as stream:
            yield Channel(self._peer, stream, _hints(method)["return"])

    def post(
        self, method: Callable[Concatenate[Any, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        self._peer.connection.post(self._request(method, args, kwargs))

    def _request(
        self, method: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
    ) -> bytes:
        arguments = dict(zip(_parameters(method), args, strict=False)) | kwargs
        return self._peer.codec.encode([self._number, method.__qualname__, arguments])


class Peer:
    """One side of a connection: what it exposes, and its way to what the other side does."""

    def __init__(
        self, connection: Connection, codec: Codec, errors: Sequence[type[Problem]]
    ) -> None:
        """A `Problem` crosses as the first class in `errors` that it belongs to."""
        self.connection = connection
        self.codec = codec
        self.errors = {each.__name__: each for each in errors}
        self.before_outcome: Callable[[int], None] = lambda number: None
        """Gets an object's number when a call of it has ended, before the caller learns that."""
        self._exposed: dict[tuple[int, str], tuple[object, object]] = {}

    async def run(self) -> str:
        """Serve the other side until the connection ends, and return how it ended."""
        return await self.connection.run(self._serve, self._on_post)

    def remote(self, number: int) -> Remote:
        return Remote(self, number)

    def expose(self, number: int, protocol: type, target: object) -> None:
        self._exposed[number, protocol.__name__] = protocol, target

    def withdraw(self, number: int, protocol: type) -> None:
        self._exposed.pop((number, protocol.__name__), None)

    async def _serve(self, message: bytes, stream: Stream) -> bytes:
        number = None
        try:
            number, name, arguments = self.codec.decode(message, _Request)
            work = self._call(number, name, arguments, Channel(self, stream))
            return self.codec.encode([None, await work])
        except Exception as error:
            name = next((n for n, kind in self.errors.items() if isinstance(error, kind)), "")
            text = str(error) if isinstance(error, OSError) else explain(error)
            return self.codec.encode([name, text])
        finally:
            if number is not None:
                self.before_outcome(number)

    def _on_post(self, message: bytes) -> None:
        try:
            number, name, arguments = self.codec.decode(message, _Request)
            self._call(number, name, arguments, None)
        except Garbled:
            raise ProtocolError("it sent a garbled message") from None
        except Exception as error:  # there is no caller to tell
            explain(error)

    def _call(
        self, number: int, name: str, arguments: dict[str, Any], channel: Channel[Any] | None
    ) -> Any:
        """Call an exposed method with checked arguments. Without a channel it must not wait."""
        protocol_name, _, member = name.partition(".")
        if (number, protocol_name) not in self._exposed:
            raise ConnectionLost
        protocol, target = self._exposed[number, protocol_name]
        method = vars(protocol).get(member)
        if member.startswith("_") or not inspect.isfunction(method):
            raise Garbled
        is_right_kind = inspect.iscoroutinefunction(method) == (channel is not None)
        if not (is_right_kind and _required(method) <= arguments.keys() <= {*_parameters(method)}):
            raise Garbled
        hints = _hints(method)
        values = {key: checked(value, hints[key]) for key, value in arguments.items()}
        return getattr(target, member)(*[channel] * ("channel" in hints), **values)


@cache
def _hints(method: Callable[..., object]) -> dict[str, Any]:
    return get_type_hints(method, include_extras=True)


@cache
def _parameters(method: Callable[..., object]) -> list[str]:
    return [name for name in _hints(method) if name not in ("channel", "return")]


@cache
def _required(method: Callable[..., object]) -> set[str]:
    declared = inspect.signature(method).parameters
    return {name for name in _parameters(method) if declared[name].default is declared[name].empty}


async def pump(one: ByteStream, other: ByteStream) -> None:
    """Copy bytes both ways, until `other` has sent its last or either stream breaks."""

    async def pass_input() -> None:
        with suppress(*BROKEN):
            async for data in one:
                with suppress(*BROKEN):  # it may have stopped reading, and still have more to say
                    await other.send(data)
            with suppress(*BROKEN):
                await other.send_eof()
            return
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(pass_input)
        with suppress(*BROKEN):
            async for data in other:
                await one.send(data)
            await one.send_eof()
        tasks.cancel_scope.cancel()
