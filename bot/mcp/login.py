"""Finds the stored login of an MCP server. The SDK is imported only if there is one."""

from pathlib import Path
from typing import TYPE_CHECKING

from bot.logins import LoginFile
from bot.mcp.settings import McpServerSettings
from bot.secrets import IssuedTokens

if TYPE_CHECKING:
    from bot.mcp.oauth import McpLogin


def login_file(name: str, server: McpServerSettings, data_dir: Path) -> LoginFile:
    return LoginFile(data_dir, f"mcp.{name}", str(server.url))


def auth_for(
    name: str, server: McpServerSettings, data_dir: Path, issued: IssuedTokens
) -> "McpLogin | None":
    """Return the `httpx2.Auth` for the login that is stored for this server's address, if any.

    It renews the tokens, and adds them to `issued`. It never opens a browser: a request that needs
    a new login fails with a `Problem` that names the command.
    """
    file = login_file(name, server, data_dir)
    if not file.read():
        return None
    from bot.mcp.oauth import McpLogin

    return McpLogin(file, issued)
