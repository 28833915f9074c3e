"""The MCP client, against a real server."""

import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bot.mcp.client import MAX_REPLY, bearer, connect
from bot.mcp.settings import McpServerSettings
from bot.problem import Problem
from tests.standins.mcp import Tracker


@pytest.fixture
async def tracker():
    async with Tracker({"E1": "KeyError in cart.py"}).running() as running:
        yield running


def connected(tracker, token=Tracker.token):
    return connect(McpServerSettings(url=tracker.url), bearer(token))


async def test_tools_are_listed_and_called(tracker):
    async with connected(tracker) as connection:
        tools = await connection.list_tools()
        result = await connection.call_tool("get_error", {"error_id": "E1"})
    assert [tool.name for tool in tools] == ["get_error", "resolve_error"]
    assert result.content[0].text == "KeyError in cart.py"


async def test_a_wrong_token_is_named_as_the_cause(tracker):
    with pytest.raises(Problem, match="401 Unauthorized"):
        async with connected(tracker, "wrong"):
            pass


async def test_a_wrong_path_is_named_as_the_cause(tracker):
    tracker.url = tracker.url.replace("/mcp", "/sse")
    with pytest.raises(Problem, match=r"answered 404\. Its `url` must be"):
        async with connected(tracker):
            pass


async def test_a_broken_schema_costs_only_its_tool(tracker):
    tracker.server._tool_manager.get_tool("get_error").parameters["required"] = 7
    async with connected(tracker) as connection:
        assert [tool.name for tool in await connection.list_tools()] == ["resolve_error"]
        assert connection.broken_tools == {"get_error"}


async def test_a_result_without_a_type_counts_as_complete():
    discovery = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    discovery |= {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    results = {
        "server/discover": discovery,
        "tools/call": {"content": [{"type": "text", "text": "Resolved."}]},
    }

    async def answer(request):
        message = await request.json()
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}
        return web.json_response(reply)

    async with RawTestServer(answer) as server:
        settings = McpServerSettings(url=str(server.make_url("/mcp")))
        async with connect(settings) as connection:
            result = await connection.call_tool("resolve_error", {})
    assert result.content[0].text == "Resolved."


async def test_a_huge_result_is_refused(tracker):
    tracker.server.add_tool(lambda: "x" * MAX_REPLY, name="dump")
    with pytest.raises(Problem, match="more than 8 MB"):
        async with connected(tracker) as connection:
            await connection.call_tool("dump", {})


async def test_a_server_that_is_down_or_hangs_is_named_as_the_cause():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        server = McpServerSettings(url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        with pytest.raises(Problem, match="cannot be reached"):
            async with connect(server):
                pass
        listener.listen()
        with pytest.raises(Problem, match="did not answer"):
            async with connect(server, seconds=0.2):
                pass
