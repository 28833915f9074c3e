"""Reads the memory, the CPU time and the files that a process uses, as Linux counts them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_TICKS = os.sysconf("SC_CLK_TCK")
_SHARE = re.compile(r"^Pss: +(\d+) kB", re.MULTILINE)


def megabytes(pid: int, *, peak: bool = False) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    fields = dict(line.split(":", 1) for line in lines)
    return int(fields["VmHWM" if peak else "VmRSS"].split()[0]) * 1024 / 1e6


def open_files(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def childrens_megabytes(pid: int) -> float:
    """Return the memory of all descendants. A page that several processes share is split."""
    total = 0.0
    with suppress(FileNotFoundError, ProcessLookupError):
        for child in _children(pid):
            with suppress(FileNotFoundError, ProcessLookupError):
                if found := _SHARE.search(Path(f"/proc/{child}/smaps_rollup").read_text()):
                    total += int(found[1]) * 1024 / 1e6 + childrens_megabytes(child)
    return total


def own_seconds(pid: int) -> float:
    return _seconds(pid)[0]


def childrens_seconds(pid: int) -> float:
    """Return the CPU time of all descendants, except any that ended with no parent to count it."""
    total = _seconds(pid)[1]
    for child in _children(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            total += own_seconds(child) + childrens_seconds(child)
    return total


def ended_childrens_seconds() -> float:
    """Return the CPU time of the children that this process has waited for."""
    return _seconds(os.getpid())[1]


def _children(pid: int) -> Iterator[int]:
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            yield from map(int, listing.read_text().split())


def _seconds(pid: int) -> tuple[float, float]:
    """Return the CPU time of a process, and that of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system, childrens_user, childrens_system = map(int, fields[11:15])
    return (user + system) / _TICKS, (childrens_user + childrens_system) / _TICKS
