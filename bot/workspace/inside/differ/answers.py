"""What the differ says of snapshots: sizes, files, patches and the outcome of a merge."""

import os
from collections.abc import Iterable
from typing import Any

from .. import lfs
from ..places import MIRROR
from . import snapshots
from .baselines import Baselines
from .merging import Merge
from .repository import ABSENT, GIT_DIR, SUBMODULE, SYMLINK, Git, git
from .snapshots import Snapshot

_MAX_LISTED = 1000
_MAX_PATCH = 8 << 20

Answer = dict[str, Any]


def describe(now: Snapshot, since: Snapshot, baselines: Baselines) -> Answer:
    total = _size(_files(baselines.of(now), now.tree))
    try:
        is_first = since == baselines.start
        change = total if is_first else _size(_files(baselines.rebased(since, now).tree, now.tree))
    except OSError:
        if snapshots.is_whole(since, baselines.commit):
            raise
        change = total
    return {
        "tree": snapshots.pin(now),
        "change": change,
        "total": total,
        "left_out": _names(now.left_out_since(baselines.start))[:_MAX_LISTED],
    }


def diff(
    old: Snapshot, new: Snapshot, baselines: Baselines, secrets: list[str]
) -> tuple[Answer, bytes]:
    upstream = [] if old.upstream == new.upstream else baselines.upstream_of(new)
    old = baselines.rebased(old, new)
    tree = _with_lfs_content(old.tree, new.tree)
    files, patch = _files(old.tree, new.tree), _patch(old.tree, tree)
    answer = {
        "size": _size(files),
        "files": files[:_MAX_LISTED],
        "patch": None if patch is None else "",  # its bytes follow the JSON
        "has_secret": bool(patch and secrets) and _has_secret(old.tree, tree, secrets),
        "left_out": _names(new.left_out_since(old))[:_MAX_LISTED],
        "upstream": upstream,
    }
    return answer, patch or b""


def leftovers(now: Snapshot, baselines: Baselines) -> set[str]:
    commit, start = baselines.commit, baselines.start
    written = {*git.records("diff-tree", "-r", "--name-only", commit, start.tree), *start.left_out}
    touched = git.records("diff-tree", "-r", "--name-only", start.tree, now.tree)
    return written.difference(touched, now.left_out_since(start)) | baselines.left_by_reruns(now)


def merge(
    base: Snapshot, ours: Snapshot, theirs: Snapshot, baselines: Baselines, label: str
) -> Answer:
    merging = Merge(baselines.rebased(base, theirs), ours, theirs, label)
    tree = merging.run(baselines.of(theirs))
    return {
        "size": _size(_files(ours.tree, tree)),
        "conflicts": _names(merging.conflicts),
        "copies": _names(merging.copies),
    }


def _files(old: str, new: str) -> list[Answer]:
    files = []
    records = iter(git.records("diff-tree", "-r", "--find-renames", "--numstat", old, new))
    for record in records:
        added, removed, path = record.split("\t", 2)
        if not path:  # a rename, whose two paths follow
            _, path = next(records), next(records)
        binary = added == "-"
        lines = {"added": 0 if binary else int(added), "removed": 0 if binary else int(removed)}
        files.append({"path": _name(path), "binary": binary, **lines})
    return files


def _size(files: list[Answer]) -> Answer:
    lines = {kind: sum(file[kind] for file in files) for kind in ("added", "removed")}
    return {"files": len(files), **lines}


def _with_lfs_content(old: str, new: str) -> str:
    """Return `new` with the content in place of each changed pointer that no server can fill."""
    if not os.path.isdir(f"{GIT_DIR}/lfs"):
        return new
    entries = []
    for change in git.differences("diff-tree", "-r", "--text", "-G^oid sha256:", old, new):
        if change.new_mode.startswith("100"):
            pointer = lfs.Pointer.parse(git.feed(b"", "cat-file", "blob", change.new_blob))
            if (content := pointer and lfs.find(pointer, GIT_DIR)) and not content.startswith(
                MIRROR
            ):
                blob = git("hash-object", "-w", "--no-filters", content)
                entries.append(f"{change.new_mode} {blob}\t{change.path}")
    index = Git(GIT_INDEX_FILE="/tmp/lfs-index")
    index("read-tree", new)
    index("update-index", "-z", "--index-info", given=entries)
    return index("write-tree")


def _patch(old: str, new: str) -> bytes | None:
    # `git apply` refuses a folder in the place of a link that was renamed, not of a deleted one.
    gone = git.differences("diff-tree", "-r", "--diff-filter=D", old, new)
    renames = "--no-renames" if any(file.old_mode == SYMLINK for file in gone) else "--find-renames"
    with git.start("diff-tree", renames, "--patch", "--binary", old, new) as process:
        assert process.stdout
        patch = process.stdout.read(_MAX_PATCH + 1)
        if len(patch) > _MAX_PATCH:
            process.kill()
            return None
    if process.returncode:
        raise OSError("git could not write the patch")
    return patch


def _has_secret(old: str, new: str, secrets: list[str]) -> bool:
    """In the files themselves: a patch hides a value that has several lines or is in a binary."""
    changes = [
        change
        for trees in ((old, new), (new, old))
        for change in git.differences("diff-tree", "-r", *trees)
        if change.old_mode not in (ABSENT, SUBMODULE)
    ]
    with git.start("cat-file", "--batch") as process:
        assert process.stdin and process.stdout
        for change in changes:
            process.stdin.write(f"{change.old_blob}\n".encode())
            process.stdin.flush()
            size = int(process.stdout.readline().split()[2])
            content = os.fsencode(change.path) + b"\0" + process.stdout.read(size + 1)
            if any(os.fsencode(secret) in content for secret in secrets):
                return True
    return False


def _names(paths: Iterable[str]) -> list[str]:
    return sorted(map(_name, paths))


def _name(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
