"""A session's snapshots of source files: how they are named, kept and found again."""

import json
import os
import re
from contextlib import suppress
from typing import NamedTuple

from .repository import GIT_DIR, git, put_file

_START = f"{GIT_DIR}/refs/start"


class Unknown(Exception):
    """There is no snapshot of that name."""


class Snapshot(NamedTuple):
    tree: str
    left_out: dict[str, str]
    """The changed paths that the tree does not reflect, each with a fingerprint of its state."""

    def left_out_since(self, old: "Snapshot") -> list[str]:
        return sorted({path for path, _ in self.left_out.items() ^ old.left_out.items()})


def pin(snapshot: Snapshot) -> str:
    """Its name is its tree, or a commit of that tree whose message says what was left out."""
    name = snapshot.tree
    if snapshot.left_out:
        with open("/tmp/message", "w") as message:
            json.dump(snapshot.left_out, message, sort_keys=True)
        name = git("commit-tree", "-F", message.name, snapshot.tree)
    put_file(f"refs/snapshots/{name}", f"{name}\n".encode())
    return name


def load(name: str) -> Snapshot:
    if not re.fullmatch(r"[0-9a-f]{40}", name) or git.attempt("cat-file", "-e", name)[0]:
        raise Unknown(name)
    tree = git("rev-parse", f"{name}^{{tree}}")
    if tree == name:
        return Snapshot(tree, {})
    _, _, message = git("cat-file", "commit", name).partition("\n\n")
    return Snapshot(tree, json.loads(message))


def start(commit: str) -> Snapshot:
    """The marked start, or else the commit that the session began on."""
    try:
        with open(_START) as file:
            return load(file.read().strip())
    except FileNotFoundError:
        return Snapshot(git("rev-parse", f"{commit}^{{tree}}"), {})


def is_start_marked() -> bool:
    return os.path.exists(_START)


def mark_start(snapshot: Snapshot) -> None:
    with suppress(FileExistsError):
        os.link(f"{GIT_DIR}/refs/snapshots/{pin(snapshot)}", _START)
