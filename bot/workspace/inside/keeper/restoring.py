"""Writes a checkpoint into empty folders, from the store or from folders that hold the same."""

import json
import os
import subprocess
from collections.abc import Iterator

from ..descriptors import opened
from ..places import HOME, WORKSPACE
from . import cache, store
from .blobs import Blobs, looking_up, reading
from .survey import Folder, after_a_tick, survey
from .tree import CHUNK, Entry, Listing

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def restore(checkpoint: str) -> None:
    store.repair()
    listings = read_listings(checkpoint)
    # Git unpacks the contents, in the order of the walk, while this process writes them.
    with reading(_chunks_below(checkpoint, listings)) as blobs:
        _Writer(listings, blobs).fill(checkpoint, None)
    top = survey({})
    _recognise(top, checkpoint, listings)
    cache.keep(top, after_a_tick(), checkpoint, {})


def copy(checkpoint: str) -> None:
    """The template shares its blocks where the disk can do that, but never an inode."""
    options = ["--recursive", "--no-dereference", "--preserve=mode,timestamps,links"]
    for folder in (WORKSPACE, HOME):
        command = ["cp", *options, "--reflink=auto", f"/template{folder}/.", folder]
        result = subprocess.run(command, capture_output=True)
        if result.returncode:
            raise OSError(result.stderr[-500:].decode(errors="replace"))
    top = survey({})
    _recognise(top, checkpoint, read_listings(checkpoint))
    cache.keep(top, after_a_tick(), None, {})


def read_listings(checkpoint: str) -> dict[str, Listing]:
    listings: dict[str, Listing] = {}
    wanted = [checkpoint]
    with looking_up() as get:
        while wanted:
            if (key := wanted.pop()) not in listings:
                listings[key] = json.loads(get(key))
                wanted += [e["listing"] for e in listings[key].values() if "listing" in e]
    return listings


def _chunks_below(listing: str, listings: dict[str, Listing]) -> list[str]:
    chunks: list[str] = []
    for entry in listings[listing].values():
        if "listing" in entry:
            chunks += _chunks_below(entry["listing"], listings)
        else:
            chunks += entry.get("chunks", ())
    return chunks


class _Writer:
    def __init__(self, listings: dict[str, Listing], blobs: Blobs) -> None:
        self._listings = listings
        self._blobs = blobs

    def fill(self, listing: str, folder: int | None) -> None:
        for name, entry in self._listings[listing].items():
            if "chunks" in entry:
                self._file(name, entry, folder)
                continue
            if "listing" in entry:
                self._folder(name, entry, folder)
            elif "target" in entry:
                os.symlink(entry["target"], name, dir_fd=folder)
            else:
                os.mkfifo(name, dir_fd=folder)
                os.chmod(name, entry["mode"], dir_fd=folder)
            os.utime(name, ns=(entry["mtime"],) * 2, dir_fd=folder, follow_symlinks=False)

    def _folder(self, name: str, entry: Entry, parent: int | None) -> None:
        if parent is not None:  # the top folders are mount points
            os.mkdir(name, dir_fd=parent)
        with opened(name, parent) as folder:
            self.fill(entry["listing"], folder)
            os.fchmod(folder, entry["mode"])

    def _file(self, name: str, entry: Entry, folder: int | None) -> None:
        pieces = self._blobs.take(len(entry["chunks"]))
        if "same" in entry and _link(entry["same"], name, folder):
            for _ in pieces:
                pass
            return
        file = os.open(name, _NEW_FILE, 0o600, dir_fd=folder)
        try:
            _write(file, pieces)
            os.fchmod(file, entry["mode"])
            os.utime(file, ns=(entry["mtime"],) * 2)
        finally:
            os.close(file)


def _link(first: str, name: str, folder: int | None) -> bool:
    """False if it takes a copy, as when the first name's path is too long to use."""
    try:
        os.link(first, name, dst_dir_fd=folder, follow_symlinks=False)
    except OSError:
        return False
    return True


def _write(file: int, pieces: Iterator[bytes]) -> None:
    for piece in pieces:
        if len(piece) == CHUNK and piece.count(0) == CHUNK:  # a sparse file stays sparse
            os.ftruncate(file, os.lseek(file, CHUNK, os.SEEK_CUR))
            continue
        while piece:
            piece = piece[os.write(file, piece) :]


def _recognise(folder: Folder, listing: str, listings: dict[str, Listing]) -> None:
    """Tell a survey what was just written, so that the next checkpoint need not read it."""
    if not any("same" in entry for entry in listings[listing].values()):  # it may be a copy now
        folder.listing = listing
    for name, entry in listings[listing].items():
        if "chunks" in entry:
            folder.contents[name] = entry["chunks"], True
        elif "listing" in entry:
            _recognise(folder.folders[name], entry["listing"], listings)
