"""What a sandbox is: a program of `inside` that runs in isolation and talks over one byte stream.

`bubblewrap.py` makes them on this machine.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from bot.problem import Problem
from bot.workspace.sandbox.pausing import BackgroundProcesses

MB = 1 << 20

Program = Literal["tool_server", "worker"]


@dataclass(frozen=True)
class Mount:
    """A file or folder of the host, and the path at which a sandbox sees it."""

    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class SandboxSpec:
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
    guard: "Guard | None" = None
    """Every sandbox that runs the model's or the repository's commands has one."""


@dataclass(frozen=True)
class SandboxLimits:
    """What a sandbox that runs commands may take, in bytes, and the words for each excess."""

    memory: int
    processes: int
    disk: int
    output: int
    keep_free: int

    @property
    def too_much_memory(self) -> str:
        return (
            f"its processes and temporary files took more than {_size(self.memory)} of memory, "
            "the limit `sandbox.memory_mb`"
        )

    @property
    def too_many_processes(self) -> str:
        return (
            f"it ran more than {self.processes:,} processes and threads, "
            "the limit `sandbox.processes`"
        )

    @property
    def too_much_disk(self) -> str:
        return (
            f"the workspace and the home folder took more than {_size(self.disk)}, "
            "the limit `sandbox.disk_mb`; delete files before writing more"
        )

    @property
    def too_little_free(self) -> str:
        return (
            "it went on writing when the host's disk had less room than `sandbox.keep_free_mb`; "
            "delete files before writing more"
        )

    @property
    def too_big_a_file(self) -> str:
        return f"a file would have grown past {_size(self.disk)}, the limit `sandbox.disk_mb`"

    @property
    def too_much_output(self) -> str:
        return f"it printed more than {_size(self.output)}, the limit `sandbox.output_mb`"


@dataclass(frozen=True)
class Guard:
    """The limits of one sandbox, and the callbacks with which its watchdog enforces them."""

    limits: SandboxLimits
    measure: Callable[[], Awaitable[int]]
    """Returns how much of the disk its folders take."""
    overfull: Path
    """A file on that disk, out of the sandbox's reach. It holds their size after a stop."""
    on_stop: Callable[[str], None]
    """Gets the reason when the sandbox is stopped."""


def _size(size: int) -> str:
    return f"{size // MB:,} MB"


class SandboxEnded(Problem):
    """The sandbox has ended. The message is its last output, for the caller to put in context."""


class LimitReached(SandboxEnded):
    """The watchdog stopped the sandbox. The text names the limit and its setting."""


class Sandbox(Protocol):
    """A sandbox that has been started."""

    @property
    def running(self) -> bool: ...

    @property
    def background(self) -> BackgroundProcesses: ...

    async def send(self, data: bytes) -> None:
        """Write to its program. Raises `SandboxEnded`."""

    async def receive(self) -> bytes:
        """Return at least one byte from its program. Raises `SandboxEnded`."""

    async def kill(self) -> None:
        """End every process in it. This works in a cancelled scope, and more than once."""


Launch = Callable[[SandboxSpec], Awaitable[Sandbox]]
"""Starts a sandbox and waits for its first output, or raises a `Problem` with the remedy."""
