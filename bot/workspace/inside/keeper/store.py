"""A session's checkpoint store: a bare git repository that is used only as a heap of blobs."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter

from ..hashing import blob_id
from ..places import BORROWING

STORE = "/store"
GIT = ("git", f"--git-dir={STORE}")

_PREPARED = "/prepared/objects"
"""Of the repository's prepared environments, past and present. It is there once one was made."""
_CONFIG = """\
[core]
    repositoryFormatVersion = 1
    bare = true
    compression = 1
# Git cannot follow the ids in a listing, so it must never prune.
[extensions]
    preciousObjects = true
[gc]
    auto = 0
# fast-import skips a blob that is in a pack already, but not one that is loose.
[fastimport]
    unpackLimit = 0
"""


def claim() -> None:
    """Be the store's only writer until this process ends, and clear up after a killed one."""
    fcntl.flock(os.open(STORE, os.O_RDONLY), fcntl.LOCK_EX)
    for folder in ("refs/checkpoints", "objects/pack", "objects/info"):
        os.makedirs(f"{STORE}/{folder}", exist_ok=True)
    for name, text in _own_files().items():
        _put_file(name, text)
    _sweep()


def repair() -> None:
    """Before reading: write the store's own files again if a power cut has emptied one."""
    if not all(_holds(name, text) for name, text in _own_files().items()):
        claim()


def pin(checkpoint: str) -> None:
    _put_file(f"refs/checkpoints/{checkpoint}", f"{checkpoint}\n")


def is_pinned(checkpoint: str) -> bool:
    return os.path.exists(f"{STORE}/refs/checkpoints/{checkpoint}")


@contextmanager
def writing() -> Iterator[Callable[[bytes], str]]:
    """A function that stores a blob and returns its id. The blobs are safe once the block ends."""
    complaints = os.memfd_create("complaints")
    git, stream = _start_import(complaints)

    def put(data: bytes) -> str:
        stream.writelines([b"blob\ndata %d\n" % len(data), data, b"\n"])
        return blob_id(data)

    with suppress(BrokenPipeError), stream:  # git's complaint says more
        yield put
        stream.write(b"done\n")
    _, failed = os.waitpid(git, 0)
    if failed:
        _sweep()  # on a full disk, half a pack would keep it full
        complaint = os.pread(complaints, 1000, 0).decode(errors="replace").partition("\n")[0]
        raise OSError(complaint or "git was killed")


def _start_import(complaints: int) -> tuple[int, BufferedWriter]:
    """Without `subprocess`, which takes longer to import than git takes to store an edit."""
    given, giving = os.pipe()
    command = [*GIT, "fast-import", "--quiet", "--done", "--depth=0"]
    streams = [(os.POSIX_SPAWN_DUP2, given, 0), (os.POSIX_SPAWN_DUP2, complaints, 2)]
    git = os.posix_spawnp("git", command, os.environ, file_actions=streams)
    os.close(given)
    return git, open(giving, "wb")


def _own_files() -> dict[str, str]:
    borrowed = BORROWING + (f"{_PREPARED}\n" if os.path.exists(_PREPARED) else "")
    return {
        "config": _CONFIG,
        "objects/info/alternates": borrowed,
        "HEAD": "ref: refs/heads/unused\n",
    }


def _holds(name: str, text: str) -> bool:
    with suppress(FileNotFoundError), open(f"{STORE}/{name}", "rb") as file:
        return file.read() == text.encode()
    return False


def _put_file(name: str, text: str) -> None:
    if not _holds(name, text):
        with open(f"{STORE}/draft", "w") as file:
            file.write(text)
        os.replace(file.name, f"{STORE}/{name}")


def _sweep() -> None:
    for folder in (STORE, f"{STORE}/objects/pack"):
        for name in os.listdir(folder):
            if name.startswith(("tmp_", "fast_import_crash_")) or name.endswith(".keep"):
                os.unlink(f"{folder}/{name}")
