"""Finds the workspace's source files, as `git add -A` would, without trusting its `.git`.

Every scan begins with an index of a given tree, so its result does not depend on earlier scans.
The index is kept between scans only for the file statuses in it, which spare git most reading.
"""

import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Container
from contextlib import suppress

from ..fs import open_nonblocking
from ..git import ABSENT, SUBMODULE, Git, PathChange
from ..lfs import LONGEST_POINTER, LfsPointer
from ..protocol import JOURNAL_PREFIX, WORKSPACE
from .snapshots import EXCLUDE_FILE, GIT_DIR, TreeSnapshot, private_git, write_file
from .store import blob_id

_MAX_FILE_BYTES = 32 << 20
_MAX_TOTAL_BYTES = 256 << 20
_DISK_BLOCK = 4096
_DISK_TROUBLE = re.compile("No space left|quota exceeded|Read-only file system|Input/output error")
_CLOCK_LAG = 0.02  # seconds by which the clock for file times may be behind
_ENTRY_AND_CTIME = re.compile(r"(\d{6} \w{40} \d\t[^\0]+)\0  ctime: (\d+)")


def scan(start: TreeSnapshot, branch: str, without: Container[str] = ()) -> TreeSnapshot:
    """Return the working files as a snapshot, found by comparing them with `start`.

    `branch` names the kept index. New or changed files at the paths `without` are not added.
    """
    excludes = read_file(f"{WORKSPACE}/.git/info/exclude")
    with open(EXCLUDE_FILE, "wb") as file:
        file.write(excludes + f"\n/{JOURNAL_PREFIX}*/\n".encode())
    checkout = _Checkout(WORKSPACE, branch)
    removed, changed = checkout.compare(start.tree)
    changed |= checkout.force_added()
    changed = {path: status for path, status in changed.items() if path not in without}
    left_out = _over_budget(changed)
    left_out += checkout.add(sorted(changed.keys() - left_out))
    fingerprints = {path: _fingerprint(changed[path]) for path in left_out}
    tree = checkout.git("write-tree") if removed or changed else start.tree
    return TreeSnapshot(tree, fingerprints | checkout.edited_submodules())


def agents_index(folder: str) -> Git:
    """Return git on a copy of the index that the agent's own git keeps."""
    with open("/tmp/their-index", "wb") as file:
        file.write(read_file(f"{folder}/.git/index"))
    return private_git(folder, GIT_INDEX_FILE=file.name)


class _Checkout:
    """The workspace or a submodule in it, seen through a private index."""

    def __init__(self, folder: str, branch: str, **variables: str) -> None:
        key = _digest(folder)
        self._folder, self._branch, self._variables = folder, branch, variables
        self._index, self._cache = f"/tmp/index-{key}", f"indexes/{branch}/{key}"
        self.git = private_git(folder, GIT_INDEX_FILE=self._index, **variables)

    def compare(self, tree: str) -> tuple[list[str], dict[str, os.stat_result]]:
        """Return the paths that are gone since `tree`, and the files that are new or changed.

        The index is left with that tree, without the paths that are gone.
        """
        self._read_tree(tree)
        if suspects := self._changes():
            self._refresh(suspects)
            suspects = self._changes()
        removed, changed = [], {}
        for change in suspects:
            status = None if change.new_mode == ABSENT else self._status(change.path)
            if status and change.old_mode == change.new_mode == SUBMODULE:
                changed[change.path] = status
            elif not status or not _is_file(status):
                removed.append(change.path)
            elif not self._has_same_bytes(change, status):
                changed[change.path] = status
        self._update("--force-remove", removed)
        return removed, changed | self._files(self._untracked())

    def force_added(self) -> dict[str, os.stat_result]:
        """Return the new files that are ignored, but that the agent added all the same."""
        theirs = agents_index(self._folder)
        try:
            paths = set(theirs.records("ls-files", "--cached", "--ignored", "--exclude-standard"))
        except OSError:  # the index is wrecked or gone
            return {}
        if paths:
            paths.difference_update(self.git.records("ls-files"))
        return self._files([path for path in paths if self._has_no_links(os.path.dirname(path))])

    def add(self, paths: list[str]) -> list[str]:
        """Stage the paths, and return those that git refuses.

        One such path fails the whole command, so a batch that fails is tried again in halves.
        """
        if not paths:
            return []
        options = ["-z", "--add", "--remove", "--replace", "--stdin"]
        code, _, errors = self.git.attempt("update-index", *options, items=paths)
        if not code and "Ignoring path" not in errors:
            return []
        if _DISK_TROUBLE.search(errors):
            raise OSError(errors[-500:].strip())
        with suppress(FileNotFoundError):  # git crashes if a file shrinks while it is mapped
            os.unlink(f"{self._index}.lock")
        if half := len(paths) // 2:
            return self.add(paths[:half]) + self.add(paths[half:])
        return [path for path in paths if self._status(path)]

    def edited_submodules(self) -> dict[str, str]:
        """Return a fingerprint for each submodule whose files are not those of its commit."""
        edited = {}
        for entry in self.git.records("ls-files", "--stage"):
            if entry.startswith(SUBMODULE):
                details, _, path = entry.partition("\t")
                if edits := _submodule_edits(
                    f"{self._folder}/{path}", details.split()[1], self._branch
                ):
                    edited[path] = _digest(repr(edits))
        return edited

    def _read_tree(self, tree: str) -> None:
        with suppress(FileNotFoundError):
            # The copy keeps its time, by which git knows the statuses that are too recent to trust.
            shutil.copy2(f"{GIT_DIR}/{self._cache}", self._index)
        if _is_torn(self._index) or self.git.attempt("read-tree", "--reset", tree)[0]:
            with suppress(FileNotFoundError):
                os.unlink(self._index)
            self.git("read-tree", tree)

    def _refresh(self, suspects: list[PathChange]) -> None:
        """Note the status of each file that is unchanged, and read none that has grown huge."""
        began = time.time()
        huge = [change.path for change in suspects if self._has_grown_huge(change)]
        self._update("--assume-unchanged", huge)
        # Should this fail on a file that is being written, the rest are merely read again.
        self.git.attempt("update-index", "-q", "--ignore-submodules", "--refresh")
        with suppress(FileNotFoundError):
            os.unlink(f"{self._index}.lock")
        self._update("--no-assume-unchanged", huge)
        self._keep_index(began)

    def _keep_index(self, began: float) -> None:
        """Store the index for the next scan, without the statuses that could hide a change.

        Git compares whole seconds, and doubts only a recent mtime. It would miss a `cp -p` over a
        file in the same second as that file's last change.
        """
        copy = shutil.copy2(self._index, f"{self._index}-kept")
        kept = private_git(self._folder, **self._variables, GIT_INDEX_FILE=copy)
        entries = _ENTRY_AND_CTIME.findall(kept("ls-files", "-z", "--stage", "--debug"))
        recent = [entry for entry, ctime in entries if int(ctime) >= int(began - _CLOCK_LAG)]
        if recent:
            kept.update_index(recent)
        with open(copy, "rb") as file:
            write_file(self._cache, file.read(), mtime_ns=os.stat(self._index).st_mtime_ns)

    def _update(self, option: str, paths: list[str]) -> None:
        if paths:
            self.git("update-index", "-z", option, "--stdin", items=paths)

    def _changes(self) -> list[PathChange]:
        # To see whether a submodule is dirty, git would run in it, with the model's settings.
        return self.git.changes("diff-files", "--ignore-submodules=dirty")

    def _has_grown_huge(self, change: PathChange) -> bool:
        status = self._status(change.path)
        if not status or status.st_size <= _MAX_FILE_BYTES or change.old_mode == SUBMODULE:
            return False
        size = int(self.git("cat-file", "-s", change.old_blob))
        if size < LONGEST_POINTER:
            pointer = LfsPointer.parse(self.git.raw("cat-file", "blob", change.old_blob))
            size = pointer.size if pointer else size
        return status.st_size != size

    def _has_same_bytes(self, change: PathChange, status: os.stat_result) -> bool:
        """Return whether a file is its old blob, byte for byte.

        Git reports an untouched file as changed if it was committed against its attributes.
        """
        if change.old_mode != change.new_mode or status.st_size > _MAX_FILE_BYTES:
            return False
        data = read_file(f"{self._folder}/{change.path}")
        return stat.S_ISREG(status.st_mode) and blob_id(data) == change.old_blob

    def _untracked(self) -> list[str]:
        """Return the untracked files, also those in nested repositories.

        Git enters such a repository only if the index has a path in it, so it gets a placeholder.
        """
        placeholders: set[str] = set()
        while True:
            paths = self.git.records("ls-files", "--others", "--exclude-standard")
            wanted = {
                f"{path}.forkbot-placeholder" for path in paths if path.endswith("/")
            } - placeholders
            if not wanted:
                break
            entries = [f"100644 {'1' * 40}\t{path}" for path in wanted]
            self.git.update_index(entries)
            placeholders |= wanted
        self._update("--force-remove", [*placeholders])
        return paths

    def _files(self, paths: list[str]) -> dict[str, os.stat_result]:
        statuses = {path: self._status(path) for path in paths}
        return {path: status for path, status in statuses.items() if status and _is_file(status)}

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self._folder}/{path}")
        except OSError:
            return None

    def _has_no_links(self, folder: str) -> bool:
        """Return whether the way to a folder is free of symbolic links."""
        path = f"{self._folder}/{folder}".rstrip("/")
        return os.path.realpath(path) == path


def _submodule_edits(folder: str, commit: str, branch: str) -> list[tuple[str, str]]:
    """Return how a submodule differs from its commit. Only objects are read from its `.git`."""
    if not os.path.isdir(folder) or not os.listdir(folder):
        return []
    pointer = os.fsdecode(read_file(f"{folder}/.git")).removeprefix("gitdir:").strip()
    objects = os.path.join(folder, pointer or ".git", "objects")
    checkout = _Checkout(folder, branch, GIT_OBJECT_DIRECTORY=objects)
    try:
        removed, changed = checkout.compare(commit)
    except OSError:  # without its commit, every file in it counts as an edit
        checkout = _Checkout(folder, branch)
        removed, changed = checkout.compare(checkout.git("mktree"))
    edits = {path: _fingerprint(status) for path, status in changed.items()}
    return sorted((dict.fromkeys(removed, "") | edits | checkout.edited_submodules()).items())


def _over_budget(files: dict[str, os.stat_result]) -> list[str]:
    """Return the largest files that must be left out for the rest to fit."""
    over, total = [], 0
    for size, path in sorted((status.st_size, path) for path, status in files.items()):
        total += max(size, _DISK_BLOCK)
        if size > _MAX_FILE_BYTES or total > _MAX_TOTAL_BYTES:
            over.append(path)
    return over


def read_file(path: str) -> bytes:
    """Return the start of a regular file, and no bytes for anything else."""
    with suppress(OSError), open_nonblocking(path) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return file.read(min(status.st_size, _MAX_TOTAL_BYTES))
    return b""


def _is_torn(index: str) -> bool:
    """Return whether an index lacks its checksum, which git does not check when it reads one."""
    with suppress(FileNotFoundError), open(index, "rb") as file:
        data = file.read()
        return hashlib.sha1(data[:-20], usedforsecurity=False).digest() != data[-20:]
    return False


def _is_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def _fingerprint(status: os.stat_result) -> str:
    """Return a text that changes with the file. A fork has the same, as checkpoints keep times."""
    return f"{status.st_mode:o} {status.st_size} {status.st_mtime_ns}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
