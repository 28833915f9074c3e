"""Finds what changed since the last checkpoint from the files' status alone, without reading one.

The stat cache has one record for each folder, so an unchanged folder costs one comparison.
"""

import marshal
import os
import time
from collections.abc import Container, Iterator
from operator import attrgetter
from stat import S_ISDIR, S_ISREG

from ..descriptors import CHANGED_MEANWHILE
from ..places import HOME, WORKSPACE

Content = tuple[list[str], bool]
"""A file's chunks, and whether the store is known to have them."""

UNREAD: Content = ([], False)

Stamp = tuple[int, ...]
"""The part of a status that changes whenever the file does."""

Record = tuple[Stamp, str, int, str | None, bytes]
"""Of a folder: its stamp, the names in it, a fingerprint of their stamps, its listing, and the
packed contents of its files by their stamps. Plain tuples, because they load fastest."""

Records = dict[int, Record]
"""By the folder's inode."""

TICK = 10_000_000
"""The longest that the kernel's clock for file times stands still, in nanoseconds."""

_SECOND = 1_000_000_000
_NO_RECORD: Record = ((), "", 0, None, marshal.dumps({}))
_stamp = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")


class Folder:
    def __init__(self, own: os.stat_result, descriptor: int | None, records: Records) -> None:
        self._own = own
        self._record = records.get(own.st_ino, _NO_RECORD)
        stamp, joined, fingerprint, listing, _ = self._record
        if descriptor is None:
            self._names = [WORKSPACE, HOME]
        else:
            self._names = joined.split("\0")[1:] if stamp == _stamp(own) else os.listdir(descriptor)

        self.statuses: dict[str, os.stat_result] = {}
        """Empty if nothing in or below the folder has changed."""
        self.folders: dict[str, Folder] = {}
        for name in self._names:
            try:  # not `unless_gone`, which costs too much for each file
                status = os.lstat(name, dir_fd=descriptor)
                if S_ISDIR(status.st_mode):
                    self.folders[name] = _survey_folder(name, status, descriptor, records)
                self.statuses[name] = status
            except OSError as error:
                if error.errno not in CHANGED_MEANWHILE:
                    raise

        self._fingerprint = hash((_stamp(own), *map(_stamp, self.statuses.values())))
        same = fingerprint == self._fingerprint and all(f.listing for f in self.folders.values())
        self.listing: str | None = listing if same else None
        """The stored listing that describes this folder and all below it, if there is one."""
        self._unchanged = bool(self.listing)
        if self._unchanged:
            self.statuses, self._names = {}, []  # the next folder can use their memory
        self.contents: dict[str, Content] = self._known_contents() if self.statuses else {}

    def unstored(self) -> Iterator[str]:
        """The names of the files whose content may be new."""
        for name, status in self.statuses.items():
            _, stored = self.contents.get(name, ([], False))
            if S_ISREG(status.st_mode) and not stored:
                yield name

    def unstored_size(self) -> int:
        if self._unchanged:
            return 0
        below = [folder.unstored_size() for folder in self.folders.values()]
        return sum(below) + sum(self.statuses[name].st_size for name in self.unstored())

    def remember(self, records: Records, moment: int, mapped: Container[int] = ()) -> None:
        """Record this folder and all below it, as far as they had settled by that moment.

        A file whose inode is in `mapped` is left out, since it can change while its stamp stays.
        """
        for folder in self.folders.values():
            folder.remember(records, moment, mapped)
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
        def is_settled(status: os.stat_result) -> bool:
            return _settled(status, moment) and status.st_ino not in mapped

        known = {
            _stamp(status): content
            for name, content in self.contents.items()
            if is_settled(status := self.statuses[name]) and content != UNREAD
        }
        # The entry of a hard link depends on other folders, so its listing is never reused.
        reusable = all(
            is_settled(status) and (status.st_nlink == 1 or S_ISDIR(status.st_mode))
            for status in (self._own, *self.statuses.values())
        )
        stamp = _stamp(self._own) if is_settled(self._own) else ()
        names = "\0".join(["", *self._names])
        listing = self.listing if reusable else None
        return stamp, names, self._fingerprint, listing, marshal.dumps(known)


def survey(records: Records) -> Folder:
    """The result stands above the top folders, whose names in it are their whole paths."""
    nowhere = os.stat_result((0o40000, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0))
    return Folder(nowhere, None, records)


def after_a_tick() -> int:
    """A moment by which everything that has been written so far has settled."""
    time.sleep(TICK / _SECOND)
    return time.time_ns()


def _survey_folder(name: str, own: os.stat_result, parent: int | None, records: Records) -> Folder:
    descriptor = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        return Folder(own, descriptor, records)
    finally:
        os.close(descriptor)


def _settled(status: os.stat_result, moment: int) -> bool:
    """A file that changed in this tick of the clock could change again and look the same."""
    return status.st_ctime_ns + (TICK if status.st_ctime_ns % _SECOND else 2 * _SECOND) <= moment
