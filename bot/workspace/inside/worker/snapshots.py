"""The repository that holds a session's snapshots of its source files. The model never reaches it.

Several workers can write to it at once: objects are named by their content, and every other file
appears in one step. A power cut can still tear any file that was not yet synced, so no file is
trusted just for being there.
"""

import fcntl
import glob
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ..git import Git, is_loose_object_intact
from ..protocol import MIRROR_ALTERNATE, WORKSPACE, OperationRefused

GIT_DIR = os.environ.get("FORKBOT_SNAPSHOTS", "/changes")
"""The session's repository. A worker that prepares a push is given a temporary one instead."""
EXCLUDE_FILE = "/tmp/exclude"

_START = "refs/start"
_RERUNS = "refs/reruns"
_CONFIG = f"""\
[core]
    repositoryFormatVersion = 0
    bare = true
    compression = 1
    safecrlf = false
    excludesFile = {EXCLUDE_FILE}
[gc]
    auto = 0
# A new file stays where its author put it, even if the other side moved the folder.
[merge]
    directoryRenames = false
"""
_ENVIRONMENT = {
    "GIT_DIR": GIT_DIR,
    "GIT_AUTHOR_DATE": "@0 +0000",
    "GIT_COMMITTER_DATE": "@0 +0000",
    "LC_ALL": "C",
}


def private_git(work_tree: str | None = None, **variables: str) -> Git:
    """Return git in this repository, with none of the clone's settings and with these variables."""
    location = {"GIT_WORK_TREE": work_tree} if work_tree else {}
    return Git(work_tree, _ENVIRONMENT | location | variables)


git = private_git()
merging_git = private_git(WORKSPACE, GIT_INDEX_FILE="/tmp/no-index")
"""Git for `merge-tree`, which follows the merge attributes that it finds in the workspace."""


class TreeSnapshot(NamedTuple):
    """The workspace's source files at one moment, and where they stand in upstream's history."""

    tree: str
    left_out: dict[str, str]
    """The changed paths that the tree does not reflect, each with a fingerprint of its state."""
    upstream: tuple[str, ...] = ()
    """The newest upstream commits that the files build on. Empty for the session's own commit."""
    git_branch: str | None = None
    """The git branch that was checked out. None for the branch that the session began on."""
    unfinished: bool = False
    """Whether the snapshot was taken in the middle of a rebase or a merge."""

    def left_out_since(self, old: "TreeSnapshot") -> list[str]:
        """Return the paths that differ from `old` without showing in the trees."""
        return sorted({path for path, _ in self.left_out.items() ^ old.left_out.items()})


class UnknownSnapshot(OperationRefused):
    def __init__(self) -> None:
        super().__init__(
            "a snapshot of the files is gone from the data folder. "
            "Send the thread a message, so that it takes a new one."
        )


def save(snapshot: TreeSnapshot) -> str:
    """Store a snapshot and return its name.

    The name is the tree's id if the other fields are empty. Otherwise it is a commit of that tree,
    whose message has a line of JSON for `left_out`, and may have another for the other fields.
    """
    name, details = snapshot.tree, snapshot._asdict()
    if snapshot != TreeSnapshot(name, {}):
        del details["tree"]
        with open("/tmp/message", "w") as message:
            for part in (details.pop("left_out"), details):
                print(json.dumps(part, sort_keys=True), file=message)
        name = git("commit-tree", "-F", message.name, snapshot.tree)
        git("cat-file", "commit", name)  # this fails if a torn copy kept git from writing it
    _ensure_file(f"refs/snapshots/{name}", f"{name}\n".encode())
    return name


def load(name: str) -> TreeSnapshot:
    """Return the snapshot with a name that `save` gave, or raise `UnknownSnapshot`."""
    if not re.fullmatch(r"[0-9a-f]{40}", name):
        raise UnknownSnapshot
    try:
        tree = git("rev-parse", "--verify", f"{name}^{{tree}}")
    except OSError:
        raise UnknownSnapshot from None
    if tree == name:
        return TreeSnapshot(tree, {})
    _, _, message = git("cat-file", "commit", name).partition("\n\n")
    left_out, _, rest = message.partition("\n")
    details = json.loads(rest or "{}")
    details["upstream"] = tuple(details.get("upstream", ()))
    return TreeSnapshot(tree, json.loads(left_out), **details)


def is_intact(snapshot: TreeSnapshot, commit: str) -> bool:
    """Return whether git can read all that the snapshot adds to a commit of the mirror."""
    try:
        git("rev-list", "--no-walk", commit, *snapshot.upstream)
        git("diff-tree", "-r", "--shortstat", commit, snapshot.tree)
    except OSError:
        return False
    return True


def save_start(snapshot: TreeSnapshot) -> None:
    """Store the files as the session's first `setup` left them."""
    _ensure_file(_START, f"{save(snapshot)}\n".encode())


def load_start() -> TreeSnapshot | None:
    """Return the files as `setup` left them, if the session began with a `setup`."""
    try:
        with open(f"{GIT_DIR}/{_START}", errors="replace") as file:
            return load(file.read().strip())
    except FileNotFoundError:
        return None


def load_intact_start(commit: str) -> TreeSnapshot | None:
    """Return what `load_start` does, or None if a power cut has damaged that snapshot."""
    with suppress(UnknownSnapshot):
        if (start := load_start()) and is_intact(start, commit):
            return start
    return None


def save_rerun(snapshot: TreeSnapshot) -> None:
    """Store the files as a later run of `setup` left them."""
    name = save(snapshot)
    _ensure_file(f"{_RERUNS}/{name}", f"{name}\n".encode())


def load_reruns(commit: str) -> list[TreeSnapshot]:
    """Return the files as each later run of `setup` left them, in any branch of the session."""
    found = []
    for path in sorted(glob.glob(f"{GIT_DIR}/{_RERUNS}/*")):
        with suppress(UnknownSnapshot):
            found.append(load(os.path.basename(path)))
    return [snapshot for snapshot in found if is_intact(snapshot, commit)]


def tree_of(commit: str) -> str:
    return git("rev-parse", f"{commit}^{{tree}}")


def edit_tree(tree: str, entries: Iterable[str]) -> str:
    """Return a tree with some entries replaced. They are as for `Git.update_index`."""
    if not (entries := [*entries]):
        return tree
    index = private_git(GIT_INDEX_FILE="/tmp/edit-index")
    index("read-tree", tree)
    index.update_index(entries)
    return index("write-tree")


def merge_tree(merger: Git, *arguments: str) -> tuple[str, list[str]]:
    """Run a `git merge-tree -z` command, and return the tree and the records of its conflicts."""
    code, output, errors = merger.attempt(*arguments)
    if code not in (0, 1) or not output:
        raise OSError(errors[-500:].strip())
    tree, *conflicts = output.rstrip("\0").split("\0")
    return tree, conflicts


@contextmanager
def using_repository() -> Iterator[None]:
    """Share the repository for the block. If nobody else uses it, clear up after killed workers."""
    lock = os.open(GIT_DIR, os.O_RDONLY)
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _delete_temporary_files()
    fcntl.flock(lock, fcntl.LOCK_SH)
    create_repository()
    marker = _draft_path()  # it stays if this worker is killed
    os.close(os.open(marker, os.O_CREAT, 0o600))
    try:
        yield
    finally:
        os.unlink(marker)


def create_repository() -> None:
    """Write the files that make the folder a repository, wherever they are missing or torn."""
    os.makedirs(f"{GIT_DIR}/refs", exist_ok=True)
    _ensure_file("config", _CONFIG.encode())
    _ensure_file("objects/info/alternates", MIRROR_ALTERNATE.encode())
    _ensure_file("HEAD", b"ref: refs/heads/unused\n")


def remove_torn_objects() -> None:
    """Delete each object whose content does not match its name, so that git writes it again."""
    for path in glob.glob(f"{GIT_DIR}/objects/??/{'[0-9a-f]' * 38}"):
        with suppress(FileNotFoundError):  # another worker has just deleted it
            if not is_loose_object_intact(path):
                os.unlink(path)


def write_file(name: str, data: bytes, *, mtime_ns: int | None = None) -> None:
    """Replace a file of the repository in one step."""
    path, draft = f"{GIT_DIR}/{name}", _draft_path()
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(draft, "xb") as file:
        file.write(data)
    if mtime_ns is not None:
        os.utime(draft, ns=(mtime_ns, mtime_ns))
    os.replace(draft, path)


def _ensure_file(name: str, data: bytes) -> None:
    """Write a file unless it has this content, since a power cut could tear the new copy."""
    with suppress(FileNotFoundError), open(f"{GIT_DIR}/{name}", "rb") as file:
        if file.read() == data:
            return
    write_file(name, data)


def _draft_path() -> str:
    return f"{GIT_DIR}/draft-{os.urandom(8).hex()}"


def _delete_temporary_files() -> None:
    if drafts := [name for name in os.listdir(GIT_DIR) if name.startswith("draft-")]:
        for folder, _, names in os.walk(f"{GIT_DIR}/objects"):
            for name in names:
                if name.startswith("tmp_"):
                    os.unlink(f"{folder}/{name}")
        for name in drafts:
            os.unlink(f"{GIT_DIR}/{name}")
