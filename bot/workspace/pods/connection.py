"""The one connection between the bot and a pod, which carries many streams at once.

Either side may open a stream, and the other side ends it. Each stream has its own flow control, so
a download that nobody reads holds up no tool call.
"""

import struct
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from enum import IntEnum
from itertools import count

import anyio
from anyio.abc import ByteStream, TaskGroup

from bot.problem import Problem

MAX_MESSAGE = 128 << 20
HEARTBEAT_SECONDS = 4
CLOSED, SILENT = "was closed", "fell silent"
"""The two usual ways in which a connection ends."""
BROKEN = (
    OSError,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.EndOfStream,
    anyio.IncompleteRead,
)
"""What a socket raises when its other end has gone."""

_HEADER = struct.Struct("!BQI")
"""A frame's kind, its stream's number, and the size of the payload that follows."""
_SILENT_BEATS = 5
_WINDOW = 1 << 20
"""A sender waits while this much of one stream is unread."""
_MESSAGE_COST = 1 << 10
"""What each message counts for besides its bytes, so that empty ones have a limit too."""
_MAX_HELD = 2 * MAX_MESSAGE
"""The most that the bot keeps of what a pod has sent, and of the replies that it has not read."""
_MAX_STREAMS = 2048
_CANCEL_SECONDS = 10


class _Kind(IntEnum):
    OPEN = 1
    DATA = 2
    READ = 3
    """So many bytes of the stream have been read."""
    CANCEL = 4
    END = 5
    POST = 6
    HEARTBEAT = 7


class ConnectionLost(Problem):
    """The connection has ended, and every stream with it."""

    def __init__(self) -> None:
        super().__init__("The connection between forkbot and the pod has ended.")


class ProtocolError(Exception):
    """The other side sent what it must not. That ends the connection."""


class Stream:
    """One exchange of messages. One task at a time may send, and one may receive."""

    def __init__(self, connection: "Connection", number: int) -> None:
        self.outcome: bytes | None = None
        """The message with which the side that serves the stream has ended it."""
        self._connection = connection
        self._number = number
        self._serving = anyio.CancelScope()
        self._arrived: deque[bytes] = deque()
        self._changed = anyio.Event()
        self._unread_there = self._read_here = self._held = 0

    async def send(self, message: bytes) -> None:
        """Send a message once the other side has room. After the stream's end it is dropped."""
        while self._unread_there >= _WINDOW and self.outcome is None:
            await self._wait()
        self.send_now(message)

    def send_now(self, message: bytes) -> None:
        self._unread_there += _cost(message)
        if self.outcome is None:
            self._connection._enqueue(_Kind.DATA, self._number, message)

    async def receive(self) -> bytes:
        """Return the next message. After the last one, raise `EndOfStream`."""
        while not self._arrived:
            if self.outcome is not None:
                raise anyio.EndOfStream
            await self._wait()
        message = self._arrived.popleft()
        self._held -= _cost(message)
        self._connection._held -= _cost(message)
        self._read_here += _cost(message)
        if self._read_here >= _WINDOW // 4:
            self._connection._enqueue(_Kind.READ, self._number, self._read_here.to_bytes(4))
            self._read_here = 0
        return message

    async def wait_for_end(self) -> bytes:
        while self.outcome is None:
            await self._wait()
        return self.outcome

    async def _wait(self) -> None:
        if self._connection.is_lost:
            raise ConnectionLost
        await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def _hold(self, message: bytes) -> None:
        self._held += _cost(message)
        self._connection._held += _cost(message)
        if self._connection._held > _MAX_HELD and not self._connection._has_dialled:
            raise ProtocolError("it sent more than it was asked for")


Serve = Callable[[bytes, Stream], Awaitable[bytes]]
"""Serves a stream that the other side opened with a message, and returns the stream's outcome."""


class Connection:
    """Carries streams and one-way messages over a socket, for as long as `run` goes on."""

    def __init__(self, socket: ByteStream, *, has_dialled: bool) -> None:
        self.is_lost = False
        self._socket = socket
        self._numbers = count(2 + has_dialled, 2)
        self._has_dialled = has_dialled
        self._streams: dict[int, Stream] = {}
        self._outgoing: list[bytes] = []
        self._has_outgoing = anyio.Event()
        self._incoming = bytearray()
        self._held = self._silent_beats = 0
        self._unsent_replies = 0
        """The size of the outcomes in `_outgoing`, to which no stream's flow control applies."""
        self._end = CLOSED

    async def run(self, serve: Serve, on_post: Callable[[bytes], None]) -> str:
        """Run until the connection ends, and return how, in words that continue "It".

        One-way messages are handled as they arrive, and so before whatever was sent after them.
        """
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._until_broken, self._write, tasks)
                tasks.start_soon(self._until_broken, self._beat, tasks)
                await self._until_broken(lambda: self._read(serve, on_post, tasks), tasks)
        finally:
            self._lose()
            await anyio.aclose_forcefully(self._socket)
        return self._end

    def post(self, message: bytes) -> None:
        self._enqueue(_Kind.POST, 0, message)

    @asynccontextmanager
    async def open(self, message: bytes) -> AsyncIterator[Stream]:
        """Yield a new stream. If it is open after the block, cancel it, and wait for its end."""
        number = next(self._numbers)
        self._enqueue(_Kind.OPEN, number, message)
        stream = self._streams[number] = Stream(self, number)
        try:
            yield stream
        finally:
            if stream.outcome is None:
                self._enqueue(_Kind.CANCEL, number)
                with anyio.move_on_after(_CANCEL_SECONDS, shield=True), suppress(ConnectionLost):
                    await stream.wait_for_end()
            self._held -= self._streams.pop(number)._held

    def _enqueue(self, kind: _Kind, number: int, payload: bytes = b"") -> None:
        if not self.is_lost:
            self._outgoing += [_HEADER.pack(kind, number, len(payload)), payload]
            self._has_outgoing.set()

    def _lose(self) -> None:
        self.is_lost = True
        self._outgoing.clear()
        for stream in self._streams.values():
            stream._wake()

    async def _until_broken(self, loop: Callable[[], Awaitable[None]], tasks: TaskGroup) -> None:
        try:
            await loop()
        except ProtocolError as error:
            self._end = f"was ended, because {error}"
        except BROKEN:
            pass
        self._lose()
        tasks.cancel_scope.cancel()

    async def _write(self) -> None:
        while True:
            await self._has_outgoing.wait()
            frames, self._outgoing, self._has_outgoing = self._outgoing, [], anyio.Event()
            self._unsent_replies = 0
            await self._socket.send(b"".join(frames))

    async def _beat(self) -> None:
        """Return once the other side is silent. A machine that loses power closes no socket.

        Beats are counted, and not seconds, so that a pause of this process blames nobody.
        """
        while self._silent_beats < _SILENT_BEATS:
            self._enqueue(_Kind.HEARTBEAT, 0)
            await anyio.sleep(HEARTBEAT_SECONDS)
            self._silent_beats += 1
        self._end = SILENT

    async def _read(self, serve: Serve, on_post: Callable[[bytes], None], tasks: TaskGroup) -> None:
        while True:
            kind, number, size = _HEADER.unpack(await self._receive_exactly(_HEADER.size))
            if size > MAX_MESSAGE:
                raise ProtocolError("it sent too long a message")
            payload = await self._receive_exactly(size)
            if kind == _Kind.POST:
                on_post(payload)
            elif kind == _Kind.OPEN:
                tasks.start_soon(self._serve, serve, payload, self._accept(number, payload))
            elif stream := self._streams.get(number):  # it may have been given up here
                _deliver(stream, kind, payload)

    async def _receive_exactly(self, size: int) -> bytes:
        while len(self._incoming) < size:
            self._incoming += await self._socket.receive()
            self._silent_beats = 0  # heartbeats wait behind a long message
        data = bytes(memoryview(self._incoming)[:size])
        del self._incoming[:size]
        return data

    def _accept(self, number: int, message: bytes) -> Stream:
        if number % 2 == self._has_dialled or number in self._streams:
            raise ProtocolError("it opened a stream under a number that is taken")
        if len(self._streams) >= _MAX_STREAMS:
            raise ProtocolError("it opened too many streams")
        if self._unsent_replies > _MAX_HELD:
            raise ProtocolError("it does not read the replies")
        stream = self._streams[number] = Stream(self, number)
        stream._hold(message)
        return stream

    async def _serve(self, serve: Serve, message: bytes, stream: Stream) -> None:
        outcome = b""
        try:
            with stream._serving:
                outcome = await serve(message, stream)
        finally:
            self._held -= self._streams.pop(stream._number)._held
            self._unsent_replies += _cost(outcome)
            self._enqueue(_Kind.END, stream._number, outcome)


def _deliver(stream: Stream, kind: int, payload: bytes) -> None:
    match kind:
        case _Kind.DATA:
            stream._hold(payload)
            stream._arrived.append(payload)
        case _Kind.READ:
            stream._unread_there -= int.from_bytes(payload[:4])
            if stream._unread_there < 0:
                raise ProtocolError("it claimed to have read more than was sent")
        case _Kind.CANCEL:
            stream._serving.cancel()
        case _Kind.END:
            stream.outcome = payload
    stream._wake()


def _cost(message: bytes) -> int:
    return len(message) + _MESSAGE_COST
