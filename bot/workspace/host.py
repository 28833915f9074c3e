"""Small files that nobody ever sees half written.

Has the kernel kill a group of processes when the bot dies, however it dies.

Makes writes outlive a power cut, and tells afterwards whether others may have been lost.

Deletes what a sandbox wrote, whatever its modes and depth, and without following a link.

A lock that holds across tasks and processes, and that a crash releases.
"""

import fcntl
import os
import secrets
import signal
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO

import anyio


def replace_text(path: Path, text: str) -> None:
    """The caller holds a lock, since every writer drafts under the same name."""
    draft = path.with_suffix(".draft")
    draft.write_text(text, "utf-8")
    draft.replace(path)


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


_STAMP = "synced"
_CLOCK_TICK_NS = 20_000_000  # the clock for file times lags by up to half of this
_MOST_SYNCED_ONE_BY_ONE = 200


async def sync_paths(*paths: Path) -> None:
    """Write files, or the names in folders, to the disk."""
    await anyio.to_thread.run_sync(_fsync, paths, abandon_on_cancel=True)


async def sync_folder(folder: Path) -> None:
    """Write to the disk whatever has changed in and below a folder since the last call.

    The folder must be the bot's own, and not a workspace. It gains a file that holds the time of
    that call, so the next one also covers what a killed process wrote.
    """
    stamp, began = folder / _STAMP, time.time_ns() - _CLOCK_TICK_NS
    last = stamp.stat().st_mtime_ns if stamp.exists() else 0
    if last > time.time_ns():  # the clock was set back
        last = 0
    changed = await anyio.to_thread.run_sync(lambda: list(_changed_since(folder, last)))
    if len(changed) > _MOST_SYNCED_ONE_BY_ONE:
        await sync_disk(folder)
    else:
        await sync_paths(*changed, *(() if last else folder.parents[:2]))
    with suppress(OSError):  # without the stamp, the next call only takes longer
        stamp.touch()
        os.utime(stamp, ns=(began, began))


async def sync_disk(path: Path) -> None:
    """Write all that waits for the file system of `path`, whoever wrote it. That can take long."""
    # A process, because a thread that waits for the disk would hold up the bot's exit.
    result = await anyio.run_process(["sync", "--file-system", path], check=False)
    if result.returncode:
        raise OSError(result.stderr.decode(errors="replace").strip())


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def mount_id(path: Path) -> str:
    """Return an id that stays the same for as long as unsynced writes to `path` cannot be lost.

    It changes at a reboot, and when the disk or a snapshot of it is mounted anew. The kernel's own
    ids for mounts will not do, since each start of a service or a container gets new ones.
    """
    device = path.stat().st_dev
    name = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve().name
    # ext4, XFS and F2FS make a new folder here each time that they mount a device.
    mounts = [folder.stat().st_ino for folder in Path("/sys/fs").glob(f"*/{name}")]
    return "-".join(map(str, [boot_id(), device, *mounts]))


class UnsyncedMarker:
    """A file in a folder that says: some writes here may not have reached the disk yet.

    Its name holds the `mount_id`, so a marker of another mount means that they may be lost.
    """

    PATTERN = "unsynced-*"

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def is_set(self) -> bool:
        return self._folder.exists() and self._current.exists()

    @property
    def writes_may_be_lost(self) -> bool:
        return any(file.stem != self._current.name for file in self._files())

    async def set(self) -> None:
        """Call it before the first write."""
        self._current.touch()
        await sync_paths(self._folder, *self._folder.parents[:3])

    def forget_loss(self) -> None:
        for file in self._files():
            if file.stem != self._current.name:
                file.unlink()

    def remove(self) -> None:
        for file in self._files():
            file.unlink(missing_ok=True)

    @staticmethod
    async def sync_and_remove(markers: Sequence["UnsyncedMarker"]) -> None:
        """Nothing may be writing to their folders at the call. What begins later sets a new one."""
        files = []
        for marker in markers:
            if not marker.writes_may_be_lost:
                suffix = f".{secrets.token_hex(4)}"
                files += [file.replace(file.with_suffix(suffix)) for file in marker._files()]
        if files:
            await sync_disk(files[0].parent)
        for file in files:
            file.unlink(missing_ok=True)

    @property
    def _current(self) -> Path:
        return self._folder / f"unsynced-{mount_id(self._folder)}"

    def _files(self) -> list[Path]:
        return list(self._folder.glob(self.PATTERN))


def _changed_since(folder: Path, moment: int) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in [*names, "."] if name != _STAMP):
            with suppress(FileNotFoundError):
                if path.lstat().st_ctime_ns >= moment:
                    yield path


def _fsync(paths: Iterable[Path]) -> None:
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:  # a temporary file of another writer's
            continue
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


async def erase(path: Path) -> None:
    """Delete a folder, if it is there. A call that has begun runs to its end."""
    await anyio.to_thread.run_sync(_erase, path)


def _erase(path: Path) -> None:
    try:
        folder = _enter(str(path), None)
    except FileNotFoundError:
        return
    # One descriptor and no recursion, because a model can nest deeper than either limit.
    above: list[tuple[os.stat_result, list[str]]] = []
    try:
        inner = _unlink_files(folder)
        while inner or above:
            if inner:
                above.append((os.fstat(folder), inner))
                folder = _move(folder, inner[-1])
                inner = _unlink_files(folder)
            else:
                expected, inner = above.pop()
                folder = _move(folder, "..")
                if not os.path.samestat(os.fstat(folder), expected):
                    raise OSError(f"a folder in {path} moved while it was being deleted")
                os.rmdir(inner.pop(), dir_fd=folder)
    finally:
        os.close(folder)
    path.rmdir()


def _unlink_files(folder: int) -> list[str]:
    """Returns the names of the folders, which stay."""
    folders = []
    for name in os.listdir(folder):
        try:
            os.unlink(name, dir_fd=folder)
        except IsADirectoryError:
            folders.append(name)
    return folders


def _move(folder: int, name: str) -> int:
    entered = _enter(name, folder) if name != ".." else os.open(name, os.O_DIRECTORY, dir_fd=folder)
    os.close(folder)
    return entered


def _enter(name: str, folder: int | None) -> int:
    # A handle needs no permission, and unlike a name it cannot turn into a link.
    handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        Path(f"/proc/self/fd/{handle}").chmod(0o700)
        return os.open(".", os.O_DIRECTORY, dir_fd=handle)
    finally:
        os.close(handle)


@asynccontextmanager
async def file_lock(
    path: Path, *, shared: bool = False, meanwhile: Callable[[], None] = lambda: None
) -> AsyncIterator[None]:
    """Makes the file and its folder. The holder may delete both, as the last thing it does."""
    while True:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.open("a") as file:
            if _take(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
                yield
                return
        meanwhile()
        await anyio.sleep(0.05)  # a thread that blocks on it could not be cancelled


def is_free(path: Path) -> bool:
    """Whether nobody holds the lock at this moment."""
    with path.open("a") as file:
        return _take(file, fcntl.LOCK_EX)


def _take(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.fstat(file.fileno()).st_nlink > 0
