"""Sends one request to a model server, and reads the server-sent events of its reply.

The events are parsed here because httpx-sse silently drops three things that real servers send: an
error as bare JSON, an `error:` field, and a last event with no blank line after it.
"""

from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from contextlib import aclosing, suppress

import anyio
import httpx
from pydantic_core import from_json

from bot.providers.errors import Cause, RequestFailed, failure_from_response, failure_in_chunk
from bot.providers.wire import Delta, Reader

_MAX_EVENT_BYTES = 32 << 20  # a last event may repeat the whole reply
_MAX_ERROR_BYTES = 2**20
_AFTER_STOP_SECONDS = 30  # usage or an error may still follow a stop reason
_AFTER_END_SECONDS = 0.25  # a body that is read to its end leaves the connection fit for reuse
_ONLY_PINGS_SECONDS = 7200  # longer than the longest output takes, so the model is gone
_DROPPED_CONNECTION = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)


async def send_request(
    client: httpx.AsyncClient, request: httpx.Request, reader: Reader, stall_seconds: float
) -> AsyncGenerator[Delta, None]:
    """Send a request, feed its response to `reader`, and yield the reader's deltas.

    Raise `RequestFailed` unless the reader ends up with a whole reply. The server may be silent for
    `stall_seconds` at a time.
    """
    response: httpx.Response | None = None
    try:
        with anyio.fail_after(stall_seconds):
            response = await client.send(request, stream=True)
        async with aclosing(response):
            if not response.is_success:
                raise failure_from_response(response, await _error_body(response, stall_seconds))
            async with aclosing(_read_reply(response, reader, stall_seconds)) as deltas:
                async for delta in deltas:
                    yield delta
    except TimeoutError:  # some servers send no headers before the model's first word
        if not reader.finish_reason:
            raise RequestFailed("its reply stalled", "stalled", accepted=True) from None
    except httpx.RequestError as error:
        if not reader.finish_reason:
            detail = str(error) or type(error).__name__
            accepted = response is not None
            dropped = isinstance(error, _DROPPED_CONNECTION)
            cause: Cause = "broken" if accepted else "transient" if dropped else "unreachable"
            raise RequestFailed(detail, cause, accepted=accepted) from None
    if not reader.finish_reason:
        if response and "html" in response.headers.get("content-type", ""):
            raise RequestFailed("it sent a web page", "broken")
        raise RequestFailed("its reply ended early", "broken", accepted=True)
    if reader.stop_reason() == "error":
        raise RequestFailed(
            f"its reply was of no use ({reader.finish_reason})", "broken", accepted=True
        )


async def _error_body(response: httpx.Response, seconds: float) -> bytes:
    """Return as much of an error's body as arrives in time, up to a limit on its size."""
    content = b""
    with anyio.move_on_after(min(seconds, _AFTER_STOP_SECONDS)), suppress(httpx.RequestError):
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > _MAX_ERROR_BYTES:
                break
    return content


async def _read_reply(
    response: httpx.Response, reader: Reader, stall_seconds: float
) -> AsyncGenerator[Delta, None]:
    """Feed the events to `reader`, and yield its deltas.

    Any bytes, even pings and comments, show that the server has not stalled. A second, much longer
    deadline ends a stream that never adds to the reply.
    """
    max_idle_seconds = max(stall_seconds, _ONLY_PINGS_SECONDS)
    deadline = anyio.current_time() + max_idle_seconds

    def seconds_left() -> float:
        return min(stall_seconds, deadline - anyio.current_time())

    chunks = _chunks_in_time(response.aiter_bytes(), seconds_left)
    async with aclosing(chunks), aclosing(read_events(chunks)) as events:
        while not reader.closed:
            data = await anext(events, None)
            if data is None:
                return
            if data.strip() == b"[DONE]":
                break
            progress = reader.progress
            chunk = from_json(data)
            if failure := failure_in_chunk(chunk):
                raise failure
            for delta in reader.feed(chunk):
                yield delta
            if reader.progress > progress:
                deadline = anyio.current_time() + max_idle_seconds
            if reader.finish_reason:
                deadline = min(deadline, anyio.current_time() + _AFTER_STOP_SECONDS)
        with anyio.move_on_after(_AFTER_END_SECONDS):
            async for _ in events:
                pass


async def _chunks_in_time(
    chunks: AsyncIterator[bytes], seconds_left: Callable[[], float]
) -> AsyncGenerator[bytes, None]:
    """Pass on the chunks, or raise `TimeoutError` if the next one takes too long."""
    while True:
        with anyio.fail_after(seconds_left()):
            chunk = await anext(chunks, None)
        if chunk is None:
            return
        yield chunk


async def read_events(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    """Yield each event's data, or raise `ValueError` for one that is too big to hold.

    Event names are dropped: every format repeats them in the data.
    """
    data = bytearray()
    bare = bytearray()  # Gemini and some gateways fail with plain JSON, outside any event
    async for line in _read_lines(chunks):
        field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
        if field == b"data":
            data += value.removeprefix(b" ") + b"\n"
        elif field == b"error":  # llama.cpp's own way to fail in mid-stream
            yield b'{"error":%b}' % value
        elif not line:
            if data.strip(b"\n"):
                yield bytes(data[:-1])
            data.clear()
        elif bare or line.startswith(b"{"):
            bare += line + b"\n"
        _check_size(len(data) + len(bare))
    for rest in (data, bare):
        if rest.strip(b"\n"):
            yield bytes(rest[:-1])


async def _read_lines(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    # Split as bytes. Text also splits at U+2028 and U+0085, which JSON strings may hold.
    partial_line = bytearray()
    after_cr = False
    async for chunk in chunks:
        for piece in chunk.splitlines(keepends=True):
            if not (after_cr and piece == b"\n"):  # the second half of a CRLF that was cut
                partial_line += piece.rstrip(b"\r\n")
                _check_size(len(partial_line))
                if piece.endswith((b"\r", b"\n")):
                    yield bytes(partial_line)
                    partial_line.clear()
            after_cr = piece.endswith(b"\r")
    yield bytes(partial_line)


def _check_size(size: int) -> None:
    if size > _MAX_EVENT_BYTES:
        raise ValueError("an event of the stream has no end")
