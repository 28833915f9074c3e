"""What a process has used, as Linux counts it."""

import os
from contextlib import suppress
from pathlib import Path

_TICKS = os.sysconf("SC_CLK_TCK")


def megabytes(pid: int, *, peak: bool = False) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    fields = dict(line.split(":", 1) for line in lines)
    return int(fields["VmHWM" if peak else "VmRSS"].split()[0]) * 1024 / 1e6


def own_seconds(pid: int) -> float:
    return _seconds(pid)[0]


def childrens_seconds(pid: int) -> float:
    """Of all that descend from it, alive or ended, unless one ended with no parent to count it."""
    total = _seconds(pid)[1]
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in map(int, listing.read_text().split()):
                total += own_seconds(child) + childrens_seconds(child)
    return total


def _seconds(pid: int) -> tuple[float, float]:
    """CPU time: its own, and that of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system, childrens_user, childrens_system = map(int, fields[11:15])
    return (user + system) / _TICKS, (childrens_user + childrens_system) / _TICKS
