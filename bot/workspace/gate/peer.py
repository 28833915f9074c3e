"""One side of a connection through the gate, read as HTTP or, in a tunnel, as bytes."""

from collections.abc import Awaitable, Callable

import anyio
import h11
from anyio.abc import ByteStream

BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, h11.ProtocolError)
"""What a peer raises when it has gone, or does not speak HTTP."""

_MOST_HEADER_BYTES = 64 << 10


class Peer:
    def __init__(
        self,
        stream: ByteStream,
        our_role: type[h11.CLIENT | h11.SERVER],
        heard: Callable[[], Awaitable[None]],
    ) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=_MOST_HEADER_BYTES)
        self._heard = heard

    async def next_event(self) -> h11.Event:
        while not isinstance(event := self.http.next_event(), h11.Event):
            self.http.receive_data(await self._receive())
        return event

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.http.send(event) or b"" for event in events):
            await self.stream.send(data)

    async def pass_body_to(self, other: "Peer") -> None:
        while isinstance(event := await self.next_event(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())

    async def pass_bytes_to(self, other: "Peer") -> None:
        data, _ = self.http.trailing_data
        while data := data or await self._receive():
            await other.stream.send(data)
            data = b""

    async def _receive(self) -> bytes:
        try:
            data = await self.stream.receive()
        except anyio.EndOfStream:
            return b""
        await self._heard()
        return data
