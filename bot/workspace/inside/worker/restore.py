"""Makes the workspace and the home folder equal to a checkpoint, by rewriting only what differs.

The folders are empty, or exactly equal to another checkpoint. Equal listings have equal ids, so
comparing the two checkpoints finds the difference without a look at the rest.

Hard links need no care of their own. The entries of all links to a file change together, the first
link is written first, and a file's content is never changed in place.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from ..fs import open_nofollow
from ..protocol import BotConnection, JsonDict
from . import stat_cache, store
from .stat_cache import FolderStatus, Records, Stamp
from .store import CHUNK_BYTES, HOLE_ID, BlobReader, Listing, ListingReader

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_BLOCK_BYTES = 4096
_ZERO_BLOCK = bytes(_BLOCK_BYTES)


def restore(
    connection: BotConnection,
    checkpoint: str,
    present: str | None,
    sockets: list[str],
    is_donor: bool,
) -> None:
    """Turn folders that hold the checkpoint `present` and some sockets into `checkpoint`.

    It first replies whether all that it would replace is as `present` has it, and then waits for
    the bot before it writes. A donor's folders must outlast a store that lacks a blob, so for them
    it looks for every blob beforehand.
    """
    store.repair()
    records, _ = stat_cache.load(describing=present) if present else ({}, {})
    with ListingReader() as listings:
        blobs = [*_blobs_needed(listings, present, checkpoint)]
        if is_donor and blobs and store.missing(blobs):
            raise OSError(store.INCOMPLETE)
        connection.send_result(_is_as_listed(listings, records, None, present, checkpoint))
        connection.receive()

        for path in sockets:
            _remove_socket(path)
        # Git unpacks the contents, in the order of the walk, while this process writes them.
        with store.reading(blobs) as reader:
            writer = _FolderWriter(listings, reader)
            writer.rewrite(None, present, checkpoint)
        shallow = not (sockets or writer.has_touched_links)
        update_stat_cache(checkpoint, listings, records, shallow=shallow)


def _differences(old: Listing, new: Listing) -> Iterator[tuple[str, JsonDict, JsonDict]]:
    """Yield each name whose entry is new or changed, with its former entry and its new one."""
    for name, entry in new.items():
        if entry != (former := old.get(name, {})):
            yield name, former, entry


def _keeps_inode(former: JsonDict, entry: JsonDict) -> bool:
    """Return whether what is there can stay: a folder, or a file with a new mode or time."""
    if "listing" in entry:
        return "listing" in former
    is_same_content = "chunks" in entry and entry["chunks"] == former.get("chunks")
    return is_same_content and "same" not in former and "same" not in entry


def _blobs_needed(listings: ListingReader, old: str | None, new: str) -> Iterator[str]:
    """Yield the blobs that `_FolderWriter` will read, in its order."""
    for _, former, entry in _differences(listings.read(old), listings.read(new)):
        if "listing" in entry:
            yield from _blobs_needed(listings, former.get("listing"), entry["listing"])
        elif "chunks" in entry and "same" not in entry and not _keeps_inode(former, entry):
            yield from _with_data(entry["chunks"])


def _is_as_listed(
    listings: ListingReader, records: Records, folder: int | None, old: str | None, new: str | None
) -> bool:
    """Return whether each folder in which `old` and `new` differ still holds what `old` lists.

    This finds an edit from outside the sandbox, of which the bot cannot know, before the restore
    overwrites it. It misses one that is made during the restore, and one of what no checkpoint
    holds, such as an extended attribute. Other folders are neither looked at nor written to.
    """
    before, after = listings.read(old), listings.read(new)
    for name in () if folder is None else before.keys() ^ os.listdir(folder):
        if name in before or not stat.S_ISSOCK(os.lstat(name, dir_fd=folder).st_mode):
            return False
    known = {} if folder is None else stat_cache.known_chunks(records, os.fstat(folder))
    for name, entry in before.items():
        if "listing" not in entry:
            if not _is_file_as_listed(name, entry, folder, known):
                return False
        elif entry != (target := after.get(name, {})):
            if os.lstat(name, dir_fd=folder).st_mode != stat.S_IFDIR | entry["mode"]:
                return False
            with open_nofollow(name, folder) as inner:
                listing = entry["listing"]
                if not _is_as_listed(listings, records, inner, listing, target.get("listing")):
                    return False
    return True


def _is_file_as_listed(
    name: str, entry: JsonDict, folder: int | None, known: dict[Stamp, list[str]]
) -> bool:
    """Return whether a file, a link or a FIFO has its entry's kind, mode, time and content.

    A file is read only if its stamp is not `known`. An edit can keep the time, but not the stamp.
    """
    status = os.lstat(name, dir_fd=folder)
    kind = (
        stat.S_IFREG if "chunks" in entry else stat.S_IFLNK if "target" in entry else stat.S_IFIFO
    )
    if (status.st_mode, status.st_mtime_ns) != (kind | entry["mode"], entry["mtime"]):
        return False
    if "chunks" in entry and known.get(stat_cache.stamp_of(status)) != entry["chunks"]:
        return bool(entry["chunks"] == [*map(store.blob_id, store.read_chunks(name, folder))])
    return "target" not in entry or bool(entry["target"] == os.readlink(name, dir_fd=folder))


def _with_data(chunks: list[str]) -> Iterator[str]:
    return (chunk for chunk in chunks if chunk != HOLE_ID)


class _FolderWriter:
    """Removes, creates and updates entries. Every folder above them gets a new stamp."""

    def __init__(self, listings: ListingReader, blobs: BlobReader) -> None:
        self._listings = listings
        self._blobs = blobs
        self.has_touched_links = False
        """Whether a file's other hard links, in any folder, may have a new stamp."""

    def rewrite(self, folder: int | None, old: str | None, new: str) -> None:
        """Turn a folder that holds the listing `old` into one that holds `new`."""
        before, after = self._listings.read(old), self._listings.read(new)
        for name in before.keys() - after.keys():
            self._remove(name, folder)
        for name, former, entry in _differences(before, after):
            if folder is None or _keeps_inode(former, entry):  # the top folders are mount points
                self._note_links(os.lstat(name, dir_fd=folder))
            else:
                if former:
                    self._remove(name, folder)
                self._create(name, entry, folder)
                if "chunks" in entry:  # a new file has its mode and time already
                    continue
            if "listing" in entry:
                with open_nofollow(name, folder) as inner:
                    self.rewrite(inner, former.get("listing"), entry["listing"])
            _set_mode_and_time(name, entry, folder)

    def _create(self, name: str, entry: JsonDict, folder: int) -> None:
        if "listing" in entry:
            os.mkdir(name, dir_fd=folder)
        elif "target" in entry:
            os.symlink(entry["target"], name, dir_fd=folder)
        elif "same" in entry:
            self.has_touched_links = True
            _link_or_copy(name, entry, folder)
        elif "chunks" in entry:
            _write_file(name, entry, folder, self._blobs)
        else:
            os.mkfifo(name, dir_fd=folder)

    def _remove(self, name: str, parent: int | None) -> None:
        status = os.lstat(name, dir_fd=parent)
        if stat.S_ISDIR(status.st_mode):
            with open_nofollow(name, parent) as folder:
                for inner in os.listdir(folder):
                    self._remove(inner, folder)
            os.rmdir(name, dir_fd=parent)
        else:
            self._note_links(status)
            os.unlink(name, dir_fd=parent)

    def _note_links(self, status: os.stat_result) -> None:
        self.has_touched_links |= status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)


def _set_mode_and_time(name: str, entry: JsonDict, folder: int | None) -> None:
    if "target" not in entry:
        os.chmod(name, entry["mode"], dir_fd=folder)
    os.utime(name, ns=(entry["mtime"],) * 2, dir_fd=folder, follow_symlinks=False)


def _link_or_copy(name: str, entry: JsonDict, folder: int) -> None:
    try:
        os.link(entry["same"], name, dst_dir_fd=folder, follow_symlinks=False)
    except OSError:  # the first link was left out, or its path is too long to use
        with store.reading(_with_data(entry["chunks"])) as blobs:
            _write_file(name, entry, folder, blobs)


def _write_file(name: str, entry: JsonDict, folder: int, blobs: BlobReader) -> None:
    file = os.open(name, _NEW_FILE, 0o600, dir_fd=folder)
    try:
        for chunk in entry["chunks"]:
            if chunk == HOLE_ID:
                _add_hole(file, CHUNK_BYTES)
            else:
                for piece in blobs.read():
                    _write_sparsely(file, piece)
        os.fchmod(file, entry["mode"])
        os.utime(file, ns=(entry["mtime"],) * 2)
    finally:
        os.close(file)


def _write_sparsely(file: int, piece: bytes) -> None:
    """Append bytes to a file, with a hole in place of each block of zeros."""
    at = 0
    while at < len(piece):
        zeros = piece.find(_ZERO_BLOCK, at)
        end = len(piece) if zeros < 0 else zeros + -zeros % _BLOCK_BYTES
        while at < end:
            at += os.write(file, memoryview(piece)[at:end])
        while piece.startswith(_ZERO_BLOCK, at):
            at += _BLOCK_BYTES
        if at > end:
            _add_hole(file, at - end)


def _add_hole(file: int, size: int) -> None:
    os.ftruncate(file, os.lseek(file, size, os.SEEK_CUR))


def _remove_socket(path: str) -> None:
    """Delete a socket, and leave its folder's time as the checkpoint has it."""
    with suppress(OSError):  # its path may be too long to use
        folder = os.path.dirname(path)
        modified = os.lstat(folder).st_mtime_ns
        os.unlink(path)
        os.utime(folder, ns=(modified, modified))


def update_stat_cache(
    checkpoint: str, listings: ListingReader, records: Records, *, shallow: bool
) -> None:
    """Note that the folders hold a checkpoint, so that the next one need read none of them.

    `records` describe the folders as they were before they were written.
    """
    with stat_cache.lasting_a_tick() as moment:
        top = stat_cache.walk(records, shallow=shallow)
        _note_listing(top, checkpoint, listings)
        stat_cache.save((records if shallow else {}) | top.records(moment), checkpoint)


def _note_listing(folder: FolderStatus, listing: str, listings: ListingReader) -> None:
    if folder.listing:
        return
    entries, as_listed = listings.read(listing), 0
    for name, status in folder.statuses.items():
        entry = entries.get(name)
        is_copy = entry and "same" in entry and status.st_nlink == 1
        if not entry or is_copy or entry["mtime"] != status.st_mtime_ns:
            continue
        as_listed += 1
        if "chunks" in entry:
            folder.contents[name] = entry["chunks"], True
            if status.st_nlink > 1:
                folder.first_links[name] = entry.get("same", folder.path_of(name))
        elif "listing" in entry:
            _note_listing(folder.folders[name], entry["listing"], listings)
    if as_listed == len(entries) == len(folder.statuses):
        folder.listing = listing
