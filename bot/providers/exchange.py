"""One request and its stream, for every wire format."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

import anyio
import httpx
from pydantic_core import from_json

from bot.providers import failures
from bot.providers.failures import Cause, RequestFailed
from bot.providers.readers.reader import Delta, Reader
from bot.providers.sse import read_events

_AFTER_STOP_SECONDS = 30  # usage or an error may still follow a stop reason
_AFTER_END_SECONDS = 0.25  # a body that is read to its end leaves the connection fit for reuse
_ERROR_BYTES = 2**20
_ONLY_PINGS_SECONDS = 7200  # longer than the longest output takes, so the model is gone
_DROPPED = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)


async def exchange(
    client: httpx.AsyncClient, request: httpx.Request, reader: Reader, stall_seconds: float
) -> AsyncGenerator[Delta, None]:
    """Feed the response to `reader` until it holds a whole reply, or raise `RequestFailed`."""
    response: httpx.Response | None = None
    try:
        with anyio.fail_after(stall_seconds):
            response = await client.send(request, stream=True)
        async with aclosing(response):
            if not response.is_success:
                raise failures.from_response(response, await _error_body(response, stall_seconds))
            async with aclosing(_read(response, reader, stall_seconds)) as deltas:
                async for delta in deltas:
                    yield delta
    except TimeoutError:  # some servers send no headers before the model's first word
        if not reader.finish:
            raise RequestFailed("its reply stalled", "stalled", accepted=True) from None
    except httpx.RequestError as error:
        if not reader.finish:
            detail, accepted = str(error) or type(error).__name__, response is not None
            dropped = isinstance(error, _DROPPED)
            cause: Cause = "broken" if accepted else "passing" if dropped else "unreachable"
            raise RequestFailed(detail, cause, accepted=accepted) from None
    if not reader.finish:
        if response and "html" in response.headers.get("content-type", ""):
            raise RequestFailed("it sent a web page", "broken")
        raise RequestFailed("its reply ended early", "broken", accepted=True)
    if reader.stop_reason() == "error":
        raise RequestFailed(f"its reply was of no use ({reader.finish})", "broken", accepted=True)


async def _error_body(response: httpx.Response, seconds: float) -> bytes:
    content = b""
    with anyio.move_on_after(min(seconds, _AFTER_STOP_SECONDS)), suppress(httpx.RequestError):
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > _ERROR_BYTES:
                break
    return content


async def _read(
    response: httpx.Response, reader: Reader, stall_seconds: float
) -> AsyncGenerator[Delta, None]:
    """Feed the events to `reader`. Any bytes, pings and comments too, put off a stall."""
    patience = max(stall_seconds, _ONLY_PINGS_SECONDS)
    deadline = anyio.current_time() + patience
    chunks = _chunks_in_time(response.aiter_bytes(), stall_seconds)
    async with aclosing(chunks), aclosing(read_events(chunks)) as events:
        while not reader.closed:
            with anyio.fail_after(deadline - anyio.current_time()):
                data = await anext(events, None)
            if data is None:
                return
            if data.strip() == b"[DONE]":
                break
            progress = reader.progress
            chunk = from_json(data)
            if failure := failures.in_chunk(chunk):
                raise failure
            for delta in reader.feed(chunk):
                yield delta
            if reader.progress > progress:
                deadline = anyio.current_time() + patience
            if reader.finish:
                deadline = min(deadline, anyio.current_time() + _AFTER_STOP_SECONDS)
        with anyio.move_on_after(_AFTER_END_SECONDS):
            async for _ in events:
                pass


async def _chunks_in_time(
    chunks: AsyncIterator[bytes], seconds: float
) -> AsyncGenerator[bytes, None]:
    """Pass on the chunks, or raise `TimeoutError` if the next one takes longer than `seconds`."""
    while True:
        with anyio.fail_after(seconds):
            chunk = await anext(chunks, None)
        if chunk is None:
            return
        yield chunk
