"""The operations on a session's snapshots: taking one, comparing two, and merging one in.

Wherever an argument names a snapshot, None stands for the start of the session.
"""

import json
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Concatenate, ParamSpec, TypeVar

from .. import lfs
from ..fs import printable
from ..git import ABSENT, SUBMODULE, SYMLINK
from ..protocol import MIRROR, WORKSPACE, BotConnection, JsonDict, OperationRefused
from ..worktree import undo_interrupted_edits
from . import snapshots
from .merge import WorktreeMerge
from .scan import scan
from .snapshots import GIT_DIR, TreeSnapshot, UnknownSnapshot, edit_tree, git
from .upstream import Baselines, CloneHistory, combined_tree, with_paths

_MAX_LISTED = 1000
_MAX_PATCH_BYTES = 8 << 20
_MAX_LINE = 300
_UNFINISHED = (
    "the fork has an unfinished rebase or merge. Ask the agent there to finish or abort it."
)

P = ParamSpec("P")
T = TypeVar("T")


class _Branch:
    """The branch that an operation is about, and where its session began."""

    def __init__(
        self, name: str, commit: str, git_branch: str, saved_start: TreeSnapshot | None
    ) -> None:
        self._name, self._git_branch = name, git_branch
        self.has_saved_start = saved_start is not None
        self.start = saved_start or TreeSnapshot(combined_tree([commit]), {})
        self.baselines = Baselines(commit, self.start, snapshots.load_reruns(commit))

    def load(self, name: str | None) -> TreeSnapshot:
        if name is None:
            return self.start
        return TreeSnapshot(name, {}) if name == self.start.tree else snapshots.load(name)

    def scan(self) -> TreeSnapshot:
        """Return the working files, without regard to the clone's history."""
        return scan(self.start, self._name)

    def scan_with_history(
        self, since: TreeSnapshot, commits: Sequence[str] = (), branches: Sequence[str] = ()
    ) -> TreeSnapshot:
        """Snapshot the working files. `commits` and `branches` are what the session has pushed."""
        history = CloneHistory(self.baselines, self._git_branch, commits, branches)
        return history.snapshot(since, self._name)


def _operation(
    *, retry: bool
) -> Callable[[Callable[Concatenate[_Branch, P], T]], Callable[..., T]]:
    """Make a function run in the repository, clear of whatever a power cut has torn there.

    The request's `branch` has the first three arguments of `_Branch`, and is replaced by one.

    Git fails on a torn object rather than misread it, and a snapshot reads all that it adds. So an
    operation that is safe to `retry` looks for torn objects only after it has failed.
    """

    def decorate(function: Callable[Concatenate[_Branch, P], T]) -> Callable[..., T]:
        def run(branch: JsonDict, *args: P.args, **kwargs: P.kwargs) -> T:
            with snapshots.using_repository():
                if retry:
                    with suppress(OSError, UnknownSnapshot):
                        start = snapshots.load_start()
                        return function(_Branch(**branch, saved_start=start), *args, **kwargs)
                snapshots.remove_torn_objects()
                start = snapshots.load_intact_start(branch["commit"])
                return function(_Branch(**branch, saved_start=start), *args, **kwargs)

        return run

    return decorate


@_operation(retry=True)
def snapshot(branch: _Branch, since: str | None, pushes: JsonDict) -> JsonDict:
    """Save a snapshot, and return its name and how much changed since `since` and in all."""
    baselines = branch.baselines
    try:
        previous = branch.load(since)
    except UnknownSnapshot:  # its loss must not cost every later snapshot
        previous = branch.start
    now = branch.scan_with_history(previous, **pushes)
    change = total = _size(_changed_files(baselines.of(now), now.tree))
    if previous != branch.start:
        try:
            change = _size(_changed_files(baselines.rebased(previous, now).tree, now.tree))
        except OSError:
            if snapshots.is_intact(previous, baselines.commit):
                raise
    return {
        "tree": snapshots.save(now),
        "change": change,
        "total": total,
        "left_out": _printable_paths(now.left_out_since(branch.start))[:_MAX_LISTED],
    }


@_operation(retry=False)
def mark_start(branch: _Branch) -> None:
    """Save the working files as the session's start, unless it has one."""
    if not branch.has_saved_start:
        snapshots.save_start(branch.scan())


@_operation(retry=False)
def mark_rerun(branch: _Branch) -> None:
    """Save the working files as what a later run of `setup` has left."""
    snapshots.save_rerun(branch.scan())


@_operation(retry=True)
def leftovers(branch: _Branch) -> list[str]:
    """Return the paths that `setup` changed and the thread has not."""
    baselines, start = branch.baselines, branch.start
    if not (branch.has_saved_start or baselines.reruns):
        return []
    now = branch.scan()
    written = {*git.records("diff-tree", "-r", "--name-only", baselines.commit, start.tree)}
    touched = git.records("diff-tree", "-r", "--name-only", start.tree, now.tree)
    untouched = written.union(start.left_out).difference(touched, now.left_out_since(start))
    return [*untouched | baselines.left_by_reruns(now)]


@_operation(retry=True)
def diff(
    branch: _Branch, connection: BotConnection, old: str | None, new: str | None, secrets: list[str]
) -> JsonDict:
    """Send the patch between two snapshots as data, and return a description of the changes."""
    before, after, baselines = branch.load(old), branch.load(new), branch.baselines
    upstream = [] if before.upstream == after.upstream else baselines.upstream_of(after)
    before = baselines.rebased(before, after)
    tree = _with_lfs_content(before.tree, after.tree)
    files, patch = _changed_files(before.tree, after.tree), _patch(before.tree, tree)
    has_secret = bool(patch and secrets) and _has_secret(before.tree, tree, secrets)
    connection.send_data(patch or b"")
    return {
        "size": _size(files),
        "files": files[:_MAX_LISTED],
        "patch": None if patch is None else "",  # the bot puts the data here
        "has_secret": has_secret,
        "left_out": _printable_paths(after.left_out_since(before))[:_MAX_LISTED],
        "upstream": upstream,
    }


@_operation(retry=True)
def list_changes(branch: _Branch, old: str | None, new: str | None, lines: str) -> list[JsonDict]:
    """Return each path that differs, with its added and removed lines that match `lines`."""
    after = branch.load(new)
    before = branch.baselines.rebased(branch.load(old), after)
    changes, pattern = git.changes("diff-tree", "-r", before.tree, after.tree), re.compile(lines)
    if len(changes) > _MAX_LISTED:
        raise OperationRefused(f"more than {_MAX_LISTED:,} files differ.")
    if left_out := _printable_paths(after.left_out_since(before)):
        raise OperationRefused(f"`{left_out[0]}` is a submodule, or too big to compare.")

    def matching(mode: str, blob: str) -> Counter[str]:
        text = "" if mode in (ABSENT, SUBMODULE) else read(blob).decode(errors="replace")
        starts = (line[:_MAX_LINE] for line in text.splitlines())
        return Counter(filter(pattern.search, starts))

    listed: list[JsonDict] = []
    with _blob_reader() as read:
        for change in changes:
            was = matching(change.old_mode, change.old_blob)
            now = matching(change.new_mode, change.new_blob)
            is_deleted = change.new_mode == ABSENT
            listed.append(
                {
                    "path": printable(change.path),
                    "is_deleted": is_deleted,
                    "blob": change.old_blob if is_deleted else change.new_blob,
                    "added": [*(now - was).elements()],
                    "removed": [*(was - now).elements()],
                }
            )
    return listed


@_operation(retry=False)
def overlay(branch: _Branch, theirs: str | None, ours: str | None, body: bytes) -> None:
    """Make the paths that `body` lists, or all, as they are in `theirs`. The files are `ours`."""
    present, listed = branch.load(ours), json.loads(body)
    if listed is None:
        source = branch.load(theirs).tree
    else:
        source = branch.baselines.rebased(branch.load(theirs), present).tree
    paths = set(git.records("diff-tree", "-r", "--name-only", present.tree, source))
    if listed is not None:
        wanted = set(listed)
        paths = {path for path in paths if printable(path) in wanted}
    target = present._replace(tree=with_paths(present.tree, source, paths))
    _wait_for_next_second(paths)
    merge = WorktreeMerge(present, present, target, "theirs")
    merge.run(branch.baselines.of(present))
    if conflicts := _printable_paths(merge.conflicts):
        raise OperationRefused(f"`{conflicts[0]}` cannot be replaced.")


def _wait_for_next_second(paths: Iterable[str]) -> None:
    """Wait until a new file would be newer than these in whole seconds, which Python compares.

    Otherwise it would take its compiled copy of a file for that of a new one of the same size.
    """
    files = (f"{WORKSPACE}/{path}" for path in paths)
    newest = max((os.lstat(file).st_mtime for file in files if os.path.lexists(file)), default=0)
    time.sleep(min(max(newest + 1 - time.time(), 0), 1))


@_operation(retry=False)
def merge_files(branch: _Branch, base: str | None, theirs: str | None, label: str) -> JsonDict:
    """Bring what changed from `base` to `theirs` into the working files."""
    our_side, their_side = _merge_sides(branch, theirs)
    return _merge(branch.load(base), our_side, their_side, branch.baselines, label)


@_operation(retry=False)
def replace_files(branch: _Branch, theirs: str | None, label: str) -> JsonDict:
    """Put the work in `theirs` in place of the working files' own."""
    our_side, their_side = _merge_sides(branch, theirs)
    # With our files as the base, their side has undone all our work, whatever its git branch.
    base = our_side._replace(git_branch=their_side.git_branch)
    return _merge(base, our_side, their_side, branch.baselines, label)


def _merge_sides(branch: _Branch, theirs: str | None) -> tuple[TreeSnapshot, TreeSnapshot]:
    """Return the working files and the snapshot that is to be merged into them."""
    their_side = branch.load(theirs)
    if their_side.unfinished:
        raise OperationRefused(_UNFINISHED)
    undo_interrupted_edits()
    return branch.scan_with_history(branch.start), their_side


def _merge(
    base: TreeSnapshot, ours: TreeSnapshot, theirs: TreeSnapshot, baselines: Baselines, label: str
) -> JsonDict:
    merge = WorktreeMerge(baselines.rebased(base, theirs), ours, theirs, label)
    tree = merge.run(baselines.of(theirs))
    return {
        "size": _size(_changed_files(ours.tree, tree)),
        "conflicts": _printable_paths(merge.conflicts),
        "copies": _printable_paths(merge.copies),
    }


def _changed_files(old: str, new: str) -> list[JsonDict]:
    """Return each file that differs between two trees, with its added and removed lines."""
    if old == new:
        return []
    files = []
    records = iter(git.records("diff-tree", "-r", "--find-renames", "--numstat", old, new))
    for record in records:
        added, removed, path = record.split("\t", 2)
        if not path:  # a rename, whose two paths follow
            _, path = next(records), next(records)
        binary = added == "-"
        lines = {"added": 0 if binary else int(added), "removed": 0 if binary else int(removed)}
        files.append({"path": printable(path), "binary": binary, **lines})
    return files


def _size(files: list[JsonDict]) -> JsonDict:
    lines = {kind: sum(file[kind] for file in files) for kind in ("added", "removed")}
    return {"files": len(files), **lines}


def _with_lfs_content(old: str, new: str) -> str:
    """Return `new` with the content in place of each changed pointer that no server can fill."""
    if not os.path.isdir(f"{GIT_DIR}/lfs"):
        return new
    entries = []
    for change in git.changes("diff-tree", "-r", "--text", "-G^oid sha256:", old, new):
        if change.new_mode.startswith("100"):
            pointer = lfs.LfsPointer.parse(git.raw("cat-file", "blob", change.new_blob))
            content = lfs.find(pointer, GIT_DIR) if pointer else None
            if content and not content.startswith(MIRROR):
                blob = git("hash-object", "-w", "--no-filters", content)
                entries.append(f"{change.new_mode} {blob}\t{change.path}")
    return edit_tree(new, entries)


def _patch(old: str, new: str) -> bytes | None:
    """Return the patch between two trees, or None if it is too large."""
    # `git apply` refuses a folder in the place of a link that was renamed, not of a deleted one.
    gone = git.changes("diff-tree", "-r", "--diff-filter=D", old, new)
    renames = "--no-renames" if any(file.old_mode == SYMLINK for file in gone) else "--find-renames"
    with git.start("diff-tree", renames, "--patch", "--binary", old, new) as process:
        assert process.stdout
        patch = process.stdout.read(_MAX_PATCH_BYTES + 1)
        if len(patch) > _MAX_PATCH_BYTES:
            process.kill()
            return None
    if process.returncode:
        raise OSError("git could not write the patch")
    return patch


def _has_secret(old: str, new: str, secrets: list[str]) -> bool:
    """Return whether a changed file holds a secret, before or after the change.

    The patch would not show a secret that has several lines or lies in a binary file.
    """
    changes = [
        change
        for trees in ((old, new), (new, old))
        for change in git.changes("diff-tree", "-r", *trees)
        if change.old_mode not in (ABSENT, SUBMODULE)
    ]
    with _blob_reader() as read:
        for change in changes:
            content = os.fsencode(change.path) + b"\0" + read(change.old_blob)
            if any(os.fsencode(secret) in content for secret in secrets):
                return True
    return False


@contextmanager
def _blob_reader() -> Iterator[Callable[[str], bytes]]:
    """Yield a function that returns the content of a blob. All its calls share one process."""
    with git.start("cat-file", "--batch") as process:

        def read(blob: str) -> bytes:
            assert process.stdin and process.stdout
            process.stdin.write(f"{blob}\n".encode())
            process.stdin.flush()
            match process.stdout.readline().split():
                case [_, _, size]:
                    return process.stdout.read(int(size) + 1)[:-1]
            raise OSError(f"git cannot read the blob {blob}")

        yield read


def _printable_paths(paths: Iterable[str]) -> list[str]:
    return sorted(map(printable, paths))
