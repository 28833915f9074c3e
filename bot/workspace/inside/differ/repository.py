"""A session's git directory for snapshots, which the model never reaches, and git in it.

Writers work side by side: objects are named by content, and every other file appears at once.
A power cut can still tear any file that was not yet synced, so none is trusted for being there.
"""

import fcntl
import glob
import hashlib
import os
import subprocess
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..places import BORROWING

GIT_DIR = os.environ.get("FORKBOT_SNAPSHOTS", "/changes")
ABSENT = "000000"
SYMLINK = "120000"
SUBMODULE = "160000"

_CONFIG = """\
[core]
    repositoryFormatVersion = 0
    bare = true
    compression = 1
    safecrlf = false
    excludesFile = /tmp/exclude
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


class Difference(NamedTuple):
    old_mode: str
    new_mode: str
    old_blob: str
    new_blob: str
    path: str


class Git:
    """Git with the session's settings and no others. Keywords become environment variables."""

    def __init__(self, folder: str | None = None, **variables: str) -> None:
        self._folder = folder
        work_tree = {"GIT_WORK_TREE": folder} if folder else {}
        self._environment = os.environ | _ENVIRONMENT | work_tree | variables

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        pipe, command = subprocess.PIPE, ["git", *arguments]
        return subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=self._folder, env=self._environment
        )

    def attempt(self, *arguments: str, given: Iterable[str] = ()) -> tuple[int, str, str]:
        """The exit code, output and errors. Each item that it is given ends with a NUL."""
        with self.start(*arguments) as process:
            output, errors = process.communicate(_ended(given))
        return process.returncode, os.fsdecode(output), errors.decode(errors="replace")

    def __call__(self, *arguments: str, given: Iterable[str] = ()) -> str:
        return os.fsdecode(self.feed(_ended(given), *arguments)).removesuffix("\n")

    def feed(self, data: bytes, *arguments: str) -> bytes:
        """With bytes as they are, both ways."""
        with self.start(*arguments) as process:
            output, errors = process.communicate(data)
        if process.returncode:
            complaint = errors[-500:].decode(errors="replace").strip()
            raise OSError(complaint or f"git {arguments[0]} was killed")
        return output

    def records(self, command: str, *arguments: str) -> list[str]:
        return self(command, "-z", *arguments).split("\0")[:-1]

    def differences(self, command: str, *arguments: str) -> list[Difference]:
        records = self.records(command, "--raw", *arguments)
        found = []
        for record, path in zip(records[::2], records[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = record.removeprefix(":").split()
            found.append(Difference(old_mode, new_mode, old_blob, new_blob, path))
        return found


git = Git()


def _ended(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\0" for item in items))


def create() -> None:
    """Write the files that make the folder a repository, wherever they are missing or torn."""
    os.makedirs(f"{GIT_DIR}/refs", exist_ok=True)
    ensure_file("config", _CONFIG.encode())
    ensure_file("objects/info/alternates", BORROWING.encode())
    ensure_file("HEAD", b"ref: refs/heads/unused\n")


def remove_torn_objects() -> None:
    """Delete each object whose content does not match its name, so that git writes it again."""
    for path in glob.glob(f"{GIT_DIR}/objects/??/{'[0-9a-f]' * 38}"):
        with suppress(FileNotFoundError):  # another writer has just deleted it
            if not _is_intact(Path(path)):
                os.unlink(path)


def _is_intact(path: Path) -> bool:
    try:
        content = zlib.decompress(path.read_bytes())
    except zlib.error:
        return False
    return hashlib.sha1(content, usedforsecurity=False).hexdigest() == path.parent.name + path.name


@contextmanager
def in_use() -> Iterator[None]:
    """Whoever finds the store unused clears up after those that were killed in it."""
    lock = os.open(GIT_DIR, os.O_RDONLY)
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _sweep()
    fcntl.flock(lock, fcntl.LOCK_SH)
    create()
    mark = f"{GIT_DIR}/draft-{os.urandom(8).hex()}"
    os.close(os.open(mark, os.O_CREAT, 0o600))
    try:
        yield
    finally:
        os.unlink(mark)


def _sweep() -> None:
    if drafts := [name for name in os.listdir(GIT_DIR) if name.startswith("draft-")]:
        for folder, _, names in os.walk(f"{GIT_DIR}/objects"):
            for name in names:
                if name.startswith("tmp_"):
                    os.unlink(f"{folder}/{name}")
        for name in drafts:
            os.unlink(f"{GIT_DIR}/{name}")


def ensure_file(name: str, data: bytes) -> None:
    """Write a file unless it has this content, since a power cut could tear the new copy."""
    with suppress(FileNotFoundError):
        if Path(GIT_DIR, name).read_bytes() == data:
            return
    put_file(name, data)


def put_file(name: str, data: bytes, *, mtime_ns: int | None = None) -> None:
    path, draft = f"{GIT_DIR}/{name}", f"{GIT_DIR}/draft-{os.urandom(8).hex()}"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(draft, "xb") as file:
        file.write(data)
    if mtime_ns is not None:
        os.utime(draft, ns=(mtime_ns, mtime_ns))
    os.replace(draft, path)
