"""What a sandbox takes, read from the host in the kernel's own books. All of it may block."""

# ruff: noqa: PTH116, PTH208 (pathlib would double the cost of a look)

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from bot.workspace.sandbox.protocol import WORKSPACE
from bot.workspace.sandbox.system import SCRATCH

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


class Nameless(NamedTuple):
    """The bytes in open files that no folder lists."""

    in_memory: int = 0
    on_disk: int = 0


class Census:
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

    def nameless(self, processes: Iterable[Process]) -> Nameless:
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
        return Nameless(sum(size for _, size in sizes) - on_disk, on_disk)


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
