"""The `[mcp.NAME]` table of forkbot.toml."""

from fnmatch import fnmatchcase
from itertools import pairwise
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from bot.secrets import secrets_in
from bot.settings import Table, VariableName
from bot.workspace.settings import AllowedHosts

if TYPE_CHECKING:
    from mcp_types import Tool

_ONLY_WITH_URL = ("token_env", "client_id", "client_secret_env", "redirect_port", "scopes")


class McpServerSettings(Table):
    """One MCP server: an address that the bot calls, or a command that runs in a sandbox."""

    url: str | None = Field(default=None, pattern=r"^https?://\S+$", repr=False)
    token_env: VariableName | None = None
    command: tuple[str, ...] = Field(default=(), repr=False)
    env: tuple[VariableName, ...] = ()
    """The operator's variables that the command gets."""
    allow_hosts: AllowedHosts = ()
    """The hosts that a command with `env` may reach from its own sandbox."""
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
        if self.allow_hosts and (self.url or self.runs_in_workspace):
            raise ValueError(
                "`allow_hosts` is for a command with `env`. One that holds no secret runs in the "
                "thread's sandbox, and reaches the hosts that its repository may reach"
            )
        for key in _ONLY_WITH_URL:
            if self.command and getattr(self, key):
                raise ValueError(f"`{key}` goes with `url`, and not with `command`")
        return self

    @property
    def variables(self) -> list[str]:
        """The names of the variables that hold the server's credentials."""
        return [name for name in (self.token_env, self.client_secret_env, *self.env) if name]

    @property
    def secrets(self) -> list[str]:
        """The passwords and tokens that are written in its address or its command."""
        options = [f"{one}={other}" for one, other in pairwise(self.command) if one[:2] == "--"]
        values = [each for each in options if each.partition("=")[2][:1] != "-"]
        return [
            each for text in (self.url or "", *self.command, *values) for each in secrets_in(text)
        ]

    @property
    def runs_in_workspace(self) -> bool:
        """Whether it runs in a branch's own sandbox, as a command that holds no secret does."""
        return bool(self.command and not (self.env or self.secrets))

    def is_offered(self, repo: str | None, channel: str | None, *, shared: bool) -> bool:
        """Return whether it may be used there. A shared channel must be listed."""
        is_for_channel = channel in self.channels or not (self.channels or shared)
        return is_for_channel and (not self.repos or repo in self.repos)

    def allows(self, tool: "Tool") -> bool:
        """Return whether a tool runs without a person's approval."""
        if self.allow is None:
            return bool(tool.annotations and tool.annotations.read_only_hint)
        return any(fnmatchcase(tool.name, pattern) for pattern in self.allow)
