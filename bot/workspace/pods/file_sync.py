"""Makes some files in a folder on one side of a channel equal to those on the other side.

The receiver says what it has, and the sender sends what differs. Files that are named after their
content go first, so that a ref never arrives before its objects.
"""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio.to_thread

from bot.workspace.pods.encoding import Garbled
from bot.workspace.pods.rpc import CHUNK_BYTES, Channel

_Stamps = dict[str, tuple[int, int, int]]
"""The size, the time and the mode of each file, by its path."""


@dataclass(frozen=True)
class FileSet:
    """Which files of a folder are synced. The patterns are regular expressions for their paths."""

    tops: tuple[str, ...]
    """The files and the subfolders in which to look."""
    mutable: str
    immutable: str = "(?!)"
    """The files that are named after their content, and so are never compared."""
    deletes: bool = True
    """Whether the receiver deletes those that the sender lacks."""
    is_exact: bool = False
    """Whether symbolic links and modes carry over. That is only for what the bot sends."""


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


async def send_files(channel: Channel[Any], folder: Path, files: FileSet) -> None:
    theirs = await channel.receive(_Stamps)

    def read_mutable() -> tuple[_Stamps, dict[str, bytes]]:
        stamps, contents = dict(_list(folder, files, files.mutable)), {}
        for path, stamp in stamps.items():
            if stamp != theirs.get(path):
                with suppress(FileNotFoundError):
                    contents[path] = _read(folder / path, stamp[2])
        return stamps, contents

    # These are read first, since each object that they name is there by then.
    ours, contents = await anyio.to_thread.run_sync(read_mutable)
    ours |= await _send_immutable(channel, folder, files, set(theirs))
    for path in sorted(theirs.keys() - ours.keys()) if files.deletes else ():
        await channel.send(Deletion(path))
    for path, content in contents.items():
        await channel.send(FileHeader(path, len(content), *ours[path][1:]))
        for start in range(0, len(content), CHUNK_BYTES):
            await channel.send(content[start : start + CHUNK_BYTES])
    await channel.send(None)


async def _send_immutable(
    channel: Channel[Any], folder: Path, files: FileSet, theirs: set[str]
) -> _Stamps:
    """Send the files that the receiver lacks, and return all that there are."""
    while True:
        ours = await anyio.to_thread.run_sync(dict, _list(folder, files, files.immutable))
        # Git uses a pack once its index is there. A repack may replace packs meanwhile.
        with suppress(FileNotFoundError):
            for path in sorted(ours.keys() - theirs, key=lambda path: path.endswith(".idx")):
                with (folder / path).open("rb") as file:
                    left = os.fstat(file.fileno()).st_size
                    await channel.send(FileHeader(path, left, *ours[path][1:]))
                    while chunk := file.read(min(left, CHUNK_BYTES)):
                        left -= len(chunk)
                        await channel.send(chunk)
                theirs.add(path)
            return ours


async def receive_files(
    channel: Channel[Any],
    folder: Path,
    files: FileSet,
    admit: Callable[[int], None] = lambda size: None,
) -> None:
    """Take what `send_files` sends. `admit` gets each file's size, and may raise a `Problem`."""
    pattern = f"{files.mutable}|{files.immutable}"
    await channel.send(await anyio.to_thread.run_sync(dict, _list(folder, files, pattern)))
    while message := await channel.receive(_Message):
        if not re.fullmatch(pattern, message.path, re.DOTALL):
            raise Garbled
        if isinstance(message, FileHeader):
            admit(message.size)
            await _receive_file(channel, folder, message, is_exact=files.is_exact)
        elif files.deletes:
            (folder / message.path).unlink(missing_ok=True)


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


def _list(folder: Path, files: FileSet, pattern: str) -> Iterator[tuple[str, tuple[int, int, int]]]:
    matches, unvisited = re.compile(pattern, re.DOTALL).fullmatch, [*files.tops]
    while unvisited:
        path = unvisited.pop()
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(f"{folder}/{path}")
            if stat.S_ISDIR(status.st_mode):
                names = os.listdir(f"{folder}/{path}")  # noqa: PTH208 - there may be many
                unvisited += [f"{path}/{name}".removeprefix("./") for name in names]
            elif matches(path) and (
                stat.S_ISREG(status.st_mode) or (files.is_exact and stat.S_ISLNK(status.st_mode))
            ):
                mode = status.st_mode if files.is_exact else 0
                yield path, (status.st_size, status.st_mtime_ns, mode)


def _read(path: Path, mode: int) -> bytes:
    return os.fsencode(path.readlink()) if stat.S_ISLNK(mode) else path.read_bytes()
