"""Saves the workspace and the home folder as a checkpoint, and searches them for secrets."""

import json
import os
import stat
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice

from ..fs import open_nofollow, printable, skip_if_gone
from ..protocol import HOME, WORKSPACE, BotConnection, JsonDict
from . import stat_cache, store
from .stat_cache import UNREAD, FolderStatus
from .store import Listing, PutBlob, blob_id, read_chunks

_MAX_BUFFERED_BYTES = 256 << 20
_LARGE_FILE_BYTES = 1 << 20
_RECENT_NS = 2_000_000_000
_MAX_LEFT_OUT_NAMED = 1000
_MAX_MATCHES_NAMED = 5


def save(
    connection: BotConnection,
    budget: int,
    disk: int,
    commit: str,
    mapped: list[int] | None,
    since: str | None,
) -> JsonDict:
    """Take a checkpoint. Return its id, the first of the paths that it leaves out, and the sockets.

    `budget` limits the bytes of new ignored files, and `disk` the size of the folders. `mapped` has
    the inodes that background processes can write through memory, and is None if there is no such
    process. If there is one, the bot pauses them all while the last changes are read.

    With `since`, the changes since that checkpoint are all such that a shallow walk finds them.
    """
    store.lock()
    records, omissions = stat_cache.load(describing=since)
    room = min(budget, disk // 10, _free_space() // 10)
    began = time.time_ns()
    top = stat_cache.walk(records, shallow=since is not None)
    with store.writing(top.unstored_size()) as put:
        if mapped is not None and not omissions and top.unstored_size() <= room:
            _store_ahead(top, None, began, set(mapped), put)
            records = top.records(began, set(mapped))
        max_buffered = 0 if mapped is None else _MAX_BUFFERED_BYTES
        pause = nullcontext(set[int]()) if mapped is None else _paused(connection)
        with _buffered(put, max_buffered) as put_later, pause as mapped_in_pause:
            if mapped is not None:
                began = time.time_ns()
                top = stat_cache.walk(records)
            new_bytes = top.unstored_size()
            oversized: list[str] = []
            if new_bytes > room:
                from .budget import drop_largest, is_overfull  # seldom needed, and slow to import

                oversized = drop_largest(top, room) if is_overfull(disk) else []
            if omissions or new_bytes > budget:
                from .budget import find_omissions

                omissions = find_omissions(top, budget, omissions, commit)
            left_out = dict.fromkeys([*oversized, *omissions])
            writer = _ListingWriter(put_later, left_out)
            checkpoint = top.listing or writer.write(top)
    store.pin(checkpoint)
    records = (records if since else {}) | top.records(began, mapped_in_pause)
    stat_cache.save(
        stat_cache.without_links(records) if left_out else records, checkpoint, omissions
    )
    named = [printable(path) for path in islice(left_out, _MAX_LEFT_OUT_NAMED)]
    return {"checkpoint": checkpoint, "left_out": named, "sockets": writer.sockets}


@contextmanager
def _paused(connection: BotConnection) -> Iterator[set[int]]:
    """Have the bot pause the background processes for the block, and yield their mapped inodes."""
    connection.send_result(None)
    paused, _ = connection.receive()
    yield set(paused["mapped"])
    connection.send_result(None)


def _store_ahead(
    folder: FolderStatus, descriptor: int | None, began: int, mapped: Container[int], put: PutBlob
) -> None:
    """Store changed files while the processes still run, so that the pause has less to read.

    A file that changes again will not match the status that `folder` has for it.
    """
    for name in folder.unstored():
        status = folder.statuses[name]
        is_in_use = status.st_ino in mapped or status.st_ctime_ns > began - _RECENT_NS
        # A large file that is in use would probably be stored twice.
        if status.st_size < _LARGE_FILE_BYTES or not is_in_use:
            with skip_if_gone():
                folder.contents[name] = [*map(put, read_chunks(name, descriptor))], True
    for name, inner in folder.folders.items():
        if not inner.listing:
            with skip_if_gone(), open_nofollow(name, descriptor) as below:
                _store_ahead(inner, below, began, mapped, put)


@contextmanager
def _buffered(put: PutBlob, room: int) -> Iterator[PutBlob]:
    """Hold back up to `room` bytes until the block ends, since git is slow to compress them."""
    held: list[bytes] = []

    def put_later(data: bytes) -> str:
        nonlocal room
        if len(data) > room:
            return put(data)
        room -= len(data)
        held.append(data)
        return blob_id(data)

    yield put_later
    for data in held:
        put(data)


def _free_space() -> int:
    disk = os.statvfs("/cache")
    return disk.f_bavail * disk.f_frsize


class _ListingWriter:
    """Stores the files and the listings that have changed."""

    def __init__(self, put: PutBlob, left_out: Container[str]) -> None:
        self._put = put
        self._left_out = left_out
        self._first_links: dict[int, str] = {}
        """The first path at which each changed inode with several hard links was seen."""
        self.sockets: list[str] = []
        """The paths of the sockets, which no checkpoint holds."""

    def write(self, folder: FolderStatus, descriptor: int | None = None) -> str:
        """Store a folder, and return the id of its listing."""
        entries: Listing = {}
        for name in sorted(folder.statuses):
            if folder.path_of(name) in self._left_out:
                _forget_stored(folder, name)
            elif stat.S_ISSOCK(folder.statuses[name].st_mode):
                self.sockets.append(folder.path_of(name))
            else:
                with skip_if_gone():
                    entries[name] = self._entry(folder, name, descriptor)
        listing = self._put(json.dumps(entries, separators=(",", ":")).encode())
        folder.listing = listing if len(entries) == len(folder.statuses) else None
        return listing

    def _entry(self, folder: FolderStatus, name: str, parent: int | None) -> JsonDict:
        status = folder.statuses[name]
        entry: JsonDict = {"mode": stat.S_IMODE(status.st_mode), "mtime": status.st_mtime_ns}
        match stat.S_IFMT(status.st_mode):
            case stat.S_IFDIR:
                entry["listing"] = self._listing(folder.folders[name], name, parent)
            case stat.S_IFLNK:
                entry["target"] = os.readlink(name, dir_fd=parent)
            case stat.S_IFREG:
                entry["chunks"] = self._chunks(folder, name, parent)
                if status.st_nlink > 1:
                    path = folder.path_of(name)
                    first = self._first_links.setdefault(status.st_ino, path)
                    first = folder.first_links.setdefault(name, first)
                    entry |= {"same": first} if first != path else {}
        return entry

    def _listing(self, folder: FolderStatus, name: str, parent: int | None) -> str:
        if folder.listing:
            return folder.listing
        with open_nofollow(name, parent) as descriptor:
            return self.write(folder, descriptor)

    def _chunks(self, folder: FolderStatus, name: str, parent: int | None) -> list[str]:
        chunks, stored = folder.contents.get(name, UNREAD)
        if not stored:
            chunks = [self._put(chunk) for chunk in read_chunks(name, parent)]
            folder.contents[name] = chunks, True
        return chunks


def _forget_stored(folder: FolderStatus, name: str) -> None:
    """Stop counting on the blobs of what is left out. If no checkpoint has them, they may go."""
    if name in folder.contents:
        folder.contents[name] = folder.contents[name][0], False
    elif below := folder.folders.get(name):
        for inner in below.statuses:
            _forget_stored(below, inner)


def search(values: list[str]) -> list[str]:
    """Return the first few paths whose name, content or link target holds one of the values."""
    wanted = [os.fsencode(value) for value in values]
    found = (path for top in (WORKSPACE, HOME) for path in _search(top, top, None, wanted))
    return [*islice(found, _MAX_MATCHES_NAMED)]


def _search(path: str, name: str, parent: int | None, values: list[bytes]) -> Iterator[str]:
    mode = os.lstat(name, dir_fd=parent).st_mode
    if _occurs(values, [os.fsencode(path)]):  # in the whole path, as a value may have slashes
        yield path
    elif stat.S_ISDIR(mode):
        with open_nofollow(name, parent) as folder:
            for inner in sorted(os.listdir(folder)):
                yield from _search(f"{path}/{inner}", inner, folder, values)
    elif _occurs(values, _content(name, parent, mode)):
        yield path


def _content(name: str, parent: int | None, mode: int) -> Iterable[bytes]:
    if stat.S_ISLNK(mode):
        return [os.readlink(os.fsencode(name), dir_fd=parent)]
    return read_chunks(name, parent) if stat.S_ISREG(mode) else []


def _occurs(values: list[bytes], chunks: Iterable[bytes]) -> bool:
    """Return whether one of the values is in the chunks, even across a boundary between two."""
    overlap, window = max(map(len, values)), b""
    for chunk in chunks:
        window = window[-overlap:] + chunk
        if any(value in window for value in values):
            return True
    return False
