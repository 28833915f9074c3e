"""Has the kernel kill a group of processes when the bot dies, however it dies."""

import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Tether:
    """Kills a process group if the bot dies before `release`.

    It is a pipe that only the bot holds. Each end signals the group when the other one closes.
    """

    def __init__(self, group: int) -> None:
        self._ends = list(os.pipe())
        with suppress(ProcessLookupError):
            for end in self._ends:  # both, because a dying process closes them in any order
                fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def release(self) -> None:
        """Close the pipe without sending the signal."""
        ends, self._ends = self._ends, []
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETFL, 0)
        for end in ends:
            os.close(end)


class Latch:
    """Holds a program back until it is tethered. If the bot dies first, it never starts."""

    def __init__(self, read_end: int, write_end: int) -> None:
        self.descriptor = read_end
        """The process must inherit this descriptor."""
        self._write_end = write_end

    def before(self, *command: str) -> list[str]:
        """Return a command line that waits for `open`, and then runs `command`."""
        script = f'read _ < /proc/self/fd/{self.descriptor} && exec "$@"'
        return ["/bin/sh", "-c", script, "sh", *command]

    def open(self) -> None:
        """Let the program start."""
        os.write(self._write_end, b"\n")


@contextmanager
def latched() -> Iterator[Latch]:
    """Yield a new latch, and close its pipe at the end of the block."""
    ends = os.pipe()
    try:
        yield Latch(*ends)
    finally:
        for end in ends:
            os.close(end)
