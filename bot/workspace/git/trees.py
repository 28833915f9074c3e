"""What a commit tracks, and which values its files hold."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from bot.secrets import SHORTEST
from bot.workspace.git.command import as_lines, git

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
