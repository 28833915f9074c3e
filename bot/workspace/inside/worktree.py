"""Changes to the workspace's files that go by descriptor, and so never pass through a link."""

import itertools
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from .journal import Journal, parent, take_back
from .places import WORKSPACE


class File(NamedTuple):
    mode: int
    data: bytes
    """Of a symbolic link, its target."""

    @classmethod
    def read(cls, path: str) -> "File":
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return cls(mode, os.readlink(os.fsencode(path)))
        with open(path, "rb") as file:
            return cls(mode, file.read())


def obstacle(path: str, *, replacing: bool) -> str | None:
    """What a file at this path would destroy or pass through: a leading part, or the path."""
    for part in itertools.accumulate(path.split("/"), os.path.join):
        try:
            is_folder = stat.S_ISDIR(os.lstat(f"{WORKSPACE}/{part}").st_mode)
        except FileNotFoundError:
            return None
        if part != path and not is_folder:
            return part
    taken = _has_files(f"{WORKSPACE}/{path}") if is_folder else not replacing
    return path if taken else None


def holds(path: str, file: File) -> bool:
    status = os.lstat(f"{WORKSPACE}/{path}")
    alike = stat.S_IFMT(status.st_mode) == stat.S_IFMT(file.mode)
    if not alike or status.st_size != len(file.data):
        return False
    return File.read(f"{WORKSPACE}/{path}").data == file.data


def unused(path: str) -> str:
    names = itertools.chain([path], (f"{path}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(f"{WORKSPACE}/{name}"))


class Edits:
    """All or nothing."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def write(self, path: str, file: File) -> None:
        """Make a new file, which spares the old one's hard links, with the old one's mode."""
        name, permissions = os.path.basename(path), stat.S_IMODE(file.mode)
        for part in itertools.accumulate(path.split("/")[:-1], os.path.join):
            with parent(part) as folder:
                if not os.path.lexists(f"{WORKSPACE}/{part}"):
                    self._journal.will_make("folder", part)
                    os.mkdir(os.path.basename(part), dir_fd=folder)
        with parent(path) as folder:
            with suppress(FileNotFoundError):
                old = os.lstat(name, dir_fd=folder).st_mode
                if stat.S_ISREG(old):
                    permissions = _permissions(old, file.mode)
                self._journal.move_aside(path)
            self._journal.will_make("file", path)
            if stat.S_ISLNK(file.mode):
                os.symlink(file.data, name, dir_fd=folder)
                return
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(name, flags, 0o600, dir_fd=folder), "wb") as new:
                new.write(file.data)
                os.fchmod(new.fileno(), permissions)

    def remove(self, path: str) -> None:
        """As git does, this also removes the folders that it leaves empty."""
        with suppress(FileNotFoundError), parent(path) as folder:
            if stat.S_ISDIR(os.lstat(os.path.basename(path), dir_fd=folder).st_mode):
                raise IsADirectoryError(path)
            self._journal.move_aside(path)
            while (path := os.path.dirname(path)) and not os.listdir(f"{WORKSPACE}/{path}"):
                self._journal.move_aside(path)


@contextmanager
def editing(*, durable: bool = False) -> Iterator[Edits]:
    """If the block fails, its edits are taken back. If it is killed, `mending` does that."""
    journal = Journal(durable)
    try:
        yield Edits(journal)
    except BaseException:
        take_back(journal.name)
        raise
    journal.commit()


def _has_files(folder: str) -> bool:
    entries = list(os.scandir(folder))
    return any(not item.is_dir(follow_symlinks=False) or _has_files(item.path) for item in entries)


def _permissions(old: int, new: int) -> int:
    """Git knows only whether a file is executable."""
    if old & stat.S_IXUSR == new & stat.S_IXUSR:
        return stat.S_IMODE(old)
    plain = old & 0o666
    return plain | stat.S_IXUSR | (plain & 0o444) >> 2 if new & stat.S_IXUSR else plain
