"""MCP's stdio transport over a stream from a sandbox. The SDK's own would start a process here."""

import json
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import ByteStream, ObjectReceiveStream, ObjectSendStream
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

_LAST_LINES = 12
_LONGEST_LINE = 500
_CLOSED = (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError)

_Streams = tuple[
    MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]
]


class StdioTransport:
    """Carries messages as lines of JSON. Other lines are kept to explain the server's end."""

    def __init__(self, stream: ByteStream, max_reply: int) -> None:
        self.failure: str | None = None
        """What the server did wrong, as the rest of a sentence about it."""
        self._stream = stream
        self._max_reply = max_reply
        self._other_lines: deque[str] = deque(maxlen=_LAST_LINES)

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[_Streams]:
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        with deliver, incoming, outgoing, to_send:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read, deliver)
                tasks.start_soon(self._write, to_send)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()

    async def _read(self, messages: ObjectSendStream[SessionMessage | Exception]) -> None:
        lines = BufferedByteReceiveStream(self._stream)
        async with messages:
            try:
                while True:
                    line = await lines.receive_until(b"\n", self._max_reply)
                    if message := self._parse(line):
                        await messages.send(message)
                    await anyio.lowlevel.checkpoint()  # a flood of buffered lines never waits
            except anyio.DelimiterNotFound:
                self.failure = f"sent more than {self._max_reply >> 20} MB. Ask for less"
            except (ValueError, RecursionError):
                self.failure = "sent a reply that is not valid MCP"
            except _CLOSED:
                self.failure = "\n".join(["has ended.", *self._other_lines]).rstrip(".")

    def _parse(self, line: bytes) -> SessionMessage | None:
        """Return a line's message, or None if it is none. Raise a `ValueError` if it is broken."""
        text = line.decode(errors="replace").strip()
        with suppress(ValueError):
            return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
        if not (text.startswith("{") and '"jsonrpc"' in text):
            if 0 < len(text) <= _LONGEST_LINE:  # a cut could keep half a secret from being masked
                self._other_lines.append(text)
            return None
        # JavaScript leaves a lone surrogate where it cuts a text within an emoji.
        mended = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")
        return SessionMessage(jsonrpc_message_adapter.validate_json(mended, by_name=False))

    async def _write(self, messages: ObjectReceiveStream[SessionMessage]) -> None:
        async for each in messages:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(*_CLOSED):  # the reader finds out why
                await self._stream.send(line.encode() + b"\n")
