"""Has the kernel kill a group of processes when the bot dies, however it dies."""

import fcntl
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Tether:
    """A pipe whose ends signal the group when the other one closes. Only the bot holds them."""

    def __init__(self, group: int) -> None:
        self._ends = list(os.pipe())
        with suppress(ProcessLookupError):
            for end in self._ends:  # both, because a dying process closes them in any order
                fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def release(self) -> None:
        ends, self._ends = self._ends, []
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETFL, 0)
        for end in ends:
            os.close(end)


class Latch:
    """Holds a program back until it is tethered. If the bot dies first, it never starts."""

    def __init__(self, waiting: int, opening: int) -> None:
        self.descriptor = waiting
        """The process must inherit it."""
        self._opening = opening

    def before(self, *command: str) -> list[str]:
        script = f'read _ < /proc/self/fd/{self.descriptor} && exec "$@"'
        return ["/bin/sh", "-c", script, "sh", *command]

    def open(self) -> None:
        os.write(self._opening, b"\n")


@contextmanager
def latched() -> Iterator[Latch]:
    ends = os.pipe()
    try:
        yield Latch(*ends)
    finally:
        for end in ends:
            os.close(end)
