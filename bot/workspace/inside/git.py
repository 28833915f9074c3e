"""Runs git inside a sandbox, never with the hooks that `setup` or the model has installed."""

import hashlib
import os
import subprocess
import zlib
from collections.abc import Iterable, Mapping

from .protocol import MIRROR_ALTERNATE

# The modes that git reports for a path.
ABSENT = "000000"
SYMLINK = "120000"
SUBMODULE = "160000"

NO_ENTRY = f"0 {'0' * 40}"
"""Removes a path from the index, when it is given in place of a mode and an id."""

_COMMAND = ["git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]
_NEUTRAL_GIT_DIR = "/tmp/neutral.git"
_MAX_ERROR_BYTES = 2000


class PathChange:
    """One record of git's raw diff format."""

    def __init__(self, record: str, path: str) -> None:
        fields = record.removeprefix(":").split()
        self.old_mode, self.new_mode, self.old_blob, self.new_blob, _ = fields
        self.path = path


class Git:
    """Git in one folder, with some environment variables. A command that fails raises OSError."""

    def __init__(
        self, folder: str | None, env: Mapping[str, str] = {}, *, timeout: float | None = None
    ) -> None:
        self._folder = folder
        self._env = {**os.environ, **env}
        self._timeout = timeout

    def __call__(self, *arguments: str, items: Iterable[str] = ()) -> str:
        """Run a command and return its output. `items` are its input, each ended by a NUL."""
        return os.fsdecode(self.raw(*arguments, stdin=_nul_ended(items))).removesuffix("\n")

    def raw(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run a command, with its input and its output as bytes."""
        result = self._run(arguments, stdin)
        if result.returncode:
            raise OSError(_error_text(result.stderr) or f"git {arguments[0]} was killed")
        return result.stdout

    def attempt(self, *arguments: str, items: Iterable[str] = ()) -> tuple[int, str, str]:
        """Run a command that may fail, and return its exit code, its output and its errors."""
        result = self._run(arguments, _nul_ended(items))
        return result.returncode, os.fsdecode(result.stdout), result.stderr.decode(errors="replace")

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        """Start a command, with pipes for all three of its streams."""
        command, pipe = [*_COMMAND, *arguments], subprocess.PIPE
        return subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=self._folder, env=self._env
        )

    def records(self, command: str, *arguments: str) -> list[str]:
        """Run a command with `-z`, and return the records that it prints."""
        return self(command, "-z", *arguments).split("\0")[:-1]

    def changes(self, command: str, *arguments: str) -> list[PathChange]:
        """Run one of git's diff commands, and return what it says of each path."""
        records = self.records(command, "--raw", *arguments)
        return [PathChange(*pair) for pair in zip(records[::2], records[1::2], strict=True)]

    def update_index(self, entries: Iterable[str]) -> None:
        """Put entries into the index. Each is a mode, an id, a tab and a path."""
        self("update-index", "-z", "--index-info", items=entries)

    def _run(self, arguments: Iterable[str], stdin: bytes) -> "subprocess.CompletedProcess[bytes]":
        return subprocess.run(
            [*_COMMAND, *arguments],
            cwd=self._folder,
            env=self._env,
            input=stdin,
            capture_output=True,
            timeout=self._timeout,
        )


def neutral_git(work_tree: str, index: str, *, timeout: float | None = None) -> Git:
    """Return git on a repository's files and index, without that repository's settings or filters.

    Its git directory is an empty one that reads the mirror's objects.
    """
    if not os.path.exists(_NEUTRAL_GIT_DIR):
        Git("/tmp")("init", "--quiet", "--bare", "--template=", _NEUTRAL_GIT_DIR)
        use_mirror_objects(_NEUTRAL_GIT_DIR)
    env = {"GIT_DIR": _NEUTRAL_GIT_DIR, "GIT_WORK_TREE": work_tree, "GIT_INDEX_FILE": index}
    return Git(work_tree, env, timeout=timeout)


def use_mirror_objects(git_dir: str) -> None:
    """Let a new repository read the mirror's objects."""
    with open(f"{git_dir}/objects/info/alternates", "w") as file:
        file.write(MIRROR_ALTERNATE)


def as_lines(items: Iterable[str]) -> bytes:
    """Return the input for a command that reads one item from each line."""
    return os.fsencode("".join(f"{item}\n" for item in items))


def is_loose_object_intact(path: str) -> bool:
    """Return whether a loose object's content matches its name. Mirror repair uses this too."""
    try:
        with open(path, "rb") as file:
            content = zlib.decompress(file.read())
    except zlib.error:
        return False
    name = "".join(path.split("/")[-2:])
    return hashlib.sha1(content, usedforsecurity=False).hexdigest() == name


def _nul_ended(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\0" for item in items))


def _error_text(stderr: bytes) -> str:
    return stderr[-_MAX_ERROR_BYTES:].decode(errors="replace").strip()
