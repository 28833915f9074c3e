"""Searches the contents and the names of a commit's files for secret values."""

import os
import re
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import anyio

from bot.secrets import MIN_SECRET_LENGTH
from bot.workspace.git.command import GitFailed, as_lines

_MAX_PATHS = 200  # on one command line
_MATCH = re.compile(r"[^:]+:([^\0]+)\0(.*)\n")

_RunGit = Callable[..., Awaitable[bytes]]


class _Search(NamedTuple):
    """What one search found."""

    commit: str
    values: frozenset[str]
    held: frozenset[str]
    paths: frozenset[str]
    """The files that hold a line of any value."""


class CommitSearcher:
    """Searches one repository's commits. After the first, it reads only the files that can matter.

    Those are the files that differ from the last commit that it searched, and those that matched.
    """

    def __init__(self, run_git: _RunGit) -> None:
        self._run_git = run_git
        self._last: _Search | None = None
        self._lock = anyio.Lock(fast_acquire=True)

    async def values_in(self, commit: str, values: Iterable[str]) -> set[str]:
        """Return the values that occur in the contents or the names of a commit's files."""
        wanted = frozenset(values)
        async with self._lock:
            last = self._last
            if not (last and (last.commit, last.values) == (commit, wanted)):
                paths = await self._paths_to_search(commit, wanted)
                last = self._last = await _search(self._run_git, commit, wanted, paths)
            return set(last.held)

    async def _paths_to_search(self, commit: str, values: frozenset[str]) -> frozenset[str] | None:
        """Return the only paths at which the commit can hold a value, or None to search all."""
        if values and self._last and self._last.values == values:
            with suppress(GitFailed):  # a damaged mirror may have lost the other commit
                options = ["-r", "-z", "--name-only", "--ignore-submodules=none"]
                changed = await self._run_git("diff-tree", *options, self._last.commit, commit)
                paths = self._last.paths.union(_split_names(changed))
                return paths if len(paths) <= _MAX_PATHS else None
        return None


async def values_in_commit(run_git: _RunGit, commit: str, values: Iterable[str]) -> set[str]:
    """Return the values that occur in the contents or the names of a commit's files."""
    return set((await _search(run_git, commit, frozenset(values), None)).held)


async def _search(
    run_git: _RunGit, commit: str, values: frozenset[str], paths: Collection[str] | None
) -> _Search:
    """Search some paths of a commit, or all of them.

    Git searches line by line, so a value of several lines counts if all its longer lines occur.
    """
    lines = {value: re.findall(f".{{{MIN_SECRET_LENGTH},}}", value) for value in values}
    patterns = {line for each in lines.values() for line in each}
    if not patterns or (paths is not None and not paths):
        return _Search(commit, values, frozenset(), frozenset())

    where = [commit, "--", *(f":(literal){path}" for path in paths or ())]
    grep = ["grep", "--fixed-strings", "--text", "--only-matching", "-z", "-f", "-", *where]
    output = await run_git(*grep, stdin=as_lines(patterns), codes=(0, 1))
    matches = set(_MATCH.findall(os.fsdecode(output)))
    names = await run_git("ls-tree", "-r", "-z", "--name-only", *where)
    in_names = [line for line in patterns if os.fsencode(line) in names]
    matches |= {(name, line) for line in in_names for name in _split_names(names) if line in name}

    found = "\n".join({text for _, text in matches})
    held = (value for value, each in lines.items() if each and all(line in found for line in each))
    return _Search(commit, values, frozenset(held), frozenset(path for path, _ in matches))


def _split_names(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]
