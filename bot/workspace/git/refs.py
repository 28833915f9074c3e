"""What the names of refs stand for.

What a commit tracks, and which values its files hold.
"""

import os
import re
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from bot.secrets import SHORTEST
from bot.workspace.git.command import as_lines, git

DETACHED = "refs/upstream/HEAD"
"""Where a mirror keeps the HEAD of a source that is on no branch."""


def is_plain(name: str) -> bool:
    """Whether git reads it as a name, and not as an expression or an option."""
    return not re.search(r"[\0- ~^:?*\[\\]|\.\.|@\{|^-", name)


def is_branch_name(name: str) -> bool:
    return is_plain(name) and not re.search(r"(^|/)([./]|$)|\.lock(/|$)|\.$|\x7f", name)


def meanings(ref: str) -> list[str]:
    """What a person may mean by it, the likeliest first."""
    if not is_plain(ref):
        return []
    literal = [ref] if re.fullmatch(r"refs/.+|[0-9a-fA-F]{4,40}", ref) else []
    return [f"refs/heads/{ref}", f"refs/tags/{ref}", *literal]


def pull_ref(number: int) -> str:
    return f"refs/pull/{number}/head"


def pull_number(ref: str) -> int | None:
    found = re.fullmatch(r"refs/pull/([1-9][0-9]{0,9})/head", ref)
    return int(found[1]) if found else None


def listed(listing: str) -> dict[str, str]:
    """Return the id of each ref, from the output of `ls-remote` or `show-ref`."""
    rows = re.findall(r"^([0-9a-f]{40})[\t ](refs/[^^\n]+)$", listing, re.MULTILINE)
    return {name: target for target, name in rows}


def default_ref(listing: str) -> str | None:
    """What a clone should start on, by the output of `ls-remote --symref`."""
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


def branch_for(name: str, commit: str) -> str:
    """The local branch of a clone that starts on this ref."""
    if name.startswith("refs/heads/"):
        return name.removeprefix("refs/heads/")
    if name.startswith("refs/tags/"):
        return f"from-{name.removeprefix('refs/tags/')}"
    if number := pull_number(name):
        return f"pr-{number}"
    return f"from-{commit[:7]}"


_ROW = re.compile(r"(\d+) \w+ (\w+)\t([^\0]+)\0")


class Tracked(NamedTuple):
    """Stored fingerprints hash its `repr`: any change to that outdates every environment."""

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


async def tracked(repository: Path, commit: str) -> list[Tracked]:
    return parse_tree(await git(repository, "ls-tree", "-r", "-z", commit))


async def held_in(
    run_git: Callable[..., Awaitable[bytes]], commit: str, values: Iterable[str]
) -> set[str]:
    """Return the values that occur in a commit's files, or in the names of those.

    Git searches line by line, so a value of several lines counts if all its longer lines occur.
    """
    lines = {value: re.findall(f".{{{SHORTEST},}}", value) for value in values}
    if not (patterns := {line for each in lines.values() for line in each}):
        return set()
    search = ["grep", "--fixed-strings", "--text", "--only-matching", "-h", "-f", "-", commit]
    matches = await run_git(*search, stdin=as_lines(patterns), codes=(0, 1))
    names = await run_git("ls-tree", "-r", "-z", "--name-only", commit)
    found = os.fsdecode(matches + names)
    return {value for value, each in lines.items() if each and all(line in found for line in each)}


def parse_tree(listing: bytes) -> list[Tracked]:
    """The output of `ls-tree -r -z`."""
    return [Tracked(*row) for row in _ROW.findall(os.fsdecode(listing))]
