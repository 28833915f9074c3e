"""What a sandbox is: one of the programs in `inside`, with a byte stream as its door."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from bot.problem import Problem
from bot.workspace.limits.quotas import Guard
from bot.workspace.sandbox.pausing import BackgroundProcesses

WORKSPACE = "/workspace"
HOME = "/home/sandbox"
SKILLS = "/skills"

Program = Literal["helper", "keeper", "differ", "packer"]


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Plan:
    """What one sandbox runs, and what it sees besides the system."""

    program: Program
    mounts: Sequence[Mount]
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Read-only files, by their path inside."""
    replaced: Mapping[Path, bytes] = field(default_factory=dict)
    """Other contents for files of the host's system or toolchains, by their real paths."""
    ignores_modes: bool = False
    """Whether it may open the bot's own files whatever their mode. Read-only mounts still hold."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables besides the system's. They may be secrets."""
    toolchains: Sequence[Path] = ()
    """Folders of the host that count as part of the system."""
    guard: Guard | None = None
    """Every sandbox that runs the model's or the repository's commands has one."""


class SandboxEnded(Problem):
    """The text is whatever the sandbox said last, for the catcher to put in context."""


class LimitReached(SandboxEnded):
    """The text names the limit and its setting."""


class Sandbox(Protocol):
    @property
    def running(self) -> bool: ...

    @property
    def background(self) -> BackgroundProcesses: ...

    async def send(self, data: bytes) -> None:
        """Raises `SandboxEnded`."""

    async def receive(self) -> bytes:
        """At least one byte. Raises `SandboxEnded`."""

    async def kill(self) -> None:
        """End every process in it. This works in a cancelled scope, and more than once."""


Launch = Callable[[Plan], Awaitable[Sandbox]]
"""Returns once the program has written something. Raises a `Problem` with the remedy."""
