"""Keeps account of one sandbox's disk space, so that its folders seldom need measuring."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bot.workspace.limits.quotas import MB, Guard

_LEAST_FOR_A_FILE = 4096
_MOST_SLACK = 16 * MB
_TICKS_UNMEASURED = 30 * os.sysconf("SC_CLK_TCK")


class Room(NamedTuple):
    free: int
    inodes: int
    is_low: bool
    """Less than the reserve is free, so sandboxes may not write."""
    is_short: bool
    """Less than twice the reserve is free, so idle workspaces should go."""

    @classmethod
    def at(cls, folder: Path, keep_free: int) -> "Room":
        disk = os.statvfs(folder)
        free, reserve = disk.f_bavail, min(keep_free // disk.f_frsize, disk.f_blocks // 10)

        def is_below(reserves: int) -> bool:
            lacks_inodes = keep_free > 0 and disk.f_favail < reserves * disk.f_files // 100
            return free < reserves * reserve or lacks_inodes

        return cls(free * disk.f_frsize, disk.f_favail, is_below(1), is_below(2))

    def lost_since(self, earlier: "Room") -> int:
        return max(earlier.free - self.free, (earlier.inodes - self.inodes) * _LEAST_FOR_A_FILE, 0)


class Space:
    def __init__(self, guard: Guard) -> None:
        self._guard, self._limits = guard, guard.limits
        self._slack = min(self._limits.disk // 16, _MOST_SLACK)
        self._room = self._look()
        self._size: int | None = None
        with suppress(FileNotFoundError, ValueError):
            self._size = int(guard.overfull.read_text())
        self._floor = self._size
        """The least that it has taken since the disk ran low, or since it was stopped."""
        self._growth = self._ticks = self._taken_while_low = 0

    def note(self, written: int, ticks: int, *, could_write: bool) -> str | None:
        """Takes what the sandbox did since the last call. Returns a reason to stop it."""
        earlier, self._room = self._room, self._look()
        lost = self._room.lost_since(earlier) if could_write else 0
        # Another's deleting can hide the first, and not every way to fill a disk is a write.
        self._growth += max(lost, written)
        self._ticks += ticks
        taken = self._taken_while_low + min(lost, written)
        self._taken_while_low = taken if self._room.is_low else 0
        return self._limits.too_little_free if self._taken_while_low > self._slack else None

    @property
    def is_in_doubt(self) -> bool:
        if self._room.is_low:
            headroom = self._slack
        elif self._size is None:
            headroom = self._limits.disk // 16
        else:
            headroom = max(self._limits.disk - self._size, self._slack)
        return self._growth > headroom or self._ticks > _TICKS_UNMEASURED

    async def measure(self, nameless: int) -> str | None:
        """Folders that are too big already may stay so, or nothing could run to delete files."""
        self._growth = self._ticks = 0
        was_low = self._room.is_low
        size = self._size = await self._guard.measure() + nameless
        floor, has_grown = self._floor, self._floor is not None and size > self._floor + self._slack
        if size > self._limits.disk and (floor is None or floor <= self._limits.disk or has_grown):
            return self._limits.too_much_disk
        if was_low and has_grown:
            return self._limits.too_little_free
        if was_low or size > self._limits.disk:
            self._floor = size if floor is None else min(size, floor)
        else:
            self._floor = None
            self._guard.overfull.unlink(missing_ok=True)
        return None

    async def mark_overfull(self) -> None:
        """Call it once the sandbox has ended, and its folders have stopped growing."""
        self._guard.overfull.touch()
        self._guard.overfull.write_text(str(await self._guard.measure()))

    def _look(self) -> Room:
        return Room.at(self._guard.overfull.parent, self._limits.keep_free)
