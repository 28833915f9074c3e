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
from contextlib import contextmanager, suppress
from operator import attrgetter
from stat import S_ISDIR, S_ISREG

from ..fs import CHANGED_MEANWHILE
from ..protocol import HOME, WORKSPACE
from . import store

Content = tuple[list[str], bool]
"""The ids of a file's chunks, and whether the store is known to have them."""

Stamp = tuple[int, ...]
"""The part of a file's status that changes whenever the file does."""

Record = tuple[Stamp, str, int, str | None, str, bytes]
"""A folder's stamp, the names in it, a fingerprint of their stamps, the id of its listing, its path
if it holds hard links, and its files' `contents` and `first_links` by their stamps, marshalled. It
is a plain tuple, since those load fastest."""

Records = dict[int, Record]
"""The record of each folder, by its inode."""

Omissions = dict[str, tuple[int, int]]
"""Each path that a checkpoint left out, with its size and the budget at the time."""

UNREAD: Content = ([], False)

_FILE = "/cache/records"
_VERSION = 2
_SECOND_NS = 1_000_000_000
_TICK_NS = 10_000_000
"""The longest that the kernel's clock for file times stands still."""
_NO_RECORD: Record = ((), "", 0, None, "", marshal.dumps(({}, {})))

stamp_of = attrgetter("st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
"""Returns the `Stamp` of a status."""


class FolderStatus:
    """The status of a folder and of all below it, with what the cache knows of their content."""

    def __init__(
        self,
        own: os.stat_result,
        descriptor: int | None,
        records: Records,
        path: str = "",
        shallow: bool = False,
    ) -> None:
        self.path = path
        self._own = own
        self._record = records.get(own.st_ino, _NO_RECORD)
        stamp, joined, fingerprint, listing, path_of_links, _ = self._record
        is_skipped = False
        if descriptor is None:
            self._names = [WORKSPACE, HOME]
        elif stamp != stamp_of(own):
            self._names = os.listdir(descriptor)
        else:
            is_skipped = shallow and listing is not None
            self._names = [] if is_skipped else joined.split("\0")[1:]

        self.statuses: dict[str, os.stat_result] = {}
        """The status of each entry. It is empty if nothing in or below the folder has changed."""
        self.folders: dict[str, FolderStatus] = {}
        for name in self._names:
            try:  # `skip_if_gone` would cost too much for each file
                status = os.lstat(name, dir_fd=descriptor)
                if S_ISDIR(status.st_mode):
                    self.folders[name] = self._walk(name, status, descriptor, records, shallow)
                self.statuses[name] = status
            except OSError as error:
                if error.errno not in CHANGED_MEANWHILE:
                    raise

        below = self.folders.values()
        self.has_moved_links: bool = path_of_links not in ("", path) or any(
            folder.has_moved_links for folder in below
        )
        """Whether a folder with hard links, here or below, has a new path."""
        self._fingerprint = hash((stamp_of(own), *map(stamp_of, self.statuses.values())))
        same = is_skipped or (fingerprint == self._fingerprint and all(f.listing for f in below))
        self.listing: str | None = listing if same else None
        """The id of the stored listing that describes the folder as it is, if there is one."""
        self._unchanged = bool(self.listing)
        if self._unchanged:
            self.statuses, self._names = {}, []  # the next folder can use their memory
        self.contents: dict[str, Content] = {}
        self.first_links: dict[str, str] = {}
        """For each file that has several hard links, the path of the first in a checkpoint."""
        if self.statuses:
            self._recall_files()

    def path_of(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name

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

    def records(self, moment: int, mapped: Container[int] = ()) -> Records:
        """Return the records of this folder and all below it, as far as stable at `moment`.

        A file whose inode is in `mapped` is left out, since it can change while its stamp stays.
        """
        records: Records = {}
        folders = [self]
        while folders:
            folder = folders.pop()
            folders += folder.folders.values()
            record = folder._record if folder._unchanged else folder._new_record(moment, mapped)
            records[folder._own.st_ino] = record
        return records

    def _walk(
        self, name: str, own: os.stat_result, parent: int | None, records: Records, shallow: bool
    ) -> "FolderStatus":
        descriptor = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            return FolderStatus(own, descriptor, records, self.path_of(name), shallow)
        finally:
            os.close(descriptor)

    def _recall_files(self) -> None:
        contents, first_links = marshal.loads(self._record[-1])
        for name, status in self.statuses.items() if contents else ():
            if content := contents.get(stamp := stamp_of(status)):
                self.contents[name] = content
                if first := first_links.get(stamp):
                    self.first_links[name] = first

    def _new_record(self, moment: int, mapped: Container[int]) -> Record:
        def is_reliable(status: os.stat_result) -> bool:
            return _is_stable(status, moment) and status.st_ino not in mapped

        stamps = {name: stamp_of(each) for name, each in self.statuses.items() if is_reliable(each)}
        contents = {
            stamps[name]: content
            for name, content in self.contents.items()
            if name in stamps and content != UNREAD
        }
        links = {stamps[name]: first for name, first in self.first_links.items() if name in stamps}
        stamp = stamp_of(self._own) if is_reliable(self._own) else ()
        names = "\0".join(["", *self._names])
        listing = self.listing if stamp and len(stamps) == len(self.statuses) else None
        files = marshal.dumps((contents, links))
        return stamp, names, self._fingerprint, listing, self.path if links else "", files


def walk(records: Records, *, shallow: bool = False) -> FolderStatus:
    """Return the status of a made-up folder that holds the workspace and the home folder.

    Their names in it are their whole paths. A `shallow` walk does not enter a folder whose own
    stamp is unchanged. That is right only if the caller made all the changes since the records,
    gave every folder above them a new stamp, and touched no file with several hard links.
    """
    made_up = os.stat_result((0o40000, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0))
    top = FolderStatus(made_up, None, records, "", shallow)
    return FolderStatus(made_up, None, without_links(records)) if top.has_moved_links else top


def known_chunks(records: Records, folder: os.stat_result) -> dict[Stamp, list[str]]:
    """Return the chunks that the records have for the files of one folder, by their stamps."""
    contents, _ = marshal.loads(records.get(folder.st_ino, _NO_RECORD)[-1])
    return {stamp: chunks for stamp, (chunks, _) in contents.items()}


def without_links(records: Records) -> Records:
    """Return the records without the listings and the paths that depend on hard links.

    Adding, removing or renaming one link changes the stamp of all the others, so a walk notices it.
    But it may come first or last among them after its folder is moved, or left out of a checkpoint.
    """
    stripped = dict(records)
    for inode, (stamp, names, fingerprint, _, path_of_links, files) in records.items():
        if path_of_links:
            contents, _ = marshal.loads(files)
            stripped[inode] = stamp, names, fingerprint, None, "", marshal.dumps((contents, {}))
    return stripped


def load(describing: str | None = None) -> tuple[Records, Omissions]:
    """Read the cache. It counts as empty if it is damaged, or is not `describing` a checkpoint."""
    try:
        with open(_FILE, "rb") as file:
            version, checkpoint, records, omissions = marshal.loads(file.read())
    except (FileNotFoundError, EOFError, ValueError, TypeError):
        return {}, {}
    is_lost = checkpoint and not store.is_pinned(checkpoint)  # with all that the records name
    if version != _VERSION or is_lost or describing not in (None, checkpoint):
        return {}, {}
    return records, omissions


def save(records: Records, checkpoint: str | None, omissions: Omissions | None = None) -> None:
    """Write the cache. Without a checkpoint, the records may name only blobs of the mirror."""
    with suppress(OSError):  # on a full disk, a checkpoint is the first step to making room
        with open(f"{_FILE}.draft", "wb") as file:
            file.write(marshal.dumps((_VERSION, checkpoint, records, omissions or {})))
        os.replace(file.name, _FILE)


@contextmanager
def lasting_a_tick() -> Iterator[int]:
    """Yield the moment at which all that was written so far is stable, and end no earlier.

    Nothing may write to the folders during the block.
    """
    moment, began = time.time_ns() + _TICK_NS, time.monotonic_ns()
    yield moment
    time.sleep(max(0, began + _TICK_NS - time.monotonic_ns()) / _SECOND_NS)


def _is_stable(status: os.stat_result, moment: int) -> bool:
    """Return whether any change to a file after `moment` would show in its stamp.

    A file that changed in the same tick of the clock could change again and look the same. A time
    without a fraction suggests a file system that counts in whole seconds, or in two.
    """
    tick = _TICK_NS if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    return status.st_ctime_ns + tick <= moment
