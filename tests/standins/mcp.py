"""MCP servers: an error tracker on loopback, made with the official SDK, and a faulty command."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from mcp_types import ToolAnnotations
from starlette.responses import Response


def command_table(name):
    """Return a table for forkbot.toml that runs `mcp_command.py`. Keys can be added to it."""
    program = Path(__file__).with_name("mcp_command.py").read_text()
    return f"[mcp.{name}]\ncommand = {json.dumps(['python3', '-uc', program])}\n"


class Tracker:
    """Has the read-only tool `get_error` and the writing tool `resolve_error`, and needs `token`.

    A test may add tools to `server`.
    """

    token = "tracker-token-4f9c2a7e1b"
    env = {"TRACKER_TOKEN": token}  # noqa: RUF012

    def __init__(self, errors):
        self.errors = errors
        self.resolved = []
        self.url = None
        self.server = MCPServer("tracker")

        @self.server.tool(annotations=ToolAnnotations(read_only_hint=True))
        def get_error(error_id: str) -> str:
            """Return the report of an error, with its stack trace."""
            return errors[error_id]

        @self.server.tool()
        def resolve_error(error_id: str) -> str:
            """Mark an error as resolved."""
            self.resolved.append(error_id)
            return f"Resolved {error_id}."

    def settings(self):
        """Its table for forkbot.toml. It ends inside the table, so keys can be added."""
        return f'[mcp.tracker]\nurl = "{self.url}"\ntoken_env = "TRACKER_TOKEN"\n'

    @asynccontextmanager
    async def running(self, port=0):
        app = self.server.streamable_http_app()

        async def with_token(scope, receive, send):
            header = dict(scope.get("headers", ())).get(b"authorization")
            is_refused = scope["type"] == "http" and header != f"Bearer {self.token}".encode()
            await (Response(status_code=401) if is_refused else app)(scope, receive, send)

        config = uvicorn.Config(with_token, log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        server.capture_signals = nullcontext  # they belong to pytest
        with socket.create_server(("127.0.0.1", port)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield self
            finally:
                server.should_exit = True
                await serving
