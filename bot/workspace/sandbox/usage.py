"""What a sandbox takes, read from the host in the kernel's own books. All of it may block.

Keeps account of one sandbox's disk space, so that its folders seldom need measuring.

How much memory and disk there is, for the limits that the operator leaves unset.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bot.workspace.sandbox.backend import MB, WORKSPACE, Guard
from bot.workspace.sandbox.rootfs import SCRATCH

# ruff: noqa: PTH116, PTH208 (pathlib would double the cost of a look)


_PAGE = os.sysconf("SC_PAGE_SIZE")
_INODE_BYTES = 1024
_BLOCK = 512
_PF_FORKNOEXEC = 0x40
_MOST_FAULTS_TO_SPAWN = 64
_OWN_FIGURES = (b"Rss", b"Anonymous", b"Pss_Anon")
"""The others move whenever any process on the host maps the same library."""


class Process(NamedTuple):
    folder: str
    threads: int
    ticks: int
    """Of CPU time, with that of the children that it has waited for. Likewise `written`."""
    written: int
    resident: int
    """With all that it shares, so a sum of these is too high."""
    spawner: str | None
    """Its parent's folder, if it has done so little since its fork that it may be a `vfork`."""


class UnlinkedFiles(NamedTuple):
    """The bytes in open files that no folder lists."""

    in_memory: int = 0
    on_disk: int = 0


class ProcessScanner:
    def __init__(self, first_process: int) -> None:
        # The sandbox's own /proc lists exactly its processes, and nothing inside can remount it.
        self._root = f"/proc/{first_process}/root"

    def ids(self) -> list[str]:
        return [name for name in os.listdir(f"{self._root}/proc") if name.isdecimal()]

    def processes(self, ids: Iterable[str]) -> list[Process]:
        found = []
        for name in ids:
            with suppress(FileNotFoundError, ProcessLookupError, IndexError):  # it has ended
                found.append(_process(f"{self._root}/proc/{name}"))
        return found

    def scratch(self) -> int:
        disks = [os.statvfs(self._root + path) for path in SCRATCH]
        return sum(
            (disk.f_blocks - disk.f_bfree) * disk.f_frsize
            + (disk.f_files - disk.f_ffree) * _INODE_BYTES
            for disk in disks
        )

    def nameless(self, processes: Iterable[Process]) -> UnlinkedFiles:
        files: dict[tuple[int, int], int] = {}
        for process in processes:
            with suppress(OSError):
                for name in os.listdir(f"{process.folder}/fd"):
                    with suppress(OSError):
                        file = os.stat(f"{process.folder}/fd/{name}")
                        if stat.S_ISREG(file.st_mode) and not file.st_nlink:
                            files[file.st_dev, file.st_ino] = file.st_blocks * _BLOCK
        disk, *counted = (os.stat(self._root + path).st_dev for path in (WORKSPACE, *SCRATCH))
        sizes = [(device, size) for (device, _), size in files.items() if device not in counted]
        on_disk = sum(size for device, size in sizes if device == disk)
        return UnlinkedFiles(sum(size for _, size in sizes) - on_disk, on_disk)


def memory(processes: Iterable[Process], in_files: int) -> int:
    """A page counts once however many share it, and not at all if it only caches the disk."""
    private = shared = 0
    for process in processes:
        try:
            sizes = _sizes(process.folder)
        except (FileNotFoundError, ProcessLookupError):
            continue
        if process.spawner and _is_same_space(sizes, process.spawner):
            continue
        private += sizes.get(b"Pss_Anon", sizes.get(b"Pss", process.resident))
        shared += sizes.get(b"Pss_Shmem", 0)
    return private + max(shared, in_files)  # what is shared is mostly those very files


def _sizes(folder: str) -> dict[bytes, int]:
    try:
        found = re.findall(rb"(?m)^(\w+): +(\d+) kB", _read(f"{folder}/smaps_rollup"))
    except (FileNotFoundError, ProcessLookupError):
        raise
    except OSError:
        return {}
    return {name: int(size) << 10 for name, size in found}


def _is_same_space(sizes: dict[bytes, int], parent: str) -> bool:
    """Until it execs, the child of a `vfork` shows all its parent's memory as its own."""
    try:
        parents = _sizes(parent)
    except (FileNotFoundError, ProcessLookupError):
        return False
    return bool(sizes) and all(sizes.get(name) == parents.get(name) for name in _OWN_FIGURES)


def _process(folder: str) -> Process:
    fields = _status(folder)
    threads, ticks, written = int(fields[17]), sum(map(int, fields[11:15])), 0
    # The faults tell it from a plain fork that has grown exactly as its parent has.
    is_spawning = int(fields[6]) & _PF_FORKNOEXEC and int(fields[7]) <= _MOST_FAULTS_TO_SPAWN
    spawner = f"{folder.rpartition('/')[0]}/{int(fields[1])}" if is_spawning else None
    with suppress(PermissionError, FileNotFoundError):
        written = int(_read(f"{folder}/io").split()[3])
    if fields[0] == b"Z" and threads > 1:  # once the first thread has ended, it shows no memory
        folder = f"{folder}/task/{os.listdir(f'{folder}/task')[-1]}"
        fields = _status(folder)
    return Process(folder, threads, ticks, written, int(fields[21]) * _PAGE, spawner)


def _status(folder: str) -> list[bytes]:
    """From the state on. The name before it is whatever the process likes."""
    return _read(f"{folder}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    file = os.open(path, os.O_RDONLY)
    try:
        return os.read(file, 4096)
    finally:
        os.close(file)


_LEAST_FOR_A_FILE = 4096
_MOST_SLACK = 16 * MB
_TICKS_UNMEASURED = 30 * os.sysconf("SC_CLK_TCK")


class DiskSpace(NamedTuple):
    free: int
    inodes: int
    is_low: bool
    """Less than the reserve is free, so sandboxes may not write."""
    is_short: bool
    """Less than twice the reserve is free, so idle workspaces should go."""

    @classmethod
    def at(cls, folder: Path, keep_free: int) -> "DiskSpace":
        disk = os.statvfs(folder)
        free, reserve = disk.f_bavail, min(keep_free // disk.f_frsize, disk.f_blocks // 10)

        def is_below(reserves: int) -> bool:
            lacks_inodes = keep_free > 0 and disk.f_favail < reserves * disk.f_files // 100
            return free < reserves * reserve or lacks_inodes

        return cls(free * disk.f_frsize, disk.f_favail, is_below(1), is_below(2))

    def lost_since(self, earlier: "DiskSpace") -> int:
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

    def _look(self) -> DiskSpace:
        return DiskSpace.at(self._guard.overfull.parent, self._limits.keep_free)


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
