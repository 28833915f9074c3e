"""Talks to an MCP server through the official SDK, which is large: import this at first use."""

import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.abc import ByteStream
from mcp import Client, MCPError
from mcp.client import Transport
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import CallToolResult, TextContent, Tool
from pydantic import ValidationError

from bot.mcp.settings import McpServerSettings
from bot.mcp.stdio import StdioTransport
from bot.problem import Problem

MAX_REPLY = 8 << 20
_MOST_PAGES = 100
_WRONG_ADDRESS = "Its `url` must be that of Streamable HTTP, which often ends in /mcp, not /sse"


class McpConnection:
    """A client of one server. Whatever fails in it leaves the `connect` block as a `Problem`."""

    def __init__(self, transport: Transport, failure: Callable[[], str | None]) -> None:
        """`failure` returns what the transport has seen go wrong, which the SDK's errors omit."""
        middleware = [self._drop_broken_tools, _assume_complete]
        self.client = Client(transport, middleware=middleware, validate_tool_results=False)
        self.broken_tools: set[str] = set()
        """The names of the tools that were left out of a list for their broken definitions."""
        self._failure = failure

    async def list_tools(self) -> list[Tool]:
        tools, cursor = [], None
        for _ in range(_MOST_PAGES):
            page = await self.client.list_tools(cursor=cursor)
            tools += page.tools
            if (cursor := page.next_cursor) is None:  # an empty cursor is a valid one
                return tools
        raise Problem(f"The MCP server's list of tools has more than {_MOST_PAGES} pages.")

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        """Call a tool. If only the call has failed, and not the connection, that is a result."""
        try:
            return await self.client.call_tool(name, arguments)
        except MCPError as error:
            if self._failure() or isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise
            return CallToolResult(content=[TextContent(text=str(error))], is_error=True)

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn any error into a `Problem`. It may quote the server, so it must be masked."""
        try:
            yield
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if isinstance(cause, Problem):
                raise cause from None
            raise Problem(f"The MCP server {self._failure() or _describe(cause)}.") from None

    async def _drop_broken_tools(self, message: Any, call_next: Any) -> dict[str, Any]:
        """Filter a list of tools before the SDK parses it, since one bad tool would fail all."""
        reply: dict[str, Any] = await call_next(message)
        if message.method != "tools/list" or not isinstance(reply.get("tools"), list):
            return reply
        usable = []
        for tool in reply["tools"]:
            if _is_usable(tool):
                usable.append(tool)
            elif isinstance(tool, dict):
                self.broken_tools.add(str(tool.get("name")))
        return reply | {"tools": usable}


@asynccontextmanager
async def connect(
    server: McpServerSettings, auth: httpx2.Auth | None = None, *, seconds: float = math.inf
) -> AsyncIterator[McpConnection]:
    """Connect to an HTTP server for a block, which may take `seconds` in all."""
    assert server.url, "only a server with an address is called over HTTP"
    guard = _ReplyGuard()
    http = httpx2.AsyncClient(
        auth=auth,
        timeout=None,
        headers={"Accept-Encoding": "identity"},
        event_hooks={"response": [guard.watch]},
    )
    transport = streamable_http_client(server.url, http_client=http, max_sse_event_size=None)
    connection = McpConnection(transport, lambda: guard.refusal)
    with connection.explaining_errors(), anyio.fail_after(seconds):
        async with http, connection.client:
            yield connection


@asynccontextmanager
async def connect_over(stream: ByteStream) -> AsyncIterator[McpConnection]:
    """Connect for a block to a server that reads and writes this stream."""
    transport = StdioTransport(stream, MAX_REPLY)
    connection = McpConnection(transport.streams(), lambda: transport.failure)
    with connection.explaining_errors():
        async with connection.client:
            yield connection


def bearer(token: str) -> httpx2.Auth:
    """Return the `auth` that sends a fixed token."""
    return _Bearer(token)


class _Bearer(httpx2.Auth):
    def __init__(self, token: str) -> None:
        self._token = token

    def auth_flow(self, request: httpx2.Request) -> Any:
        request.headers["Authorization"] = f"Bearer {self._token}"
        yield request


async def _assume_complete(message: Any, call_next: Any) -> dict[str, Any]:
    """Give a tool's result the specification's default `resultType`, which the SDK demands."""
    reply: dict[str, Any] = await call_next(message)
    return {"resultType": "complete"} | reply if message.method == "tools/call" else reply


def _describe(error: BaseException) -> str:
    match error:
        case TimeoutError():
            return "did not answer in time"
        case httpx2.ConnectError():
            return f"cannot be reached: {error}"
        case httpx2.RequestError():  # its text can quote a header
            return f"could not be asked ({type(error).__name__})"
        case ValidationError():
            return "sent a reply that is not valid MCP"
    return f"failed: {str(error).rstrip('.') or type(error).__name__}"


def _is_usable(definition: object) -> bool:
    """Check a tool's outline only. Applying a server's schema here could hang the whole bot."""
    with suppress(ValidationError):
        schema = Tool.model_validate(definition).input_schema
        required = schema.get("required") or []
        is_list_of_names = isinstance(required, list) and all(isinstance(n, str) for n in required)
        has_properties = isinstance(schema.get("properties") or {}, dict)
        return schema.get("type") == "object" and is_list_of_names and has_properties
    return False


class _ReplyGuard:
    """Limits the size of replies, and keeps the causes that the SDK's own errors leave out."""

    def __init__(self) -> None:
        self.refusal: str | None = None
        self._has_answered = False

    async def watch(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            status = response.status_code
            self._has_answered |= response.is_success
            if status in (401, 403, 429) or status >= 500:
                self.refusal = f"answered {status} {response.reason_phrase}"
            elif status in (404, 405) and not self._has_answered:
                self.refusal = self.refusal or f"answered {status}. {_WRONG_ADDRESS}"
            # After a 401 the SDK tries the older revision, whose 400 would hide the cause.
            elif response.is_success or "authorization" in response.request.headers:
                self.refusal = None
        # A small compressed body could unpack to any size.
        if response.headers.get("content-encoding", "identity") != "identity":
            raise self.refuse("compressed its reply, although it was asked not to")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _LimitedStream(response.stream, self)

    def refuse(self, why: str) -> Problem:
        self.refusal = why
        return Problem(f"The MCP server {why}.")


class _LimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, guard: _ReplyGuard) -> None:
        self._stream = stream
        self._guard = guard

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._stream:
            size += len(piece)
            if size > MAX_REPLY:
                raise self._guard.refuse(f"sent more than {MAX_REPLY >> 20} MB. Ask for less")
            yield piece

    async def aclose(self) -> None:
        await self._stream.aclose()
