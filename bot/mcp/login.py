"""Finds the login of an MCP server, without importing the SDK before a connection needs it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from bot.logins import LoginFile
from bot.mcp.settings import McpServerSettings
from bot.secrets import IssuedTokens

if TYPE_CHECKING:
    from bot.mcp.oauth import McpLogin

_USER_IN_URL = re.compile(r"https?://[^/?#]*@")


def can_log_in(server: McpServerSettings) -> bool:
    """Return whether a server has a `url`, and neither a fixed token nor a user in that address."""
    return bool(server.url and not server.token_env and not _USER_IN_URL.match(server.url))


def login_file(name: str, server: McpServerSettings, data_dir: Path) -> LoginFile:
    return LoginFile(data_dir, f"mcp.{name}", str(server.url))


def auth_for(
    name: str, server: McpServerSettings, data_dir: Path, issued: IssuedTokens
) -> "McpLogin | None":
    """Return the `httpx2.Auth` for a server, or None if its settings hold other credentials.

    It sends the login that is stored for the server's address, renews the tokens, and adds them to
    `issued`. Without such a login it sends no token. It never opens a browser: a request that needs
    a new login fails with a `Problem` that names the command.
    """
    if not can_log_in(server):
        return None
    from bot.mcp.oauth import McpLogin

    return McpLogin(login_file(name, server, data_dir), issued)
