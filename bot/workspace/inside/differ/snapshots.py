"""A session's snapshots of source files: how they are named, kept and found again."""

import glob
import json
import os
import re
from contextlib import suppress
from typing import NamedTuple

from .repository import GIT_DIR, ensure_file, git

_START = "refs/start"
_RERUNS = "refs/reruns"


class Unknown(Exception):
    """There is no snapshot of that name."""


class Snapshot(NamedTuple):
    tree: str
    left_out: dict[str, str]
    """The changed paths that the tree does not reflect, each with a fingerprint of its state."""
    upstream: tuple[str, ...] = ()
    """The newest of upstream's commits that it builds on. Empty for the session's own commit."""
    git_branch: str | None = None
    """What was checked out. None for the branch that the session began on."""
    unfinished: bool = False
    """Whether it was taken in the middle of a rebase or a merge."""

    def left_out_since(self, old: "Snapshot") -> list[str]:
        return sorted({path for path, _ in self.left_out.items() ^ old.left_out.items()})


def pin(snapshot: Snapshot) -> str:
    """Store a snapshot and return its name.

    That is its tree if there is no more to say. Otherwise it is a commit of that tree, whose
    message has a line of JSON for what was left out, and may have another for the other fields.
    """
    name, details = snapshot.tree, snapshot._asdict()
    if snapshot != Snapshot(name, {}):
        del details["tree"]
        with open("/tmp/message", "w") as message:
            for part in (details.pop("left_out"), details):
                print(json.dumps(part, sort_keys=True), file=message)
        name = git("commit-tree", "-F", message.name, snapshot.tree)
        git("cat-file", "commit", name)  # this fails if a torn copy kept git from writing it
    ensure_file(f"refs/snapshots/{name}", f"{name}\n".encode())
    return name


def load(name: str) -> Snapshot:
    if not re.fullmatch(r"[0-9a-f]{40}", name):
        raise Unknown(name)
    try:
        tree = git("rev-parse", "--verify", f"{name}^{{tree}}")
    except OSError:
        raise Unknown(name) from None
    if tree == name:
        return Snapshot(tree, {})
    _, _, message = git("cat-file", "commit", name).partition("\n\n")
    left_out, _, rest = message.partition("\n")
    details = json.loads(rest or "{}")
    details["upstream"] = tuple(details.get("upstream", ()))
    return Snapshot(tree, json.loads(left_out), **details)


def is_whole(snapshot: Snapshot, commit: str) -> bool:
    """Return whether git can read all that the snapshot adds to a commit of the mirror."""
    try:
        git("rev-list", "--no-walk", commit, *snapshot.upstream)
        git("diff-tree", "-r", "--shortstat", commit, snapshot.tree)
    except OSError:
        return False
    return True


def marked_start() -> Snapshot | None:
    """Return the files as `setup` left them, if the session began with a `setup`."""
    try:
        with open(f"{GIT_DIR}/{_START}", errors="replace") as file:
            return load(file.read().strip())
    except FileNotFoundError:
        return None


def whole_marked_start(commit: str) -> Snapshot | None:
    """Return the marked start, unless a power cut has damaged it."""
    with suppress(Unknown):
        if (start := marked_start()) and is_whole(start, commit):
            return start
    return None


def mark_start(snapshot: Snapshot) -> None:
    ensure_file(_START, f"{pin(snapshot)}\n".encode())


def reruns(commit: str) -> list[Snapshot]:
    """Return the files as each later run of `setup` left them, in any branch of the session."""
    found = []
    for path in sorted(glob.glob(f"{GIT_DIR}/{_RERUNS}/*")):
        with suppress(Unknown):
            found.append(load(os.path.basename(path)))
    return [snapshot for snapshot in found if is_whole(snapshot, commit)]


def mark_rerun(snapshot: Snapshot) -> None:
    name = pin(snapshot)
    ensure_file(f"{_RERUNS}/{name}", f"{name}\n".encode())
