"""Files on the bot's own disk: atomic writes, syncing, locking, deleting and keeping secret."""

import fcntl
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import anyio

_SYNC_STAMP = "synced"
_CLOCK_TICK_NS = 20_000_000  # the clock for file times lags by up to half of this
_MOST_SYNCED_ONE_BY_ONE = 200
_FIRST_LOCK_POLL_SECONDS = 0.002
_LONGEST_LOCK_POLL_SECONDS = 0.05
_CREDENTIAL_STORES = [  # in the home folder
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".config/gh",
    ".codex/auth.json",
]


def replace_text(path: Path, text: str) -> None:
    """Write a small file so that nobody ever sees it half written.

    The caller must hold a lock, since every writer uses the same temporary name.
    """
    draft = path.with_suffix(".draft")
    draft.write_text(text, "utf-8")
    draft.replace(path)


def fsync(*paths: Path, missing_ok: bool = False) -> None:
    """Write files, or the names in folders, to the disk. This blocks."""
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            if missing_ok:
                continue
            raise
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


async def sync_paths(*paths: Path) -> None:
    """Run `fsync` in a thread. It skips what is gone, such as another writer's temporary file."""
    await anyio.to_thread.run_sync(partial(fsync, *paths, missing_ok=True), abandon_on_cancel=True)


async def sync_folder(folder: Path) -> None:
    """Write to the disk whatever has changed in and below a folder since the last call.

    The folder must be the bot's own, and not a workspace. It gains a file that holds the time of
    that call, so the next one also covers what a killed process wrote.
    """
    stamp, began = folder / _SYNC_STAMP, time.time_ns() - _CLOCK_TICK_NS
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


def mount_id(path: Path) -> str:
    """Return an id that stays the same for as long as unsynced writes to `path` cannot be lost.

    It changes at a reboot, and when the disk or a snapshot of it is mounted anew. The kernel's own
    ids for mounts will not do, since each start of a service or a container gets new ones.
    """
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    device = path.stat().st_dev
    name = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve().name
    # ext4, XFS and F2FS make a new folder here each time that they mount a device.
    mounts = [folder.stat().st_ino for folder in Path("/sys/fs").glob(f"*/{name}")]
    return "-".join(map(str, [boot, device, *mounts]))


def _changed_since(folder: Path, moment: int) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in [*names, "."] if name != _SYNC_STAMP):
            with suppress(FileNotFoundError):
                if path.lstat().st_ctime_ns >= moment:
                    yield path


@asynccontextmanager
async def file_lock(
    path: Path, *, shared: bool = False, meanwhile: Callable[[], None] = lambda: None
) -> AsyncIterator[None]:
    """Hold a lock across tasks and processes, calling `meanwhile` during the wait for it.

    A crash releases the lock. The file and its folder are created, and the holder may delete both
    as the last thing that it does.
    """
    pause = _FIRST_LOCK_POLL_SECONDS
    while True:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.open("a") as file:
            if try_lock(file, shared=shared) and _is_linked(file):
                yield
                return
        meanwhile()
        await anyio.sleep(pause)  # a thread that blocks on it could not be cancelled
        pause = min(2 * pause, _LONGEST_LOCK_POLL_SECONDS)


def is_free(path: Path) -> bool:
    """Return whether nobody holds a lock on the file at this moment."""
    with path.open("a") as file:
        return try_lock(file) and _is_linked(file)


def try_lock(file: IO[Any] | int, *, shared: bool = False) -> bool:
    """Lock an open file until it is closed. Return False at once if another holds the lock."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_linked(file: IO[str]) -> bool:
    return os.fstat(file.fileno()).st_nlink > 0


async def erase(path: Path) -> None:
    """Delete a folder if it is there, whatever its modes and depth, and follow no link.

    That makes it safe for what a sandbox wrote. A call that has begun runs to its end.
    """
    await anyio.to_thread.run_sync(_erase, path)


def _erase(path: Path) -> None:
    try:
        folder = _open_folder(str(path), None)
    except FileNotFoundError:
        return
    # One descriptor and no recursion, because a model can nest deeper than either limit.
    above: list[tuple[os.stat_result, list[str]]] = []
    try:
        inner = _unlink_files(folder)
        while inner or above:
            if inner:
                above.append((os.fstat(folder), inner))
                folder = _step_to(inner[-1], folder)
                inner = _unlink_files(folder)
            else:
                expected, inner = above.pop()
                folder = _step_to("..", folder)
                if not os.path.samestat(os.fstat(folder), expected):
                    raise OSError(f"a folder in {path} moved while it was being deleted")
                os.rmdir(inner.pop(), dir_fd=folder)
    finally:
        os.close(folder)
    path.rmdir()


def _unlink_files(folder: int) -> list[str]:
    """Delete all in a folder but its subfolders, and return the names of those."""
    folders = []
    for name in os.listdir(folder):
        try:
            os.unlink(name, dir_fd=folder)
        except IsADirectoryError:
            folders.append(name)
    return folders


def _step_to(name: str, folder: int) -> int:
    """Open a subfolder or the parent of `folder`, and close `folder`."""
    if name == "..":
        entered = os.open(name, os.O_DIRECTORY, dir_fd=folder)
    else:
        entered = _open_folder(name, folder)
    os.close(folder)
    return entered


def _open_folder(name: str, parent: int | None) -> int:
    # A handle needs no permission, and unlike a name it cannot turn into a link.
    handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        Path(f"/proc/self/fd/{handle}").chmod(0o700)
        return os.open(".", os.O_DIRECTORY, dir_fd=handle)
    finally:
        os.close(handle)


def exposed_by(folder: Path, hidden: Sequence[Path]) -> Path | None:
    """Return a hidden path or a store of credentials that mounting `folder` would expose."""
    for secret in [*hidden, *(Path.home() / name for name in _CREDENTIAL_STORES)]:
        real = secret.resolve()
        if folder.is_relative_to(real) or real.is_relative_to(folder):
            return secret
    return None


def nearest_existing(path: Path) -> Path:
    """Return the path, or else the nearest folder above it that this user can see."""
    return next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
