"""Fills an empty workspace and home folder, with a fresh clone or from a checkpoint.

Either way, the stat cache learns what was written, so that the next checkpoint need not read it.
After a power cut, the folders are filled anew, and unsaved work is salvaged from the old ones.
"""

import filecmp
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from ..fs import open_nofollow, printable
from ..git import Git, use_mirror_objects
from ..protocol import HOME, MIRROR, WORKSPACE, JsonDict
from . import stat_cache, store
from .stat_cache import FolderStatus
from .store import CHUNK_BYTES, BlobReader, Listing

# This pathspec excludes the attributes with which a file may differ from its blob.
_UNCONVERTED = [":(attr:!filter !ident !working-tree-encoding)", ":(exclude,attr:eol=crlf)"]
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_NAMES_ON_HOST = {WORKSPACE: "workspace", HOME: "home"}
_MAX_SALVAGED_NAMED = 1000


def clone(branch: str, commit: str, shallow: str, submodules: list[dict[str, str]]) -> None:
    """Check out a commit and its submodules. Nothing that the model wrote is there yet.

    Each submodule is listed after the one that holds it, and the mirror has the objects of all.
    """
    git = Git(WORKSPACE)
    git("clone", "--quiet", "--shared", "--no-checkout", MIRROR, ".")
    write_shallow(shallow)  # only now, because git copies a shallow repository and shares none
    git("checkout", "--quiet", "--force", "-B", branch, commit, "--")
    with suppress(OSError):  # the branch that is made for a tag or a commit has no upstream
        if not git("branch", "--remotes", "--list", f"origin/{branch}"):
            git("branch", "--unset-upstream")
    repositories = [WORKSPACE, *(add_submodule(**submodule) for submodule in submodules)]
    if submodules:
        absorb_submodules()

    blobs: dict[str, str] = {}
    for repository in repositories:
        blobs |= _checked_out_blobs(repository)
    top = stat_cache.walk({})
    _note_blobs(top, "", blobs)
    stat_cache.save(top, stat_cache.wait_a_tick(), None, {})


def write_shallow(shallow: str) -> None:
    """Tell the clone where its history is cut off, if the mirror's is."""
    if shallow:
        with open(f"{WORKSPACE}/.git/shallow", "w") as file:
            file.write(shallow)


def add_submodule(parent: str, name: str, path: str, url: str, commit: str) -> str:
    """Check out a submodule of the repository at `parent`, and return its folder."""
    superproject = os.path.join(WORKSPACE, parent)
    folder = os.path.join(superproject, path)
    if os.path.realpath(folder) != folder:
        raise OSError(f"the submodule {path} lies behind a link")
    git = Git(folder)
    git("init", "--quiet")
    use_mirror_objects(f"{folder}/.git")
    git("remote", "add", "--", "origin", url)
    git("checkout", "--quiet", "--force", "--detach", commit)
    Git(superproject)("config", f"submodule.{name}.url", url)
    Git(superproject)("config", f"submodule.{name}.active", "true")
    return folder


def absorb_submodules() -> None:
    """Move the submodules' git directories into the clone's, where git itself would put them."""
    with suppress(OSError):  # if their names clash, each keeps its own `.git`, and works
        Git(WORKSPACE)("submodule", "--quiet", "absorbgitdirs")


def _checked_out_blobs(repository: str) -> dict[str, str]:
    """Return the blob id of each file that was checked out exactly as the mirror holds it."""
    records = Git(repository).records("ls-files", "--stage", "--", *_UNCONVERTED)
    rows = (row.partition("\t") for row in records if row.startswith("100"))
    return {f"{repository}/{path}": details.split()[1] for details, _, path in rows}


def _note_blobs(folder: FolderStatus, path: str, blobs: dict[str, str]) -> None:
    for name, status in folder.statuses.items():
        inner = os.path.join(path, name)
        if name in folder.folders:
            _note_blobs(folder.folders[name], inner, blobs)
        elif inner in blobs and status.st_size:
            folder.contents[name] = [blobs[inner]], True


def restore(checkpoint: str) -> None:
    """Write a checkpoint's files, with their modes, times and hard links."""
    store.repair()
    listings = store.read_listings(checkpoint)
    # Git unpacks the contents, in the order of the walk, while this process writes them.
    with store.reading(_chunks_below(checkpoint, listings)) as blobs:
        _FileWriter(listings, blobs).write_listing(checkpoint, None)
    top = stat_cache.walk({})
    note_listings(top, checkpoint, listings)
    stat_cache.save(top, stat_cache.wait_a_tick(), checkpoint, {})


def note_listings(folder: FolderStatus, listing: str, listings: dict[str, Listing]) -> None:
    """Note that a folder holds just what a stored listing describes."""
    # A hard link may have become a copy, and then the listing is no longer true.
    if not any("same" in entry for entry in listings[listing].values()):
        folder.listing = listing
    for name, entry in listings[listing].items():
        if "chunks" in entry:
            folder.contents[name] = entry["chunks"], True
        elif "listing" in entry:
            note_listings(folder.folders[name], entry["listing"], listings)


def _chunks_below(listing: str, listings: dict[str, Listing]) -> list[str]:
    chunks: list[str] = []
    for entry in listings[listing].values():
        if "listing" in entry:
            chunks += _chunks_below(entry["listing"], listings)
        else:
            chunks += entry.get("chunks", ())
    return chunks


class _FileWriter:
    """Creates the entries of listings. It reads the blobs in the order of `_chunks_below`."""

    def __init__(self, listings: dict[str, Listing], blobs: BlobReader) -> None:
        self._listings = listings
        self._blobs = blobs

    def write_listing(self, listing: str, folder: int | None) -> None:
        for name, entry in self._listings[listing].items():
            if "chunks" in entry:
                self._write_file(name, entry, folder)
                continue
            if "listing" in entry:
                self._write_folder(name, entry, folder)
            elif "target" in entry:
                os.symlink(entry["target"], name, dir_fd=folder)
            else:
                os.mkfifo(name, dir_fd=folder)
                os.chmod(name, entry["mode"], dir_fd=folder)
            os.utime(name, ns=(entry["mtime"],) * 2, dir_fd=folder, follow_symlinks=False)

    def _write_folder(self, name: str, entry: JsonDict, parent: int | None) -> None:
        if parent is not None:  # the top folders are mount points
            os.mkdir(name, dir_fd=parent)
        with open_nofollow(name, parent) as folder:
            self.write_listing(entry["listing"], folder)
            os.fchmod(folder, entry["mode"])

    def _write_file(self, name: str, entry: JsonDict, folder: int | None) -> None:
        pieces = self._blobs.read(len(entry["chunks"]))
        if "same" in entry and _try_link(entry["same"], name, folder):
            for _ in pieces:
                pass
            return
        file = os.open(name, _NEW_FILE, 0o600, dir_fd=folder)
        try:
            _write_pieces(file, pieces)
            os.fchmod(file, entry["mode"])
            os.utime(file, ns=(entry["mtime"],) * 2)
        finally:
            os.close(file)


def _try_link(first: str, name: str, folder: int | None) -> bool:
    """Make a hard link, and return whether that worked. The first path may be too long to use."""
    try:
        os.link(first, name, dst_dir_fd=folder, follow_symlinks=False)
    except OSError:
        return False
    return True


def _write_pieces(file: int, pieces: Iterator[bytes]) -> None:
    for piece in pieces:
        if len(piece) == CHUNK_BYTES and piece.count(0) == CHUNK_BYTES:  # keep a sparse file sparse
            os.ftruncate(file, os.lseek(file, CHUNK_BYTES, os.SEEK_CUR))
            continue
        while piece:
            piece = piece[os.write(file, piece) :]


def discard_saved(old: str, checkpoint: str | None) -> None:
    """Delete from `old` what a checkpoint will bring back, so that there is room to restore it.

    Every `.git` goes too: a repository is of no use unless all of it can be trusted.
    """
    import shutil  # only now, as it would slow every fork

    store.repair()
    listings = store.read_listings(checkpoint) if checkpoint else {}
    tops = listings[checkpoint] if checkpoint else {}
    entries = {f"{old}/{name}": tops.get(path, {}) for path, name in _NAMES_ON_HOST.items()}
    for folder, folders, names in os.walk(old):
        if ".git" in folders:
            folders.remove(".git")
            shutil.rmtree(f"{folder}/.git", ignore_errors=True)
        listing: Listing = listings.get(entries.pop(folder, {}).get("listing", ""), {})
        entries |= {f"{folder}/{name}": listing[name] for name in folders if name in listing}
        for name in listing.keys() & names:
            with suppress(OSError):
                # If a file has the time that the checkpoint has for it, any difference is damage.
                if os.lstat(f"{folder}/{name}").st_mtime_ns == listing[name]["mtime"]:
                    os.unlink(f"{folder}/{name}")


def salvage(old: str, restored: str, destination: str) -> list[str]:
    """Move the files in `old` that `restored` lacks to `destination`, and delete all the rest.

    Return the first of their paths, which are relative to each of the three folders.
    """
    kept = []
    for folder, folders, names in os.walk(old, topdown=False):
        for name in [*names, *folders]:
            path = os.path.relpath(f"{folder}/{name}", old)
            with suppress(OSError):  # a folder that still holds something stays
                if stat.S_ISDIR(os.lstat(f"{old}/{path}").st_mode):
                    os.rmdir(f"{old}/{path}")
                elif _is_new_work(f"{old}/{path}", f"{restored}/{path}"):
                    kept.append(path)
                else:
                    os.unlink(f"{old}/{path}")
    if kept:
        os.rename(old, destination)
    return [printable(path) for path in sorted(kept)[:_MAX_SALVAGED_NAMED]]


def _is_new_work(path: str, counterpart: str) -> bool:
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        return False
    return not (os.path.isfile(counterpart) and filecmp.cmp(path, counterpart, shallow=False))
