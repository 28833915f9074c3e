"""Deletes what a sandbox wrote, whatever its modes and depth, and without following a link."""

import os
from pathlib import Path

import anyio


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
