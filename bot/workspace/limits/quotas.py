"""What a sandbox that runs commands may take, and what is said when it takes more."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

MB = 1 << 20


@dataclass(frozen=True)
class Limits:
    """Sizes are in bytes."""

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
    """What it takes to hold one sandbox to its limits."""

    limits: Limits
    measure: Callable[[], Awaitable[int]]
    """How much of the disk its folders take."""
    overfull: Path
    """A file on that disk, out of the sandbox's reach. It holds their size after a stop."""
    on_stop: Callable[[str], None]
    """Gets the reason."""


def _size(size: int) -> str:
    return f"{size // MB:,} MB"
