"""Decides what a checkpoint leaves out, before any of it is stored.

Two limits apply. Ignored paths must fit the checkpoint's budget. And if the folders have outgrown
their limit on the disk, the largest new files are dropped, whether git ignores them or not.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from ..fs import open_nofollow, skip_if_gone
from ..git import neutral_git
from ..protocol import HOME, WORKSPACE
from . import store
from .stat_cache import UNREAD, FolderStatus, Omissions
from .store import blob_id, chunk_sizes, read_chunks

BlobSizes = dict[str, int]
"""The size of each blob, by its id."""

_OVERFULL = "/cache/overfull"
"""The bot creates this file when it stops a sandbox for its use of the disk."""
_BLOCK_BYTES = 512
_MIN_FILE_BYTES = 4096  # or empty files could use up the disk's inodes
_FALLBACK_INDEX = "/tmp/fallback-index"
_GIT_SECONDS = 60  # git would wait for ever on a FIFO in place of an index or an ignore file


def find_omissions(top: FolderStatus, budget: int, before: Omissions, commit: str) -> Omissions:
    """Return the ignored paths that do not fit the budget, the largest first.

    All of the home folder counts as ignored. `before` is what the last checkpoint left out, and
    `commit` says which files are tracked if the clone's index cannot.
    """
    absent = store.missing(_hash_unstored(top, None))
    required: BlobSizes = {}
    optional: dict[str, BlobSizes] = {}
    home = top.folders[HOME]
    parts = [(f"{HOME}/{name}", home, name, True) for name in home.statuses]
    parts += _split(top.folders[WORKSPACE], WORKSPACE, _ignored_in(WORKSPACE, commit))
    for path, folder, name, is_ignored in parts:
        if new := {blob: size for blob, size in _unstored(folder, name).items() if blob in absent}:
            (optional.setdefault(path, {}) if is_ignored else required).update(new)
    return choose(required, optional, budget, before)


def choose(
    required: BlobSizes, optional: dict[str, BlobSizes], budget: int, before: Omissions
) -> Omissions:
    """Admit the smallest optional paths while they fit, and return the rest, the largest first.

    Content that several paths share is counted once.
    """
    admitted = set(required)
    # However much is required, there is room for small things such as the home folder's settings.
    room = max(budget - sum(required.values()), budget // 100)
    left_out: Omissions = {}
    for size, path in sorted((sum(blobs.values()), path) for path, blobs in optional.items()):
        cost = sum(part for blob, part in optional[path].items() if blob not in admitted)
        # Otherwise the path would slip in at the next checkpoint, when the rest costs nothing.
        stays_out = path in before and size >= before[path][0] and budget <= before[path][1]
        if cost > room or (cost and stays_out):
            left_out[path] = size, budget
        else:
            room -= cost
            admitted.update(optional[path])
    return dict(reversed(left_out.items()))


def _hash_unstored(folder: FolderStatus, descriptor: int | None) -> set[str]:
    """Note the chunks of each file that may be new without storing them, and return their ids."""
    blobs: set[str] = set()
    for name in folder.unstored():
        with skip_if_gone():
            if name not in folder.contents:
                chunks = [blob_id(chunk) for chunk in read_chunks(name, descriptor)]
                folder.contents[name] = chunks, False
            blobs.update(folder.contents[name][0])
    for name, inner in folder.folders.items():
        if not inner.listing:
            with skip_if_gone(), open_nofollow(name, descriptor) as below:
                blobs |= _hash_unstored(inner, below)
    return blobs


def _split(
    folder: FolderStatus, path: str, ignored: set[str]
) -> Iterator[tuple[str, FolderStatus, str, bool]]:
    """Split a folder into parts that are either ignored as a whole or not ignored at all.

    Yield each part's path, the folder that holds it, its name, and whether it is ignored.
    """
    for name in folder.statuses:
        inner, below = f"{path}/{name}", folder.folders.get(name)
        if not below or name == ".git" or inner in ignored:
            yield inner, folder, name, inner in ignored and name != ".git"
        else:
            ignored_below = _ignored_in(inner, None) if ".git" in below.statuses else ignored
            yield from _split(below, inner, ignored_below)


def _unstored(folder: FolderStatus, name: str) -> BlobSizes:
    """Return the chunks that may be new in one file or subfolder."""
    if below := folder.folders.get(name):
        sizes: BlobSizes = {}
        for inner in below.statuses:
            sizes |= _unstored(below, inner)
        return sizes
    chunks, stored = folder.contents.get(name, ([], True))
    lengths = chunk_sizes(name, folder.statuses[name].st_size)
    return {} if stored else dict(zip(chunks, lengths, strict=False))


def _ignored_in(repository: str, commit: str | None) -> set[str]:
    """Return a repository's untracked paths that are ignored as a whole, or none if git fails.

    Git reads the model's index and ignore files as data, and never its settings or hooks. `commit`
    stands in for an index that is missing or wrecked.
    """
    with suppress(OSError, subprocess.TimeoutExpired):
        git_dir = _git_dir(repository)
        with suppress(OSError):
            if os.path.isfile(f"{git_dir}/index"):
                return _list_ignored(repository, f"{git_dir}/index", f"{git_dir}/info/exclude")
        if commit:
            neutral_git(repository, _FALLBACK_INDEX, timeout=_GIT_SECONDS)("read-tree", commit)
            return _list_ignored(repository, _FALLBACK_INDEX, os.devnull)
    return set()


def _git_dir(repository: str) -> str:
    """Return a repository's git directory. In a submodule, `.git` is a file that names it."""
    path = f"{repository}/.git"
    if not os.path.isfile(path):
        return path
    with open(path, "rb") as file:
        named = os.fsdecode(file.readline(4096).removeprefix(b"gitdir: ").strip())
    return os.path.join(repository, named)


def _list_ignored(repository: str, index: str, excludes: str) -> set[str]:
    git = neutral_git(repository, index, timeout=_GIT_SECONDS)
    setting = f"core.excludesFile={excludes if os.path.isfile(excludes) else os.devnull}"
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    names = git("-c", setting, "ls-files", *options).split("\0")[:-1]
    return {f"{repository}/{name.rstrip('/')}" for name in names}


def measure() -> int:
    """Return how many bytes of the disk the workspace and the home folder take."""
    # `find` copes with any depth, and with files that vanish while it runs.
    command = ["find", WORKSPACE, HOME, "-printf", r"%b %n %i\n"]
    total, linked = 0, set[bytes]()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as find:
        for blocks, links, inode in map(bytes.split, find.stdout or ()):
            if inode not in linked:
                total += max(int(blocks) * _BLOCK_BYTES, _MIN_FILE_BYTES)
            if links != b"1":
                linked.add(inode)
    return total


def is_overfull(limit: int) -> bool:
    """Return whether the folders exceed their limit, or have had a sandbox stopped for it."""
    return os.path.exists(_OVERFULL) or measure() > limit


def drop_largest(top: FolderStatus, room: int) -> list[str]:
    """Return the largest new files that must go for the rest to fit. None of them is read."""
    files = sorted(_new_files(top, ""), key=lambda file: file[:2], reverse=True)
    excess, paths = sum(size for size, *_ in files) - room, []
    for size, path, folder, name in files:
        if excess <= 0:
            break
        excess -= size
        paths.append(path)
        folder.contents[name] = UNREAD  # so that `find_omissions` does not hash it either
    return paths


def _new_files(folder: FolderStatus, path: str) -> Iterator[tuple[int, str, FolderStatus, str]]:
    """Yield the size, the path, the folder and the name of each file that may be new."""
    for name in folder.unstored():
        yield folder.statuses[name].st_size, os.path.join(path, name), folder, name
    for name, inner in folder.folders.items():
        if not inner.listing:
            yield from _new_files(inner, os.path.join(path, name))
