"""Finds the workspace's source files, as `git add -A` would, without running its `.git`.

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

from ..descriptors import open_without_waiting
from ..hashing import blob_id
from ..lfs import LONGEST_POINTER, Pointer
from ..mending import ASIDE
from ..places import WORKSPACE
from .repository import ABSENT, GIT_DIR, SUBMODULE, Difference, Git, put_file
from .snapshots import Snapshot

_MAX_FILE = 32 << 20
_MAX_TOTAL = 256 << 20
_DISK_BLOCK = 4096
_DISK_TROUBLE = re.compile("No space left|quota exceeded|Read-only file system|Input/output error")
_CLOCK_LAG = 0.02  # seconds by which the clock for file times may be behind
_ENTRY_AND_CTIME = re.compile(r"(\d{6} \w{40} \d\t[^\0]+)\0  ctime: (\d+)")


def scan(start: Snapshot, branch: str, without: Container[str] = ()) -> Snapshot:
    with open("/tmp/exclude", "wb") as file:
        file.write(read_file(f"{WORKSPACE}/.git/info/exclude") + f"\n/{ASIDE}*/\n".encode())
    checkout = _Checkout(WORKSPACE, branch)
    _, changed = checkout.compare(start.tree)
    changed |= checkout.forced()
    changed = {path: status for path, status in changed.items() if path not in without}
    left_out = _over_budget(changed)
    left_out += checkout.add(sorted(changed.keys() - left_out))
    fingerprints = {path: _fingerprint(changed[path]) for path in left_out}
    return Snapshot(checkout.git("write-tree"), fingerprints | checkout.edited_submodules())


def agents_index(folder: str) -> Git:
    """Return git on a copy of the index that the agent's own git keeps."""
    with open("/tmp/their-index", "wb") as file:
        file.write(read_file(f"{folder}/.git/index"))
    return Git(folder, GIT_INDEX_FILE=file.name)


class _Checkout:
    """The workspace or a submodule in it, seen through a private index."""

    def __init__(self, folder: str, branch: str, **variables: str) -> None:
        key = _digest(folder)
        self._folder, self._branch, self._variables = folder, branch, variables
        self._index, self._cache = f"/tmp/index-{key}", f"indexes/{branch}/{key}"
        self.git = Git(folder, GIT_INDEX_FILE=self._index, **variables)

    def compare(self, tree: str) -> tuple[list[str], dict[str, os.stat_result]]:
        """The paths that have gone, which leave the index, and those that are new or changed."""
        self._read_tree(tree)
        self._refresh()
        removed, changed = [], {}
        for difference in self._differences():
            status = None if difference.new_mode == ABSENT else self._status(difference.path)
            if status and difference.old_mode == difference.new_mode == SUBMODULE:
                changed[difference.path] = status
            elif not status or not _is_file(status):
                removed.append(difference.path)
            elif not self._has_same_bytes(difference, status):
                changed[difference.path] = status
        self.git("update-index", "-z", "--force-remove", "--stdin", given=removed)
        return removed, changed | self._files(self._untracked())

    def forced(self) -> dict[str, os.stat_result]:
        """New files that are ignored, but that the agent added all the same."""
        theirs = agents_index(self._folder)
        try:
            paths = set(theirs.records("ls-files", "--cached", "--ignored", "--exclude-standard"))
        except OSError:  # the index is wrecked or gone
            return {}
        if paths:
            paths.difference_update(self.git.records("ls-files"))
        return self._files([path for path in paths if self._is_direct(os.path.dirname(path))])

    def add(self, paths: list[str]) -> list[str]:
        """Stage the paths, and return those that git cannot take. One of them fails its batch."""
        options = ["-z", "--add", "--remove", "--replace", "--stdin"]
        code, _, errors = self.git.attempt("update-index", *options, given=paths)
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
        """A fingerprint for each submodule whose files are not those of its commit."""
        edited = {}
        for entry in self.git.records("ls-files", "--stage"):
            if entry.startswith(SUBMODULE):
                details, _, path = entry.partition("\t")
                if edits := _edits(f"{self._folder}/{path}", details.split()[1], self._branch):
                    edited[path] = _digest(repr(edits))
        return edited

    def _read_tree(self, tree: str) -> None:
        with suppress(FileNotFoundError):
            # With its time, by which git knows the statuses that are too recent to trust.
            shutil.copy2(f"{GIT_DIR}/{self._cache}", self._index)
        if _is_torn(self._index) or self.git.attempt("read-tree", "--reset", tree)[0]:
            with suppress(FileNotFoundError):
                os.unlink(self._index)
            self.git("read-tree", tree)

    def _refresh(self) -> None:
        """Note the status of each file that is unchanged, and read none that has grown huge."""
        began, doubted = time.time(), self._differences()
        if not doubted:
            return
        huge = [difference.path for difference in doubted if self._has_grown_huge(difference)]
        self.git("update-index", "-z", "--assume-unchanged", "--stdin", given=huge)
        # Should this fail on a file that is being written, the rest are merely read again.
        self.git.attempt("update-index", "-q", "--ignore-submodules", "--refresh")
        with suppress(FileNotFoundError):
            os.unlink(f"{self._index}.lock")
        self.git("update-index", "-z", "--no-assume-unchanged", "--stdin", given=huge)
        self._keep_index(began)

    def _keep_index(self, began: float) -> None:
        """Store the index for the next scan, without the statuses that could hide a change.

        Git compares whole seconds, and doubts only a recent mtime. It would miss a `cp -p` over a
        file in the same second as that file's last change.
        """
        copy = shutil.copy2(self._index, f"{self._index}-kept")
        kept = Git(self._folder, **self._variables, GIT_INDEX_FILE=copy)
        entries = _ENTRY_AND_CTIME.findall(kept("ls-files", "-z", "--stage", "--debug"))
        recent = [entry for entry, ctime in entries if int(ctime) >= int(began - _CLOCK_LAG)]
        kept("update-index", "-z", "--index-info", given=recent)
        with open(copy, "rb") as file:
            put_file(self._cache, file.read(), mtime_ns=os.stat(self._index).st_mtime_ns)

    def _differences(self) -> list[Difference]:
        # To see whether a submodule is dirty, git would run in it, with the model's settings.
        return self.git.differences("diff-files", "--ignore-submodules=dirty")

    def _has_grown_huge(self, difference: Difference) -> bool:
        status = self._status(difference.path)
        if not status or status.st_size <= _MAX_FILE or difference.old_mode == SUBMODULE:
            return False
        size = int(self.git("cat-file", "-s", difference.old_blob))
        if size < LONGEST_POINTER:
            pointer = Pointer.parse(self.git.feed(b"", "cat-file", "blob", difference.old_blob))
            size = pointer.size if pointer else size
        return status.st_size != size

    def _has_same_bytes(self, difference: Difference, status: os.stat_result) -> bool:
        """Git calls an untouched file changed if it was committed against its attributes."""
        if difference.old_mode != difference.new_mode or status.st_size > _MAX_FILE:
            return False
        data = read_file(f"{self._folder}/{difference.path}")
        return stat.S_ISREG(status.st_mode) and blob_id(data) == difference.old_blob

    def _untracked(self) -> list[str]:
        """Git stays out of a nested repository unless the index has a path in it, so lend one."""
        lent: set[str] = set()
        while True:
            paths = self.git.records("ls-files", "--others", "--exclude-standard")
            wanted = {f"{path}.forkbot-placeholder" for path in paths if path.endswith("/")} - lent
            if not wanted:
                break
            entries = [f"100644 {'1' * 40}\t{path}" for path in wanted]
            self.git("update-index", "-z", "--index-info", given=entries)
            lent |= wanted
        if lent:
            self.git("update-index", "-z", "--force-remove", "--stdin", given=lent)
        return paths

    def _files(self, paths: list[str]) -> dict[str, os.stat_result]:
        statuses = {path: self._status(path) for path in paths}
        return {path: status for path, status in statuses.items() if status and _is_file(status)}

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self._folder}/{path}")
        except OSError:
            return None

    def _is_direct(self, folder: str) -> bool:
        """Whether the way to it is free of symbolic links."""
        path = f"{self._folder}/{folder}".rstrip("/")
        return os.path.realpath(path) == path


def _edits(folder: str, commit: str, branch: str) -> list[tuple[str, str]]:
    """How a submodule differs from its commit. Of its repository, only the objects are read."""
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
    """The largest files, as far as it takes for the rest to fit."""
    over, total = [], 0
    for size, path in sorted((status.st_size, path) for path, status in files.items()):
        total += max(size, _DISK_BLOCK)
        if size > _MAX_FILE or total > _MAX_TOTAL:
            over.append(path)
    return over


def read_file(path: str) -> bytes:
    """The start of an ordinary file, and nothing of anything else."""
    with suppress(OSError), open_without_waiting(path) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return file.read(min(status.st_size, _MAX_TOTAL))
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
    """It is the same in a fork, since a checkpoint keeps times."""
    return f"{status.st_mode:o} {status.st_size} {status.st_mtime_ns}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
