"""The `[mcp.NAME]` table of forkbot.toml."""

from fnmatch import fnmatchcase
from typing import Self

from pydantic import Field, model_validator

from bot.settings import Table, VariableName

_ONLY_WITH_URL = ("token_env", "client_id", "client_secret_env", "redirect_port", "scopes")


class McpServerSettings(Table):
    """One MCP server: an address that the bot calls, or a command that runs in a sandbox."""

    url: str | None = Field(default=None, pattern=r"^https?://\S+$", repr=False)
    token_env: VariableName | None = None
    command: tuple[str, ...] = ()
    env: tuple[VariableName, ...] = ()
    """The operator's variables that the command gets."""
    repos: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    allow: tuple[str, ...] | None = None
    """Patterns for the tools that run unasked. None stands for those that are marked read-only."""

    # For OAuth servers that do not register clients by themselves.
    client_id: str | None = None
    client_secret_env: VariableName | None = None
    redirect_port: int | None = Field(default=None, ge=1, le=65535, strict=True)
    scopes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("needs either `url` or `command`")
        if self.url and self.env:
            raise ValueError("`env` goes with `command`. For a `url`, use `token_env`")
        for key in _ONLY_WITH_URL:
            if self.command and getattr(self, key):
                raise ValueError(f"`{key}` goes with `url`, and not with `command`")
        return self

    @property
    def variables(self) -> list[str]:
        """The names of the variables that hold the server's credentials."""
        return [name for name in (self.token_env, self.client_secret_env, *self.env) if name]

    def allows(self, tool: str, *, is_read_only: bool) -> bool:
        """Return whether a tool runs without a person's approval."""
        if self.allow is None:
            return is_read_only
        return any(fnmatchcase(tool, pattern) for pattern in self.allow)
