"""The operator's MCP servers, and what is known of their tools. The SDK is imported late."""

import json
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from bot.mcp.settings import McpServerSettings
from bot.problem import Problem
from bot.secrets import IssuedTokens
from bot.settings import quoted_variable

if TYPE_CHECKING:
    from mcp_types import CallToolResult, Tool

    from bot.mcp.client import McpConnection

_LIST_SECONDS = 20
_CALL_SECONDS = 110  # less than a command's default time-out, so that the model gets the cause
_GLANCE_SECONDS = 3


@dataclass
class McpServers:
    """Calls the servers. Each use has a connection of its own, so threads share no state."""

    settings: Mapping[str, McpServerSettings] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    data_dir: Path = Path()
    issued: IssuedTokens = field(default_factory=IssuedTokens)
    tool_names: dict[str, list[str]] = field(default_factory=dict)
    """Each server's tools at its last listing. The list is empty if it has never answered."""

    async def list_tools(self, name: str, seconds: float = _LIST_SECONDS) -> "list[Tool]":
        async with self._connected(name, seconds) as connection:
            tools = await connection.list_tools()
        self.tool_names[name] = [tool.name for tool in tools]
        return tools

    async def learn_tool_names(self, names: Iterable[str]) -> None:
        """Briefly ask the servers that were never asked. A dead one delays only one answer."""

        async def learn(name: str) -> None:
            with suppress(Problem):
                await self.list_tools(name, _GLANCE_SECONDS)
            self.tool_names.setdefault(name, [])

        async with anyio.create_task_group() as group:
            for name in set(names).difference(self.tool_names):
                group.start_soon(learn, name)

    async def call(self, name: str, tool: str, arguments: str) -> "CallToolResult":
        """Call a tool, with a JSON object of arguments."""
        async with self._connected(name, _CALL_SECONDS) as connection:
            return await connection.call_tool(tool, json.loads(arguments))

    @asynccontextmanager
    async def _connected(self, name: str, seconds: float) -> "AsyncIterator[McpConnection]":
        from bot.mcp.client import bearer, connect

        server, auth = self.settings[name], None
        if not server.url:
            raise Problem("forkbot cannot run an MCP server's `command`. Give the server a `url`.")
        if variable := server.token_env:
            if variable not in self.variables:
                raise Problem(f"The operator must set {quoted_variable(variable)} in .env.")
            auth = bearer(self.variables[variable])
        async with connect(server, auth, seconds=seconds) as connection:
            yield connection
