"""The program that the conformance suite starts. It calls forkbot's client and login.

It plays only the people and the agent: it signs in when a failure says to, follows the redirect
as a browser does, and chooses which tools to call.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import anyio

from bot.mcp.client import connect
from bot.mcp.login import auth_for, login_file
from bot.mcp.oauth import McpLogin, OwnClient
from bot.mcp.settings import McpServerSettings
from bot.problem import Problem
from bot.secrets import IssuedTokens
from tests.standins.oauth import sign_in

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
ARGUMENTS = {"add_numbers": {"a": 5, "b": 3}}
MOST_LOGINS = 3  # the operator's patience
PORT = 8976  # only named in the redirect, which `sign_in` does not follow


def own_client():
    """Return what the operator would put in `client_id` and `client_secret_env`."""
    if SCENARIO == "auth/basic-cimd":
        return OwnClient("https://conformance-test.local/client-metadata.json")
    if "client_id" in CONTEXT:
        return OwnClient(CONTEXT["client_id"], CONTEXT.get("client_secret"))
    return None


def calls_for(tools):
    """Return the calls that the scenario asks for, or else one for each tool."""
    if SCENARIO == "json-schema-ref-no-deref":  # its server only lists
        return []
    calls = [{"name": tool.name, "arguments": ARGUMENTS.get(tool.name, {})} for tool in tools]
    return CONTEXT.get("toolCalls", calls)


async def use_tools(server, auth):
    """List the tools and call them over one connection, as the bot does for a thread."""
    async with connect(server, auth, seconds=40) as connection:
        for call in calls_for(await connection.list_tools()):
            result = await connection.call_tool(call["name"], call["arguments"])
            print(call["name"], result.content)


async def main(server, data_dir):
    issued = IssuedTokens()
    for logins in range(MOST_LOGINS + 1):
        try:
            await use_tools(server, auth_for("suite", server, data_dir, issued))
            break
        except Problem as problem:
            if "`forkbot login suite`" not in str(problem) or logins == MOST_LOGINS:
                raise
        login = McpLogin(login_file("suite", server, data_dir), issued)
        await login.log_in(sign_in, PORT, server.scopes, own_client())


with tempfile.TemporaryDirectory() as folder:
    try:
        anyio.run(main, McpServerSettings(url=sys.argv[-1]), Path(folder))
    except Problem as problem:
        sys.exit(str(problem))
