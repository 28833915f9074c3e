"""The operator's MCP servers: connects each branch to them, and knows their tools' names."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

import anyio
from cachetools import TTLCache

from bot.mcp.login import auth_for
from bot.mcp.sessions import McpSession, TimedOut, Work
from bot.mcp.settings import McpServerSettings
from bot.problem import Problem
from bot.secrets import IssuedTokens
from bot.settings import quoted_variable
from bot.tasks import BackgroundTasks
from bot.workspace.api import Owner, Program, SandboxConfig, Workspace, Workspaces

if TYPE_CHECKING:  # these need the SDK, which is imported at first use
    from mcp_types import CallToolResult, Tool

    from bot.mcp.client import McpConnection

LIST_SECONDS = 60
CALL_SECONDS = 110  # less than a command's default time-out, so that the model gets the cause
FIRST_REQUEST_SECONDS = 5
_MOST_SESSIONS = 50
_HANG_MEMORY = 300  # seconds

T = TypeVar("T")


@dataclass(frozen=True)
class Listing:
    """A server's tools."""

    tools: "dict[str, Tool]"
    broken: frozenset[str]
    """The names of those that are left out, because their definitions are broken."""


@dataclass
class _Link:
    """What one branch has of one server."""

    turn: anyio.Lock = field(default_factory=anyio.Lock)
    session: McpSession | None = None
    take_notes: Callable[[], list[str]] = list

    @property
    def is_open(self) -> bool:
        return self.session is not None and not self.session.has_ended

    @property
    def is_in_use(self) -> bool:
        return self.turn.locked()

    def close(self) -> None:
        if self.session:
            self.session.close()


class McpServers:
    """Lists and calls tools. Each branch has its own connections, so threads share no state.

    A failure is a `Problem`. It may quote the server, so the caller must mask it.
    """

    def __init__(
        self,
        settings: Mapping[str, McpServerSettings],
        variables: Mapping[str, str],
        data_dir: Path,
        issued: IssuedTokens,
        workspaces: Workspaces,
    ) -> None:
        self.settings = settings
        self.tool_names: dict[str, list[str]] = {}
        """Each server's tools at its last listing."""
        self.hanging = TTLCache[str, str](len(settings), _HANG_MEMORY)
        """The servers whose last listing has lately run out of time, each with that failure."""
        self._variables = variables
        self._data_dir = data_dir
        self._issued = issued
        self._workspaces = workspaces
        self._tasks = BackgroundTasks()
        self._links: dict[tuple[Owner, str], _Link] = {}
        """The least recently used comes first."""
        self._first_tries: dict[str, tuple[anyio.Event, float]] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Serve for the length of the block, at whose end all connections are closed."""
        async with self._tasks.running():
            yield self

    async def learn_tool_names(self, names: Iterable[str]) -> None:
        """Try the servers that were never tried, and wait briefly for their tools' names."""

        async def learn(name: str) -> None:
            with suppress(Problem):  # the first real use reports it
                await self.probe(name)

        for name in (names := [*names]):
            if name not in self._first_tries:
                task = self._tasks.start(partial(learn, name), "list MCP tools")
                self._first_tries[name] = task.ended, anyio.current_time() + FIRST_REQUEST_SECONDS
        for ended, deadline in (self._first_tries[name] for name in names):
            with anyio.CancelScope(deadline=deadline):
                await ended.wait()

    async def probe(self, name: str) -> Listing:
        """List a server's tools for no branch. Any command runs in a sandbox of its own."""
        link = _Link()
        try:
            return await self._list(link, name, None)
        finally:
            link.close()

    async def list_tools(self, name: str, workspace: Workspace) -> Listing:
        """List a server's tools for a branch. A connection that has gone stale is replaced."""
        link = self._link(name, workspace)
        async with link.turn:
            if link.is_open:
                try:
                    return await self._list(link, name, workspace)
                except Problem as problem:
                    if isinstance(problem, TimedOut):
                        raise
            return await self._list(link, name, workspace)

    async def call(
        self, name: str, workspace: Workspace, tool: str, arguments: str
    ) -> "CallToolResult":
        """Call a tool with a JSON object, after `list_tools`. The call is never tried again."""
        from mcp_types import TextContent

        def call_tool(connection: "McpConnection") -> "Awaitable[CallToolResult]":
            return connection.call_tool(tool, json.loads(arguments))

        link = self._link(name, workspace)
        async with link.turn:
            result = await self._do(link, name, workspace, call_tool, CALL_SECONDS)
        result.content += [TextContent(text=note) for note in _notes_of(link, name)]
        return result

    def close(self, owner: Owner) -> None:
        """Close a branch's connections, but for one with a call in progress."""
        for name in self.settings:
            if (link := self._links.get((owner, name))) and not link.is_in_use:
                self._links.pop((owner, name)).close()

    def _link(self, name: str, workspace: Workspace) -> _Link:
        """Return a branch's link to a server. If there are too many, close the oldest ones."""
        key = workspace.spec.owner, name
        link = self._links.pop(key, None) or _Link()
        idle = [each for each, other in self._links.items() if not other.is_in_use]
        for each in idle[: max(len(self._links) + 1 - _MOST_SESSIONS, 0)]:
            self._links.pop(each).close()
        self._links[key] = link
        return link

    async def _list(self, link: _Link, name: str, workspace: Workspace | None) -> Listing:
        async def list_tools(connection: "McpConnection") -> Listing:
            tools = {tool.name: tool for tool in await connection.list_tools()}
            return Listing(tools, frozenset(connection.broken_tools))

        try:
            listing = await self._do(link, name, workspace, list_tools, LIST_SECONDS)
        except TimedOut as problem:
            self.hanging[name] = str(problem)
            raise
        self.hanging.pop(name, None)
        # A model can alter a server in its own sandbox, and must not write to other threads so.
        if not (workspace and self.settings[name].runs_in_workspace):
            self.tool_names[name] = [*listing.tools]
        return listing

    async def _do(
        self, link: _Link, name: str, workspace: Workspace | None, work: Work[T], seconds: float
    ) -> T:
        if link.session is None or link.session.has_ended:
            link.session = McpSession(self._connect(link, name, workspace), self._tasks)
        try:
            return await link.session.do(work, seconds)
        except Problem as problem:
            raise type(problem)("\n".join([str(problem), *_notes_of(link, name)])) from None

    @asynccontextmanager
    async def _connect(
        self, link: _Link, name: str, workspace: Workspace | None
    ) -> "AsyncIterator[McpConnection]":
        from bot.mcp.client import bearer, connect, connect_over

        server = self.settings[name]
        if server.url:
            token = server.token_env and bearer(self._value_of(server.token_env))
            auth = token or auth_for(name, server, self._data_dir, self._issued)
            async with connect(server, auth) as connection:
                yield connection
        else:
            async with self._start(server, workspace) as program:
                link.take_notes = program.take_notes
                async with connect_over(program.stream) as connection:
                    yield connection

    def _start(
        self, server: McpServerSettings, workspace: Workspace | None
    ) -> AbstractAsyncContextManager[Program]:
        if workspace and server.runs_in_workspace:
            return workspace.open_program(server.command)
        env = {variable: self._value_of(variable) for variable in server.env}
        config = SandboxConfig(env=env, allow_hosts=server.allow_hosts)
        return self._workspaces.open_isolated(server.command, config)

    def _value_of(self, variable: str) -> str:
        if variable not in self._variables:
            raise Problem(f"The operator must set {quoted_variable(variable)} in .env.")
        return self._variables[variable]


def _notes_of(link: _Link, name: str) -> list[str]:
    """Return what befell a server's own sandbox, and where its hosts are listed."""
    notes = link.take_notes()
    hint = f"[Its sandbox reaches only the hosts that the operator lists for `mcp.{name}`.]"
    return [*notes, hint] if notes else []
