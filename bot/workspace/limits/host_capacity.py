"""How much memory and disk there is, for the limits that the operator leaves unset."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def memory_size() -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _memory_ceilings():
        with suppress(OSError, ValueError):  # no ceiling reads as `max`
            sizes.append(int(file.read_text()))
    return min(sizes)


def disk_size(folder: Path) -> int | None:
    """Of the disk that the folder is on, or will be made on. Some file systems state none."""
    for path in (folder, *folder.parents):
        with suppress(OSError):
            disk = os.statvfs(path)
            return disk.f_blocks * disk.f_frsize or None
    return None


def _memory_ceilings() -> Iterator[Path]:
    try:
        memberships = os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            if not controllers:
                yield _CGROUPS / each / "memory.max"
            elif controllers == "memory":
                yield _CGROUPS / "memory" / each / "memory.limit_in_bytes"
