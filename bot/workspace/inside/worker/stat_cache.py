"""Finds what changed since the last checkpoint from the files' status alone, without reading one.

The stat cache has one record for each folder, so an unchanged folder costs one comparison. Each
worker leaves the cache for the next one on the same folders, and losing it costs only time.

A walk goes by descriptor and follows no link. So it stays inside the folders whatever changes
meanwhile, and no path is too long for it.
"""

import marshal
import os
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from operator import attrgetter
from stat import S_ISDIR, S_ISREG

from ..fs import CHANGED_MEANWHILE
from ..protocol import HOME, WORKSPACE
from . import store

Content = tuple[list[str], bool]
"""The ids of a file's chunks, and whether the store is known to have them."""

Stamp = tuple[int, ...]
"""The part of a file's status that changes whenever the file does."""

Record = tuple[Stamp, str, int, str | None, bytes]
"""A folder's stamp, the names in it, a fingerprint of their stamps, the id of its listing, and the
marshalled `Content` of its files by their stamps. It is a plain tuple, since those load fastest."""

Records = dict[int, Record]
"""The record of each folder, by its inode."""

Omissions = dict[str, tuple[int, int]]
"""Each path that a checkpoint left out, with its size and the budget at the time."""

UNREAD: Content = ([], False)

_FILE = "/cache/records"
_SECOND_NS = 1_000_000_000
_TICK_NS = 10_000_000
"""The longest that the kernel's clock for file times stands still."""
_NO_RECORD: Record = ((), "", 0, None, marshal.dumps({}))
_stamp = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


class FolderStatus:
    """The status of a folder and of all below it, with what the cache knows of their content."""

    def __init__(self, own: os.stat_result, descriptor: int | None, records: Records) -> None:
        self._own = own
        self._record = records.get(own.st_ino, _NO_RECORD)
        stamp, joined, fingerprint, listing, _ = self._record
        if descriptor is None:
            self._names = [WORKSPACE, HOME]
        else:
            self._names = joined.split("\0")[1:] if stamp == _stamp(own) else os.listdir(descriptor)

        self.statuses: dict[str, os.stat_result] = {}
        """The status of each entry. It is empty if nothing in or below the folder has changed."""
        self.folders: dict[str, FolderStatus] = {}
        for name in self._names:
            try:  # `skip_if_gone` would cost too much for each file
                status = os.lstat(name, dir_fd=descriptor)
                if S_ISDIR(status.st_mode):
                    self.folders[name] = _walk_folder(name, status, descriptor, records)
                self.statuses[name] = status
            except OSError as error:
                if error.errno not in CHANGED_MEANWHILE:
                    raise

        self._fingerprint = hash((_stamp(own), *map(_stamp, self.statuses.values())))
        same = fingerprint == self._fingerprint and all(f.listing for f in self.folders.values())
        self.listing: str | None = listing if same else None
        """The id of the stored listing that describes the folder as it is, if there is one."""
        self._unchanged = bool(self.listing)
        if self._unchanged:
            self.statuses, self._names = {}, []  # the next folder can use their memory
        self.contents: dict[str, Content] = self._known_contents() if self.statuses else {}

    def unstored(self) -> Iterator[str]:
        """Yield the names of the folder's files whose content the store may lack."""
        for name, status in self.statuses.items():
            _, stored = self.contents.get(name, UNREAD)
            if S_ISREG(status.st_mode) and not stored:
                yield name

    def unstored_size(self) -> int:
        """Return the size of the files, in and below the folder, that the store may lack."""
        if self._unchanged:
            return 0
        below = [folder.unstored_size() for folder in self.folders.values()]
        return sum(below) + sum(self.statuses[name].st_size for name in self.unstored())

    def add_to(self, records: Records, moment: int, mapped: Container[int] = ()) -> None:
        """Record this folder and all below it, as far as they were stable at `moment`.

        A file whose inode is in `mapped` is left out, since it can change while its stamp stays.
        """
        for folder in self.folders.values():
            folder.add_to(records, moment, mapped)
        record = self._record if self._unchanged else self._new_record(moment, mapped)
        records[self._own.st_ino] = record

    def _known_contents(self) -> dict[str, Content]:
        known = marshal.loads(self._record[-1])
        return {
            name: content
            for name, status in self.statuses.items()
            if (content := known.get(_stamp(status)))
        }

    def _new_record(self, moment: int, mapped: Container[int]) -> Record:
        def is_reliable(status: os.stat_result) -> bool:
            return _is_stable(status, moment) and status.st_ino not in mapped

        known = {
            _stamp(status): content
            for name, content in self.contents.items()
            if is_reliable(status := self.statuses[name]) and content != UNREAD
        }
        # The entry of a hard link depends on other folders, so its listing is never reused.
        reusable = all(
            is_reliable(status) and (status.st_nlink == 1 or S_ISDIR(status.st_mode))
            for status in (self._own, *self.statuses.values())
        )
        stamp = _stamp(self._own) if is_reliable(self._own) else ()
        names = "\0".join(["", *self._names])
        listing = self.listing if reusable else None
        return stamp, names, self._fingerprint, listing, marshal.dumps(known)


def walk(records: Records) -> FolderStatus:
    """Return the status of a made-up folder that holds the workspace and the home folder.

    Their names in it are their whole paths.
    """
    made_up = os.stat_result((0o40000, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0))
    return FolderStatus(made_up, None, records)


def load() -> tuple[Records, Omissions]:
    """Read the cache. One that is missing or damaged counts as empty."""
    try:
        with open(_FILE, "rb") as file:
            checkpoint, records, omissions = marshal.loads(file.read())
    except (FileNotFoundError, EOFError, ValueError, TypeError):
        return {}, {}
    if checkpoint and not store.is_pinned(checkpoint):  # the store has lost what the records name
        return {}, {}
    return records, omissions


def save(
    top: FolderStatus,
    moment: int,
    checkpoint: str | None,
    omissions: Omissions,
    mapped: Container[int] = (),
) -> None:
    """Write the cache.

    Without a checkpoint, `top` may name only blobs of the mirror or of a prepared environment.
    """
    records: Records = {}
    top.add_to(records, moment, mapped)
    with suppress(OSError):  # on a full disk, a checkpoint is the first step to making room
        with open(f"{_FILE}.draft", "wb") as file:
            marshal.dump((checkpoint, records, omissions), file)
        os.replace(file.name, _FILE)


def wait_a_tick() -> int:
    """Wait until every file that was written so far is stable, and return that moment."""
    time.sleep(_TICK_NS / _SECOND_NS)
    return time.time_ns()


def _walk_folder(
    name: str, own: os.stat_result, parent: int | None, records: Records
) -> FolderStatus:
    descriptor = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        return FolderStatus(own, descriptor, records)
    finally:
        os.close(descriptor)


def _is_stable(status: os.stat_result, moment: int) -> bool:
    """Return whether any change to a file after `moment` would show in its stamp.

    A file that changed in the same tick of the clock could change again and look the same. A time
    without a fraction suggests a file system that counts in whole seconds, or in two.
    """
    tick = _TICK_NS if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    return status.st_ctime_ns + tick <= moment
