"""Edits to the workspace's files that happen completely or not at all, even across a kill.

Each step is written to a journal before it is carried out. The model can write a journal too, so
every path is opened by descriptor: none can pass through a link or leave the workspace.
"""

import itertools
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from .fs import open_nofollow
from .protocol import JOURNAL_PREFIX, WORKSPACE

_STEPS = "steps"


class FileContent(NamedTuple):
    """A regular file or a symbolic link. A link's data is its target."""

    mode: int
    data: bytes

    @classmethod
    def read(cls, path: str) -> "FileContent":
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            return cls(mode, os.readlink(os.fsencode(path)))
        with open(path, "rb") as file:
            return cls(mode, file.read())


@contextmanager
def editing(*, durable: bool = False) -> Iterator["WorktreeEditor"]:
    """Yield an editor whose edits are undone if the block fails.

    After a kill, `undo_interrupted_edits` undoes them. `durable` syncs each step of the journal,
    so that this works after a power cut too.
    """
    journal = _Journal(durable)
    try:
        yield WorktreeEditor(journal)
    except BaseException:
        _undo_journal(journal.name)
        raise
    journal.commit()


def undo_interrupted_edits() -> list[str]:
    """Undo the edits of killed processes, and return the journals for which that failed.

    Nothing else may be running in the workspace.
    """
    failed = []
    for name in os.listdir(WORKSPACE):
        if name.startswith(JOURNAL_PREFIX):
            try:
                _undo_journal(name)
            except (OSError, ValueError, TypeError):
                failed.append(name)
    return failed


class WorktreeEditor:
    """Writes and removes files by their paths within the workspace."""

    def __init__(self, journal: "_Journal") -> None:
        self._journal = journal

    def write(self, path: str, file: FileContent) -> None:
        """Replace a file with a new one of the same permissions, sparing its other hard links."""
        name, permissions = os.path.basename(path), stat.S_IMODE(file.mode)
        for part in itertools.accumulate(path.split("/")[:-1], os.path.join):
            with _open_parent(part) as folder:
                if not os.path.lexists(f"{WORKSPACE}/{part}"):
                    self._journal.record("folder", part)
                    os.mkdir(os.path.basename(part), dir_fd=folder)
        with _open_parent(path) as folder:
            with suppress(FileNotFoundError):
                old = os.lstat(name, dir_fd=folder).st_mode
                if stat.S_ISREG(old):
                    permissions = _permissions(old, file.mode)
                self._journal.move_aside(path)
            self._journal.record("file", path)
            if stat.S_ISLNK(file.mode):
                os.symlink(file.data, name, dir_fd=folder)
                return
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(name, flags, 0o600, dir_fd=folder), "wb") as new:
                new.write(file.data)
                os.fchmod(new.fileno(), permissions)

    def remove(self, path: str) -> None:
        """Remove a file and, as git does, the folders that this leaves empty."""
        with suppress(FileNotFoundError), _open_parent(path) as folder:
            if stat.S_ISDIR(os.lstat(os.path.basename(path), dir_fd=folder).st_mode):
                raise IsADirectoryError(path)
            self._journal.move_aside(path)
            while (path := os.path.dirname(path)) and not os.listdir(f"{WORKSPACE}/{path}"):
                self._journal.move_aside(path)


def find_obstacle(path: str, *, replacing: bool) -> str | None:
    """Return what writing a file would destroy or pass through: the path, or a leading part of it.

    With `replacing`, a file at the path itself is no obstacle.
    """
    for part in itertools.accumulate(path.split("/"), os.path.join):
        try:
            is_folder = stat.S_ISDIR(os.lstat(f"{WORKSPACE}/{part}").st_mode)
        except FileNotFoundError:
            return None
        if part != path and not is_folder:
            return part
    is_occupied = _has_files(f"{WORKSPACE}/{path}") if is_folder else not replacing
    return path if is_occupied else None


def has_content(path: str, file: FileContent) -> bool:
    """Return whether the file at a path is of the same kind as `file`, and has the same data."""
    status = os.lstat(f"{WORKSPACE}/{path}")
    is_same_kind = stat.S_IFMT(status.st_mode) == stat.S_IFMT(file.mode)
    if not is_same_kind or status.st_size != len(file.data):
        return False
    return FileContent.read(f"{WORKSPACE}/{path}").data == file.data


def unused_path(path: str) -> str:
    """Return the path, with a number added if something is there already."""
    names = itertools.chain([path], (f"{path}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(f"{WORKSPACE}/{name}"))


def _has_files(folder: str) -> bool:
    entries = list(os.scandir(folder))
    return any(not item.is_dir(follow_symlinks=False) or _has_files(item.path) for item in entries)


def _permissions(old: int, new: int) -> int:
    """Return the old permissions, made executable or not as `new` is. Git records no more."""
    if old & stat.S_IXUSR == new & stat.S_IXUSR:
        return stat.S_IMODE(old)
    plain = old & 0o666
    return plain | stat.S_IXUSR | (plain & 0o444) >> 2 if new & stat.S_IXUSR else plain


class _Journal:
    """A folder in the workspace with a list of steps, and the files that the steps displaced.

    A displaced file is moved there under a number, which takes no room on the disk.
    """

    def __init__(self, durable: bool) -> None:
        self._durable = durable
        self.name = JOURNAL_PREFIX + os.urandom(8).hex()
        self._folder = f"{WORKSPACE}/{self.name}"
        self._displaced = 0
        os.mkdir(self._folder)

    def record(self, kind: str, path: str) -> None:
        """Note the next step: a new "file" or "folder", or the number of a displaced one."""
        with open(f"{self._folder}/{_STEPS}", "a") as steps:
            steps.write(json.dumps([kind, path]) + "\n")
            if self._durable:
                steps.flush()
                os.fsync(steps.fileno())

    def move_aside(self, path: str) -> None:
        self._displaced += 1
        self.record(str(self._displaced), path)
        with _open_parent(path) as folder:
            aside = f"{self._folder}/{self._displaced}"
            os.rename(os.path.basename(path), aside, src_dir_fd=folder)

    def commit(self) -> None:
        """Make the edits final, and delete the files that they displaced."""
        with suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{_STEPS}")
        shutil.rmtree(self._folder)


def _undo_journal(name: str) -> None:
    """Undo the steps of a journal that has not committed, the last first, and remove it."""
    with open_nofollow(f"{WORKSPACE}/{name}", None) as journal:
        if _STEPS in os.listdir(journal):
            with open_nofollow(_STEPS, journal, os.O_RDWR | os.O_NONBLOCK) as steps:
                data = os.read(steps, os.fstat(steps).st_size)
                data = data.partition(b"\0")[0]  # a power cut can leave zeros for the last step
                end = data.rfind(b"\n") + 1
                for line in reversed(data[:end].splitlines(keepends=True)):
                    _undo_step(line, journal)
                    end -= len(line)
                    os.ftruncate(steps, end)  # a second try must not delete what has come back
            if os.listdir(journal) != [_STEPS]:
                raise OSError("the journal does not say where some displaced files belong")
    shutil.rmtree(f"{WORKSPACE}/{name}")


def _undo_step(line: bytes, journal: int) -> None:
    kind, path = map(str, json.loads(line))
    name = os.path.basename(path)
    with suppress(FileNotFoundError), _open_parent(path) as folder:  # the step never happened
        if kind == "file":
            os.unlink(name, dir_fd=folder)
        elif kind == "folder":
            os.rmdir(name, dir_fd=folder)
        else:
            os.rename(str(int(kind)), name, src_dir_fd=journal, dst_dir_fd=folder)


@contextmanager
def _open_parent(path: str) -> Iterator[int]:
    """Yield a descriptor of the folder that holds a path, following no link on the way."""
    if ".." in path.split("/"):
        raise OSError(f"{path} lies outside the workspace")
    with ExitStack() as stack:
        folder = stack.enter_context(open_nofollow(WORKSPACE, None))
        for name in path.split("/")[:-1]:
            folder = stack.enter_context(open_nofollow(name, folder))
        yield folder
