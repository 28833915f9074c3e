"""What git ignores in a repository that the model has written to.

Git reads the model's index and ignore files as data, and never its settings or hooks.
"""

import os
import subprocess
from contextlib import suppress

from ..hookless import git
from . import scratch

_STAND_IN = f"{scratch.GIT_DIR}/index"
_SECONDS = 60
"""Git would wait for ever on a FIFO in place of one of those files."""


def ignored_in(repository: str, commit: str | None) -> set[str]:
    """The untracked paths that are ignored as a whole. If that is unclear, none.

    `commit` stands in for an index that is missing or wrecked.
    """
    with suppress(OSError, subprocess.TimeoutExpired):
        folder = _git_folder(repository)
        with suppress(OSError):
            if os.path.isfile(f"{folder}/index"):
                return _list(repository, f"{folder}/index", f"{folder}/info/exclude")
        if commit:
            _git(repository, _STAND_IN, "read-tree", commit)
            return _list(repository, _STAND_IN, os.devnull)
    return set()


def _git_folder(repository: str) -> str:
    """In a submodule, `.git` is a file that names it."""
    path = f"{repository}/.git"
    if not os.path.isfile(path):
        return path
    with open(path, "rb") as file:
        named = os.fsdecode(file.readline(4096).removeprefix(b"gitdir: ").strip())
    return os.path.join(repository, named)


def _list(repository: str, index: str, excludes: str) -> set[str]:
    setting = f"core.excludesFile={excludes if os.path.isfile(excludes) else os.devnull}"
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    listed = _git(repository, index, "-c", setting, "ls-files", *options)
    return {f"{repository}/{os.fsdecode(name).rstrip('/')}" for name in listed.split(b"\0")[:-1]}


def _git(repository: str, index: str, *arguments: str) -> bytes:
    return git(repository, *arguments, env=scratch.variables(repository, index), timeout=_SECONDS)
