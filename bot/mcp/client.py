"""Talks to an MCP server through the official SDK, which is large: import this at first use."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CallToolResult, Tool
from pydantic import ValidationError

from bot.mcp.settings import McpServerSettings
from bot.problem import Problem

MAX_REPLY = 8 << 20
_SECONDS = 120
_MOST_PAGES = 100


class McpConnection:
    """An open connection. Whatever fails in it leaves `connect` as a `Problem`."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def list_tools(self) -> list[Tool]:
        """Return the server's tools, without those whose definitions are broken."""
        tools, cursor = [], None
        for _ in range(_MOST_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if (cursor := page.next_cursor) is None:  # an empty cursor is a valid one
                return tools
        raise Problem(f"The MCP server's list of tools has more than {_MOST_PAGES} pages.")

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        """Call a tool. A failure of the tool itself is a result with `is_error`."""
        return await self._client.call_tool(name, arguments)


@asynccontextmanager
async def connect(
    server: McpServerSettings, auth: httpx2.Auth | None = None, *, seconds: float = _SECONDS
) -> AsyncIterator[McpConnection]:
    """Connect to an HTTP server for a block, which may take `seconds` in all.

    A failure is a `Problem` with the cause. It may quote the server, so the caller must mask it.
    """
    assert server.url, "only a server with an address is called over HTTP"
    guard = _ReplyGuard()
    http = httpx2.AsyncClient(
        auth=auth,
        timeout=None,
        headers={"Accept-Encoding": "identity"},
        event_hooks={"response": [guard.watch]},
    )
    transport = streamable_http_client(server.url, http_client=http, max_sse_event_size=None)
    client = Client(transport, middleware=[_drop_broken_tools], validate_tool_results=False)
    try:
        with anyio.fail_after(seconds):
            async with http, client:
                yield McpConnection(client)
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, Problem):
            raise cause from None
        raise Problem(f"The MCP server {guard.refusal or _describe(cause, seconds)}.") from None


def bearer(token: str) -> httpx2.Auth:
    """Return the `auth` that sends a fixed token."""
    return _Bearer(token)


class _Bearer(httpx2.Auth):
    def __init__(self, token: str) -> None:
        self._token = token

    def auth_flow(self, request: httpx2.Request) -> Any:
        request.headers["Authorization"] = f"Bearer {self._token}"
        yield request


def _describe(error: BaseException, seconds: float) -> str:
    match error:
        case TimeoutError():
            return f"did not answer within {seconds:g} s"
        case httpx2.ConnectError():
            return f"cannot be reached: {error}"
        case httpx2.RequestError():  # its text can quote a header
            return f"could not be asked ({type(error).__name__})"
        case ValidationError():
            return "sent a reply that is not valid MCP"
    return f"failed: {str(error).rstrip('.') or type(error).__name__}"


async def _drop_broken_tools(message: Any, call_next: Any) -> dict[str, Any]:
    """Filter a list of tools before the SDK parses it, since one bad tool would fail them all."""
    reply: dict[str, Any] = await call_next(message)
    if message.method == "tools/list" and isinstance(reply.get("tools"), list):
        return reply | {"tools": [tool for tool in reply["tools"] if _is_usable(tool)]}
    return reply


def _is_usable(definition: object) -> bool:
    with suppress(ValidationError, SchemaError, TypeError, AttributeError, RecursionError):
        schema = Tool.model_validate(definition).input_schema
        validator_for(schema, Draft202012Validator).check_schema(schema)
        return schema.get("type") == "object"
    return False


class _ReplyGuard:
    """Limits the size of replies, and keeps the causes that the SDK's own errors leave out."""

    def __init__(self) -> None:
        self.refusal: str | None = None

    async def watch(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            status = response.status_code
            if status in (401, 403, 429) or status >= 500:
                self.refusal = f"answered {status} {response.reason_phrase}"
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
