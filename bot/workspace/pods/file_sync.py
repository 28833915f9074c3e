"""Makes some files in a folder on one side of a channel equal to those on the other side.

The receiver says what it has, and the sender sends what differs. Files that are named after their
content go first, so that a ref never arrives before its objects.
"""

import os
import re
import secrets
import shutil
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio.to_thread

from bot.workspace.pods.encoding import Garbled
from bot.workspace.pods.rpc import CHUNK_BYTES, Channel

_Stamps = dict[str, tuple[int, int, int]]
"""The size, the time and the mode of each file, by its path."""
_MAX_MUTABLE_BYTES = 16 << 20
"""Such a file is a ref or a note, which is read whole. Only an exact set may have larger ones."""
_SETTLED_NS = 2 * 10**9
"""A file system's clock is coarse, so a further change may leave a more recent time as it is."""
_GONE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


@dataclass(frozen=True)
class FileSet:
    """Which files of a folder are synced. The patterns are regular expressions for their paths."""

    tops: tuple[str, ...]
    """The files and the subfolders in which to look."""
    mutable: str
    immutable: str = "(?!)"
    """The files that are named after their content, of which only the size is compared."""
    deletes: bool = True
    """Whether the receiver deletes those that the sender lacks."""
    is_exact: bool = False
    """Whether symbolic links and modes carry over. That is only for what the bot sends."""

    @property
    def any(self) -> str:
        return f"{self.mutable}|{self.immutable}"


@dataclass(frozen=True)
class FileHeader:
    """Announces a file. Its content follows in `size` bytes."""

    path: str
    size: int
    modified: int
    mode: int


@dataclass(frozen=True)
class Deletion:
    path: str


_Message: Any = FileHeader | Deletion | None


def version_of(folder: Path, files: FileSet) -> frozenset[tuple[str, int]] | None:
    """Return a value that changes when a file is added, replaced or deleted, or None if unsure.

    It looks only at the times of the subfolders, so it misses a file that is written in place.
    """
    times, unvisited = set[tuple[str, int]](), [f"{folder}/{top}" for top in files.tops]
    settled = time.time_ns() - _SETTLED_NS
    while unvisited:
        path = unvisited.pop()
        with suppress(*_GONE):
            times.add((path, os.lstat(path).st_mtime_ns))
            with os.scandir(path) as entries:
                unvisited += [each.path for each in entries if each.is_dir(follow_symlinks=False)]
    return frozenset(times) if all(changed < settled for _, changed in times) else None


async def send_files(channel: Channel[Any], folder: Path, files: FileSet) -> None:
    theirs = await channel.receive(_Stamps)

    def read_mutable() -> tuple[_Stamps, _Stamps, dict[str, bytes]]:
        listed, stamps, contents = _list(folder, files, files.any), {}, {}
        for path in [*filter(_matcher(files.mutable), listed)]:
            stamp = stamps[path] = listed.pop(path)
            if stamp != theirs.get(path):
                with suppress(*_skipped(files)):
                    contents[path] = _read(folder / path, stamp[2])
        return stamps, listed, contents

    # These are read first, since each object that they name is there by then.
    ours, immutable, contents = await anyio.to_thread.run_sync(read_mutable)
    ours |= await _send_immutable(channel, folder, files, immutable, theirs)
    for path in sorted(theirs.keys() - ours.keys()) if files.deletes else ():
        await channel.send(Deletion(path))
    for path, content in contents.items():
        await channel.send(FileHeader(path, len(content), *ours[path][1:]))
        await channel.send_bytes(content)
    await channel.send(None)


async def _send_immutable(
    channel: Channel[Any], folder: Path, files: FileSet, earlier: _Stamps, theirs: _Stamps
) -> _Stamps:
    """Send the files that the receiver lacks, and return all that there are.

    A listing that is made during a repack can miss an object in its old place and in its new one.
    So a listing counts only if the `earlier` one has the same names.
    """
    sizes = {path: stamp[0] for path, stamp in theirs.items()}  # a power cut can shorten a file
    while True:
        ours = await anyio.to_thread.run_sync(_list, folder, files, files.immutable)
        lacking = [path for path, stamp in ours.items() if stamp[0] != sizes.get(path)]
        with suppress(FileNotFoundError):
            # Git uses a pack once its index is there.
            for path in sorted(lacking, key=lambda path: path.endswith(".idx")):
                with (folder / path).open("rb") as file:
                    left = sizes[path] = os.fstat(file.fileno()).st_size
                    await channel.send(FileHeader(path, left, *ours[path][1:]))
                    while chunk := file.read(min(left, CHUNK_BYTES)):
                        left -= len(chunk)
                        await channel.send(chunk)
            if ours.keys() == earlier.keys():
                return ours
        earlier = ours


async def receive_files(
    channel: Channel[Any],
    folder: Path,
    files: FileSet,
    admit: Callable[[int], None] = lambda size: None,
) -> None:
    """Take what `send_files` sends. `admit` gets each file's size, and may raise a `Problem`."""
    await channel.send(await anyio.to_thread.run_sync(_list, folder, files, files.any))
    while message := await channel.receive(_Message):
        if not _is_allowed(message, files):
            raise Garbled
        if isinstance(message, FileHeader):
            admit(message.size)
            await _receive_file(channel, folder, message, is_exact=files.is_exact)
        elif files.deletes:
            (folder / message.path).unlink(missing_ok=True)
            with suppress(OSError):  # a folder that is not empty stays
                for parent in Path(message.path).parents[:-1] if files.is_exact else ():
                    (folder / parent).rmdir()


def _is_allowed(message: FileHeader | Deletion, files: FileSet) -> bool:
    path = message.path
    if "\0" in path or {"", os.curdir, os.pardir} & {*path.split("/")}:
        return False
    is_big = isinstance(message, FileHeader) and message.size > _MAX_MUTABLE_BYTES
    return bool(_matcher(files.immutable if is_big and not files.is_exact else files.any)(path))


async def _receive_file(
    channel: Channel[Any], folder: Path, header: FileHeader, *, is_exact: bool
) -> None:
    path, draft = folder / header.path, folder / f"incoming-{secrets.token_hex(8)}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            while file.tell() < header.size:
                file.write(await channel.receive(bytes))
            if file.tell() != header.size:
                raise Garbled
        if is_exact and stat.S_ISLNK(header.mode):
            target = os.fsdecode(draft.read_bytes())
            draft.unlink()
            draft.symlink_to(target)
        elif is_exact:
            draft.chmod(stat.S_IMODE(header.mode))
        os.utime(draft, ns=(header.modified,) * 2, follow_symlinks=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():  # as when the branch `a/b` gave way to `a`
            shutil.rmtree(path)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _list(folder: Path, files: FileSet, pattern: str) -> _Stamps:
    matches, unvisited, stamps = _matcher(pattern), [*files.tops], {}
    while unvisited:
        path = unvisited.pop()
        with suppress(*_skipped(files)):
            status = os.lstat(f"{folder}/{path}")
            if stat.S_ISDIR(status.st_mode):
                names = os.listdir(f"{folder}/{path}")  # noqa: PTH208 - there may be many
                unvisited += [f"{path}/{name}".removeprefix("./") for name in names]
            elif matches(path) and (
                stat.S_ISREG(status.st_mode) or (files.is_exact and stat.S_ISLNK(status.st_mode))
            ):
                mode = status.st_mode if files.is_exact else 0
                stamps[path] = status.st_size, status.st_mtime_ns, mode
    return stamps


def _matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern, re.DOTALL).fullmatch


def _skipped(files: FileSet) -> tuple[type[OSError], ...]:
    """Return the errors for which a file is left out. A skill may have private files."""
    return (*_GONE, PermissionError) if files.is_exact else _GONE


def _read(path: Path, mode: int) -> bytes:
    return os.fsencode(path.readlink()) if stat.S_ISLNK(mode) else path.read_bytes()
