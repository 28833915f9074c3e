"""Reads and appends to one session's JSONL file, which is the source of truth for the session.

Entries can be written as a batch, of which a crash keeps all or none. Each line of a batch but the
last starts with a space, so a reader can tell when a batch is incomplete.
"""

import fcntl
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeVar

import anyio.to_thread
from pydantic_core import from_json

from bot.disk import fsync, try_lock
from bot.problem import Problem
from bot.sessions.entries import ENTRY, FORMAT, BaseEntry, Entry, Leaf
from bot.sessions.tree import Tree

log = logging.getLogger(__name__)

E = TypeVar("E", bound=BaseEntry)
_BATCH_CONTINUES = b" "


class SessionLog:
    """One session's file, and the tree read from it. Only one process may write at a time."""

    def __init__(self, path: Path) -> None:
        self.id = path.stem
        self.path = path
        self.tree = Tree()
        self._size = 0
        self._file: BinaryIO | None = None
        self._writers = 0
        self._batch: _Batch | None = None
        self._is_name_synced = False

    def refresh(self) -> None:
        """Read the entries that other processes have appended."""
        self._check_still_there()
        for entry, end in read_entries(self.path, self._size):
            try:
                self.tree.add(entry)
            except ValueError as error:
                raise _damaged(self.path, self._size) from error
            self._size = end

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """Hold the write lock during the block. Tasks of this process share the lock."""
        file = self._file = self._file or self._open_for_writing()
        self._writers += 1
        try:
            yield file
        finally:
            self._writers -= 1
            if not self._writers:
                self._file = None
                # Closing is not enough while a child that another thread has forked has a copy.
                fcntl.flock(file, fcntl.LOCK_UN)
                file.close()

    @contextmanager
    def together(self) -> Iterator[None]:
        """Write the entries that the block appends as one batch, so a crash keeps all or none.

        The block must not await, or other tasks' entries would join the batch. If it raises, none
        of its entries is kept. A nested block joins the outer one.
        """
        if self._batch is not None:
            yield
            return
        with self.writing() as file:
            batch = self._batch = _Batch()
            try:
                yield
                self._write(file, batch.joined())
            except BaseException:
                if batch.lines:
                    self.tree, self._size = Tree(), 0
                    self.refresh()
                raise
            finally:
                self._batch = None
        for action in batch.callbacks:
            action()

    def once_written(self, action: Callable[[], None]) -> None:
        """Call `action` once the entries appended so far are in the file.

        Outside `together` that is at once. Inside, it is when the batch has been written, and never
        if the batch fails.
        """
        if self._batch is None:
            action()
        else:
            self._batch.callbacks.append(action)

    def append(self, branch: str, entry: E) -> E:
        """Append an entry to a branch, and return it with its `branch` and `parent_id` set.

        Once written, the entry survives a crash of the process. To survive a power cut, it needs
        `sync`.
        """
        with self.writing() as file:
            parent = entry.parent_id if isinstance(entry, Leaf) else self.tree.heads.get(branch)
            entry = entry.model_copy(update={"branch": branch, "parent_id": parent})
            line = entry.model_dump_json().encode() + b"\n"
            stored = ENTRY.validate_json(line)  # never write what could not be read back
            self.tree.check(stored)
            if self._batch is None:
                self._write(file, line)
            else:
                self._batch.lines.append(line)
            self.tree.add(stored)
        return entry

    async def sync(self) -> None:
        """Flush the log to the disk, so that its entries survive a power cut."""
        folders = () if self._is_name_synced else (self.path.parent,)
        await anyio.to_thread.run_sync(fsync, self.path, *folders)
        self._is_name_synced = True

    def _write(self, file: BinaryIO, lines: bytes) -> None:
        try:
            rest = lines
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            file.truncate(self._size)
            raise Problem(
                f"The session could not be saved: {error.strerror}. "
                "Check the disk that holds `data_dir`."
            ) from error
        self._size += len(lines)

    def _check_still_there(self) -> None:
        """Raise `Problem` if the file has lost entries, since new ones would lack their parents."""
        if self._size and (not self.path.exists() or self.path.stat().st_size < self._size):
            raise Problem(
                f"`sessions/{self.path.name}` was removed or shortened while it was in use. "
                "Start forkbot again, or start a new thread."
            )

    def _open_for_writing(self) -> BinaryIO:
        self._check_still_there()
        file = self.path.open("a+b", buffering=0)
        try:
            lock_for_writing(file, self.id)
            self.refresh()
            self._repair_last_line(file)
        except BaseException:
            file.close()
            raise
        return file

    def _repair_last_line(self, file: BinaryIO) -> None:
        """Finish a last line that lacks only its LF, or drop a torn one with its batch."""
        file.seek(self._size)
        if tail := file.read():
            with suppress(ValueError):
                ENTRY.validate_json(tail.rpartition(b"\n")[2])
                file.write(b"\n")
                self.refresh()
            if file.seek(0, os.SEEK_END) > self._size:
                log.warning("The torn end of `sessions/%s` was dropped.", self.path.name)
                file.truncate(self._size)


@dataclass
class _Batch:
    lines: list[bytes] = field(default_factory=list)
    callbacks: list[Callable[[], None]] = field(default_factory=list)

    def joined(self) -> bytes:
        return b"".join([*(_BATCH_CONTINUES + line for line in self.lines[:-1]), *self.lines[-1:]])


def read_entries(path: Path, offset: int) -> Iterator[tuple[Entry, int]]:
    """Yield the entries from a byte offset on, each with the offset that follows it.

    An incomplete line or batch at the end is skipped. Raise `Problem` for a damaged line.
    """
    batch = []
    with path.open("rb") as file:
        file.seek(offset)
        for line in file:  # bytes, so that only LF ends a line
            if not line.endswith(b"\n"):  # being written, or torn by a crash
                return
            try:
                if offset == 0 and from_json(line)["format"] > FORMAT:
                    raise Problem(f"A newer forkbot wrote session {path.stem}. Upgrade to open it.")
                entry = ENTRY.validate_json(line)
            except (ValueError, LookupError, TypeError) as error:
                raise _damaged(path, offset) from error
            offset += len(line)
            batch.append((entry, offset))
            if not line.startswith(_BATCH_CONTINUES):
                yield from batch
                batch = []


def lock_for_writing(file: BinaryIO, session_id: str) -> None:
    """Become the log's only writer until the file is closed, or raise `Problem` if it has one."""
    if not try_lock(file):
        raise Problem(
            f"Another forkbot process is working in session {session_id}. "
            "Try again when its run has ended."
        )


def _damaged(path: Path, offset: int) -> Problem:
    return Problem(
        f"`sessions/{path.name}` is damaged at byte {offset}. "
        "Mend that line or restore the file from a backup. Other sessions are not affected."
    )
