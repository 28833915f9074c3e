"""A session's snapshots of source files, in a git directory that the model never reaches.

Writers work side by side: objects are named by content, and every other file appears at once.
"""

import fcntl
import json
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

GIT_DIR = os.environ.get("FORKBOT_SNAPSHOTS", "/changes")
ABSENT = "000000"
SYMLINK = "120000"
SUBMODULE = "160000"

_START = f"{GIT_DIR}/refs/start"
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


class Unknown(Exception):
    """There is no snapshot of that name."""


class Snapshot(NamedTuple):
    tree: str
    left_out: dict[str, str]
    """The changed paths that the tree does not reflect, each with a fingerprint of its state."""

    def left_out_since(self, old: "Snapshot") -> list[str]:
        return sorted({path for path, _ in self.left_out.items() ^ old.left_out.items()})


class Difference(NamedTuple):
    old_mode: str
    new_mode: str
    old_blob: str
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
            output, errors = process.communicate(os.fsencode("".join(f"{x}\0" for x in given)))
        return process.returncode, os.fsdecode(output), errors.decode(errors="replace")

    def __call__(self, *arguments: str, given: Iterable[str] = ()) -> str:
        code, output, errors = self.attempt(*arguments, given=given)
        if code:
            raise OSError(errors[-500:].strip() or f"git {arguments[0]} was killed")
        return output.removesuffix("\n")

    def records(self, command: str, *arguments: str) -> list[str]:
        return self(command, "-z", *arguments).split("\0")[:-1]

    def differences(self, command: str, *arguments: str) -> list[Difference]:
        records = self.records(command, "--raw", *arguments)
        found = []
        for record, path in zip(records[::2], records[1::2], strict=True):
            old_mode, new_mode, old_blob, *_ = record.removeprefix(":").split()
            found.append(Difference(old_mode, new_mode, old_blob, path))
        return found


git = Git()


def create() -> None:
    if not os.path.exists(f"{GIT_DIR}/HEAD"):
        os.makedirs(f"{GIT_DIR}/refs", exist_ok=True)
        put_file("config", _CONFIG.encode())
        put_file("objects/info/alternates", b"/mirror/objects\n")
        put_file("HEAD", b"ref: refs/heads/unused\n")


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


def put_file(name: str, data: bytes, *, mtime_ns: int | None = None) -> None:
    path, draft = f"{GIT_DIR}/{name}", f"{GIT_DIR}/draft-{os.urandom(8).hex()}"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(draft, "xb") as file:
        file.write(data)
    if mtime_ns is not None:
        os.utime(draft, ns=(mtime_ns, mtime_ns))
    os.replace(draft, path)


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
