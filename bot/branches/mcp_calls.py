"""Serves `forkbot mcp search` and `forkbot mcp call`. This needs the SDK: import it late."""

import json
from base64 import b64encode
from dataclasses import replace

import anyio
from mcp_types import Tool

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.mcp import PLAIN_NAME, offered_servers
from bot.branches.records import McpServerUsed
from bot.mcp.servers import McpServers
from bot.mcp.tools import ToolOutput, checked_arguments, output_of, relevance, schema_of
from bot.problem import Problem
from bot.workspace.api import McpCall, McpSearch

_MOST_FOUND = 8
_PENDING = (
    "pending: the thread has been asked. If a maintainer approves, forkbot makes the call and "
    "sends you its result in a later message. Do not repeat it, and do not wait for it."
)


async def answer(branch: Branch, request: McpSearch | McpCall) -> str:
    """Return the JSON from which the command prints its text and saves its files."""
    try:
        if isinstance(request, McpSearch):
            output = ToolOutput(await _search(branch, request.words))
        else:
            output = await _call_or_ask(branch, request)
    except Problem as problem:
        output = ToolOutput(str(problem), is_error=True)
    reply = {
        "text": branch.secrets.mask(output.text),
        "files": [(suffix, b64encode(content).decode()) for suffix, content in output.files],
        "failed": output.is_error,
    }
    return json.dumps(reply, ensure_ascii=False)


async def find_tool(branch: Branch, call: McpCall) -> Tool:
    """Connect to a call's server, and return its tool. Raise a `Problem` if it cannot be made."""
    servers = _servers_with(branch, call.server)
    listing = await servers.list_tools(call.server, files.workspace_of(branch))
    if call.tool in listing.tools and PLAIN_NAME.fullmatch(call.tool):
        return listing.tools[call.tool]
    if call.tool in listing.broken:
        raise Problem("That tool cannot be called, because the server's schema for it is broken.")
    raise Problem(f"`{call.server}` has no such tool. Find one with `forkbot mcp search`.")


async def make_call(branch: Branch, call: McpCall) -> ToolOutput:
    """Make a call that is allowed or approved, after `find_tool`."""
    servers, workspace = _servers_with(branch, call.server), files.workspace_of(branch)
    if not branch.own(McpServerUsed):
        branch.record(McpServerUsed())
    result = await servers.call(call.server, workspace, call.tool, call.arguments)
    return output_of(result, branch.secrets)


async def _call_or_ask(branch: Branch, call: McpCall) -> ToolOutput:
    tool = await find_tool(branch, call)
    call = replace(call, arguments=checked_arguments(tool, call.arguments))
    if branch.secrets.mask(call.arguments) != call.arguments:
        raise Problem("The arguments hold one of the operator's secrets, so they were not sent.")
    if not _runs_unasked(branch, call.server, tool):
        branch.observer.ask_about_call(call)
        raise Problem(_PENDING)
    try:
        output = await make_call(branch, call)
    except Problem as problem:
        if tool.annotations and tool.annotations.read_only_hint:
            raise
        raise Problem(
            f"{problem}\nThe call may have been made. Check before you repeat it."
        ) from None
    return replace(output, text=f"{output.text}\n{schema_of(tool)}") if output.is_error else output


async def _search(branch: Branch, words: tuple[str, ...]) -> str:
    """Return lines of JSON: the best tools, the names of further ones, and the failed servers."""
    if not (names := offered_servers(branch)):
        raise Problem("No MCP server is offered here.")
    found: list[tuple[int, str, Tool]] = []
    failures: list[object] = []

    async def search(name: str) -> None:
        servers = _servers_with(branch, name)
        try:
            if name not in words and (failure := servers.hanging.get(name)):
                raise Problem(f"{failure} Search for its name to try it again.")
            listing = await servers.list_tools(name, files.workspace_of(branch))
        except Problem as problem:
            failures.append({"server": name, "error": branch.secrets.mask(str(problem))})
            return
        scored = ((relevance(name, tool, words), name, tool) for tool in listing.tools.values())
        found.extend(each for each in scored if each[0])

    async with anyio.create_task_group() as searches:
        # A search that names a server need not start the others, or wait for them.
        for name in [each for each in names if each in words] or names:
            searches.start_soon(search, name)
    if not (found or failures):
        raise Problem("No tool matches. Search for a server's name to see its tools.")
    found.sort(key=lambda each: (-each[0], each[1]))
    rows = [_describe(branch, name, tool) for _, name, tool in found[:_MOST_FOUND]]
    if further := [f"{name} {tool.name}" for _, name, tool in found[_MOST_FOUND:]]:
        rows.append({"also_matching": further})
    return "\n".join(json.dumps(row) for row in [*rows, *failures])


def _describe(branch: Branch, server: str, tool: Tool) -> dict[str, object]:
    return {
        "server": server,
        "tool": tool.name,
        "needs_approval": not _runs_unasked(branch, server, tool),
        "description": tool.description,
        "schema": tool.input_schema,
    }


def _runs_unasked(branch: Branch, server: str, tool: Tool) -> bool:
    return _servers_with(branch, server).settings[server].allows(tool)


def _servers_with(branch: Branch, server: str) -> McpServers:
    """Return the operator's servers, or raise a `Problem` unless this one is offered here."""
    servers, names = branch.services.mcp, offered_servers(branch)
    if servers and server in names:
        return servers
    offered = f"These are: {', '.join(names)}." if names else "None is."
    raise Problem(f"That MCP server is not offered here. {offered}")
