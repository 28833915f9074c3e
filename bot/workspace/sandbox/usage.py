"""Measures the memory, CPU time and disk space that a sandbox uses, and what the host has.

The figures come from the kernel, through /proc and `statvfs`. Any call here may block.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bot.workspace.api import WORKSPACE
from bot.workspace.sandbox.backend import MB, Guard
from bot.workspace.sandbox.rootfs import SCRATCH

# ruff: noqa: PTH116, PTH208 (pathlib would double the cost of a scan)

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_INODE_BYTES = 1024
_BLOCK_BYTES = 512
_PF_FORKNOEXEC = 0x40
_MAX_VFORK_FAULTS = 64
_OWN_FIGURES = (b"Rss", b"Anonymous", b"Pss_Anon")
"""Figures that depend on one process alone. Others move when any process maps the same library."""

_MIN_FILE_BYTES = 4096
_MAX_SLACK = 16 * MB
_MAX_UNMEASURED_TICKS = 30 * os.sysconf("SC_CLK_TCK")

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


class ProcessUsage(NamedTuple):
    """What one process has used so far."""

    folder: str
    """Its folder in the sandbox's /proc, as a path on the host."""
    threads: int
    ticks: int
    """Clock ticks of CPU time, including those of the children that it has waited for."""
    written: int
    """Bytes written, likewise including its children's."""
    resident: int
    """Bytes in memory, including all that it shares, so a sum over processes is too high."""
    spawner: str | None
    """Its parent's folder, if it has done so little since its fork that it may be a `vfork`."""


class UnlinkedFiles(NamedTuple):
    """The bytes in open files that no folder lists."""

    in_memory: int = 0
    on_disk: int = 0


class ProcessScanner:
    """Reads what the processes of one sandbox use, from the host."""

    def __init__(self, first_process: int) -> None:
        # The sandbox's own /proc lists exactly its processes, and nothing inside can remount it.
        self._root = f"/proc/{first_process}/root"

    def ids(self) -> list[str]:
        """Return the processes' ids, as the sandbox numbers them."""
        return [name for name in os.listdir(f"{self._root}/proc") if name.isdecimal()]

    def processes(self, ids: Iterable[str]) -> list[ProcessUsage]:
        """Return the usage of each of these processes that still exists."""
        found = []
        for name in ids:
            with suppress(FileNotFoundError, ProcessLookupError, IndexError):  # it has ended
                found.append(_read_process(f"{self._root}/proc/{name}"))
        return found

    def scratch(self) -> int:
        """Return the bytes that the sandbox's in-memory folders take."""
        disks = [os.statvfs(self._root + path) for path in SCRATCH]
        return sum(
            (disk.f_blocks - disk.f_bfree) * disk.f_frsize
            + (disk.f_files - disk.f_ffree) * _INODE_BYTES
            for disk in disks
        )

    def unlinked_files(self, processes: Iterable[ProcessUsage]) -> UnlinkedFiles:
        """Return the bytes in files that the processes hold open but no folder lists."""
        files: dict[tuple[int, int], int] = {}
        for process in processes:
            with suppress(OSError):
                for name in os.listdir(f"{process.folder}/fd"):
                    with suppress(OSError):
                        file = os.stat(f"{process.folder}/fd/{name}")
                        if stat.S_ISREG(file.st_mode) and not file.st_nlink:
                            files[file.st_dev, file.st_ino] = file.st_blocks * _BLOCK_BYTES
        disk, *counted = (os.stat(self._root + path).st_dev for path in (WORKSPACE, *SCRATCH))
        sizes = [(device, size) for (device, _), size in files.items() if device not in counted]
        on_disk = sum(size for device, size in sizes if device == disk)
        return UnlinkedFiles(sum(size for _, size in sizes) - on_disk, on_disk)


def memory_used(processes: Iterable[ProcessUsage], in_files: int) -> int:
    """Return the bytes of memory that the processes use, with `in_files` for in-memory files.

    A page counts once however many processes share it, and not at all if it only caches the disk.
    """
    private = shared = 0
    for process in processes:
        try:
            sizes = _memory_figures(process.folder)
        except (FileNotFoundError, ProcessLookupError):
            continue
        if process.spawner and _shares_address_space(sizes, process.spawner):
            continue
        private += sizes.get(b"Pss_Anon", sizes.get(b"Pss", process.resident))
        shared += sizes.get(b"Pss_Shmem", 0)
    return private + max(shared, in_files)  # shared memory is mostly those same files


def _memory_figures(folder: str) -> dict[bytes, int]:
    try:
        found = re.findall(rb"(?m)^(\w+): +(\d+) kB", _read(f"{folder}/smaps_rollup"))
    except (FileNotFoundError, ProcessLookupError):
        raise
    except OSError:
        return {}
    return {name: int(size) << 10 for name, size in found}


def _shares_address_space(sizes: dict[bytes, int], parent: str) -> bool:
    """Detect a `vfork` child, which shows all its parent's memory as its own until it execs."""
    try:
        parents = _memory_figures(parent)
    except (FileNotFoundError, ProcessLookupError):
        return False
    return bool(sizes) and all(sizes.get(name) == parents.get(name) for name in _OWN_FIGURES)


def _read_process(folder: str) -> ProcessUsage:
    fields = _stat_fields(folder)
    threads, ticks, written = int(fields[17]), sum(map(int, fields[11:15])), 0
    # Page faults distinguish a vfork from a plain fork that has grown exactly as its parent has.
    is_spawning = int(fields[6]) & _PF_FORKNOEXEC and int(fields[7]) <= _MAX_VFORK_FAULTS
    spawner = f"{folder.rpartition('/')[0]}/{int(fields[1])}" if is_spawning else None
    with suppress(PermissionError, FileNotFoundError):
        written = int(_read(f"{folder}/io").split()[3])
    if fields[0] == b"Z" and threads > 1:  # once the first thread has ended, it shows no memory
        folder = f"{folder}/task/{os.listdir(f'{folder}/task')[-1]}"
        fields = _stat_fields(folder)
    return ProcessUsage(folder, threads, ticks, written, int(fields[21]) * _PAGE_BYTES, spawner)


def _stat_fields(folder: str) -> list[bytes]:
    """Return the fields of `stat` from the state on. The name before it can hold any bytes."""
    return _read(f"{folder}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    file = os.open(path, os.O_RDONLY)
    try:
        return os.read(file, 4096)
    finally:
        os.close(file)


class DiskSpace(NamedTuple):
    """The free bytes and inodes of a disk, and how they compare with the reserve."""

    free: int
    inodes: int
    is_low: bool
    """Less than the reserve is free, so sandboxes may not write."""
    is_short: bool
    """Less than twice the reserve is free, so idle workspaces should go."""

    @classmethod
    def at(cls, folder: Path, keep_free: int) -> "DiskSpace":
        """Measure a folder's disk. The reserve is `keep_free`, or a tenth of the disk if less."""
        disk = os.statvfs(folder)
        free, reserve = disk.f_bavail, min(keep_free // disk.f_frsize, disk.f_blocks // 10)

        def is_below(reserves: int) -> bool:
            lacks_inodes = keep_free > 0 and disk.f_favail < reserves * disk.f_files // 100
            return free < reserves * reserve or lacks_inodes

        return cls(free * disk.f_frsize, disk.f_favail, is_below(1), is_below(2))

    def lost_since(self, earlier: "DiskSpace") -> int:
        """Estimate how many bytes have been used up since an earlier measurement."""
        return max(earlier.free - self.free, (earlier.inodes - self.inodes) * _MIN_FILE_BYTES, 0)


class DiskUsageTracker:
    """Estimates one sandbox's use of the disk, so that its folders seldom need measuring."""

    def __init__(self, guard: Guard) -> None:
        self._guard, self._limits = guard, guard.limits
        self._slack = min(self._limits.disk // 16, _MAX_SLACK)
        self._disk = self._disk_space()
        self._size: int | None = None
        with suppress(FileNotFoundError, ValueError):
            self._size = int(guard.overfull.read_text())
        self._floor = self._size
        """The sandbox's smallest size since the disk ran low, or since it was stopped."""
        self._growth = self._ticks = self._taken_while_low = 0

    def note(self, written: int, ticks: int, *, could_write: bool) -> str | None:
        """Record what the sandbox did since the last call. Return a reason to stop it, if any."""
        earlier, self._disk = self._disk, self._disk_space()
        lost = self._disk.lost_since(earlier) if could_write else 0
        # Deletions by others can hide lost space, and not every way to fill a disk is a write.
        self._growth += max(lost, written)
        self._ticks += ticks
        taken = self._taken_while_low + min(lost, written)
        self._taken_while_low = taken if self._disk.is_low else 0
        return self._limits.too_little_free if self._taken_while_low > self._slack else None

    @property
    def is_in_doubt(self) -> bool:
        """Whether the sandbox may have outgrown its limit, so that it should be measured."""
        if self._disk.is_low:
            headroom = self._slack
        elif self._size is None:
            headroom = self._limits.disk // 16
        else:
            headroom = max(self._limits.disk - self._size, self._slack)
        return self._growth > headroom or self._ticks > _MAX_UNMEASURED_TICKS

    async def measure(self, unlinked: int) -> str | None:
        """Measure the sandbox's folders, and return a reason to stop it, if any.

        Folders that are too big already may stay so, or no command could run to delete files.
        """
        self._growth = self._ticks = 0
        was_low = self._disk.is_low
        size = self._size = await self._guard.measure() + unlinked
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
        """Record the size of a sandbox that was stopped for it. Call this once it has ended."""
        self._guard.overfull.touch()
        self._guard.overfull.write_text(str(await self._guard.measure()))

    def _disk_space(self) -> DiskSpace:
        return DiskSpace.at(self._guard.overfull.parent, self._limits.keep_free)


def memory_size() -> int:
    """Return the host's memory in bytes, or the limit of the bot's cgroup if that is lower."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _memory_limit_files():
        with suppress(OSError, ValueError):  # a cgroup without a limit reads `max`
            sizes.append(int(file.read_text()))
    return min(sizes)


def disk_size(folder: Path) -> int | None:
    """Return the size of the disk that a folder is or will be on. Some file systems state none."""
    for path in (folder, *folder.parents):
        with suppress(OSError):
            disk = os.statvfs(path)
            return disk.f_blocks * disk.f_frsize or None
    return None


def _memory_limit_files() -> Iterator[Path]:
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
