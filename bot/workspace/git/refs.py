"""Refs and trees: what a ref's name stands for, and which files a commit tracks."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from bot.git_urls import pull_number
from bot.workspace.git.command import git

DETACHED = "refs/upstream/HEAD"
"""Where a mirror keeps the HEAD of a source that is on no branch."""
_TREE_ROW = re.compile(r"(\d+) \w+ (\w+)\t([^\0]+)\0")


def is_plain_name(name: str) -> bool:
    """Return whether git reads the text as a name, and not as an expression or an option."""
    return not re.search(r"[\0- ~^:?*\[\\]|\.\.|@\{|^-", name)


def is_branch_name(name: str) -> bool:
    """Return whether git accepts the name for a branch."""
    return is_plain_name(name) and not re.search(r"(^|/)([./]|$)|\.lock(/|$)|\.$|\x7f", name)


def candidates(ref: str) -> list[str]:
    """Return the full names that a person may mean by a ref, the likeliest first."""
    if not is_plain_name(ref):
        return []
    literal = [ref] if re.fullmatch(r"refs/.+|[0-9a-fA-F]{4,40}", ref) else []
    return [f"refs/heads/{ref}", f"refs/tags/{ref}", *literal]


def parse_listing(listing: str) -> dict[str, str]:
    """Return the id of each ref, from the output of `ls-remote` or `show-ref`."""
    rows = re.findall(r"^([0-9a-f]{40})[\t ](refs/[^^\n]+)$", listing, re.MULTILINE)
    return {name: target for target, name in rows}


def default_ref(listing: str) -> str | None:
    """Return the ref that a clone should start on, from the output of `ls-remote --symref`."""
    rows = [line.partition("\t") for line in listing.split("\n")]
    targets = {name: value for value, _, name in reversed(rows)}  # a symref's line comes first
    branches = sorted(name for name in targets if name.startswith("refs/heads/"))
    branches.sort(key=lambda name: name not in ("refs/heads/main", "refs/heads/master"))
    head = targets.get("HEAD")
    if head and not head.startswith("ref: "):
        return next((name for name in branches if targets[name] == head), DETACHED)
    if head and head.removeprefix("ref: ") in branches:
        return head.removeprefix("ref: ")
    return branches[0] if branches else None


def local_branch_for(name: str, commit: str) -> str:
    """Return the name of the local branch of a clone that starts on this ref."""
    if name.startswith("refs/heads/"):
        return name.removeprefix("refs/heads/")
    if name.startswith("refs/tags/"):
        return f"from-{name.removeprefix('refs/tags/')}"
    if number := pull_number(name):
        return f"pr-{number}"
    return f"from-{commit[:7]}"


class Tracked(NamedTuple):
    """A file, a symbolic link or a submodule in a commit's tree.

    Stored fingerprints hash its `repr`, so renaming the class or a field outdates every prepared
    environment.
    """

    mode: str
    id: str
    path: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")

    @property
    def is_executable(self) -> bool:
        return self.mode == "100755"

    @property
    def is_submodule(self) -> bool:
        return self.mode == "160000"


async def list_tree(repository: Path, commit: str) -> list[Tracked]:
    """Return every entry of a commit's tree, at any depth."""
    return parse_tree(await git(repository, "ls-tree", "-r", "-z", commit))


def parse_tree(listing: bytes) -> list[Tracked]:
    """Parse the output of `ls-tree -r -z`."""
    return [Tracked(*row) for row in _TREE_ROW.findall(os.fsdecode(listing))]
