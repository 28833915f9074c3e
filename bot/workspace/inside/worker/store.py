"""A session's checkpoint store: a bare git repository that is used only as a heap of blobs.

A checkpoint is a Merkle tree, and its id is that of the top listing. A listing is a JSON blob that
maps the names in one folder to entries:

    {"mode": …, "mtime": …, "listing": ID}      a folder
    {"mode": …, "mtime": …, "chunks": [ID, …]}  a file; a further hard link also has "same": PATH
    {"mode": …, "mtime": …, "target": PATH}     a symbolic link
    {"mode": …, "mtime": …}                     a FIFO

Only the functions that read import `subprocess`: that takes longer than storing an edit does.
"""

import errno
import fcntl
import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter

from ..fs import open_nofollow
from ..protocol import MIRROR_ALTERNATE, JsonDict

TYPE_CHECKING = False  # importing it from `typing` would slow every checkpoint
if TYPE_CHECKING:
    from typing import IO

CHUNK_BYTES = 8 << 20

Listing = dict[str, JsonDict]
PutBlob = Callable[[bytes], str]
"""Stores a blob, and returns its id."""

_STORE = "/store"
_GIT = ("git", f"--git-dir={_STORE}")
_PREPARED_OBJECTS = "/prepared/objects"
"""The blobs of the repository's prepared environments, past and present, if there was ever one."""
_PIPE_BYTES = 1 << 20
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


def blob_id(data: bytes) -> str:
    """Return the id that git gives to a blob with this content."""
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def read_chunks(name: str, parent: int | None) -> Iterator[bytes]:
    """Yield a file's chunks, up to its size when opened, so that a growing log cannot stall."""
    with open_nofollow(name, parent, os.O_NONBLOCK) as file:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            raise FileNotFoundError(errno.ENOENT, "replaced meanwhile")
        left = status.st_size
        while left and (chunk := os.read(file, min(left, CHUNK_BYTES))):
            left -= len(chunk)
            yield chunk


def lock() -> None:
    """Become the store's only writer until this process ends, and clear up after a killed one."""
    fcntl.flock(os.open(_STORE, os.O_RDONLY), fcntl.LOCK_EX)
    for folder in ("refs/checkpoints", "objects/pack", "objects/info"):
        os.makedirs(f"{_STORE}/{folder}", exist_ok=True)
    for name, text in _repository_files().items():
        _ensure_file(name, text)
    _delete_temporary_files()


def repair() -> None:
    """Write the files that make the store a repository again, if a power cut has emptied one."""
    if not all(_has_file(name, text) for name, text in _repository_files().items()):
        lock()


def pin(checkpoint: str) -> None:
    """Record that the store has all of a checkpoint."""
    _ensure_file(f"refs/checkpoints/{checkpoint}", f"{checkpoint}\n")


def is_pinned(checkpoint: str) -> bool:
    return os.path.exists(f"{_STORE}/refs/checkpoints/{checkpoint}")


@contextmanager
def writing() -> Iterator[PutBlob]:
    """Yield a function that stores a blob. The blobs are in the store once the block has ended."""
    errors = os.memfd_create("errors")
    pid, stream = _start_fast_import(errors)

    def put(data: bytes) -> str:
        stream.writelines([b"blob\ndata %d\n" % len(data), data, b"\n"])
        return blob_id(data)

    with suppress(BrokenPipeError), stream:  # git's own error says more
        yield put
        stream.write(b"done\n")
    _, failed = os.waitpid(pid, 0)
    if failed:
        _delete_temporary_files()  # on a full disk, half a pack would keep it full
        error = os.pread(errors, 1000, 0).decode(errors="replace").partition("\n")[0]
        raise OSError(error or "git was killed")


class BlobReader:
    """Reads the blobs that `git cat-file --batch` prints."""

    def __init__(self, stream: "IO[bytes]") -> None:
        self._stream = stream

    def read(self, count: int) -> Iterator[bytes]:
        """Yield the next blobs in pieces, since a file from the mirror is one blob of any size."""
        for _ in range(count):
            header = self._stream.readline().split()
            if len(header) != 3:
                raise OSError("the checkpoint store lacks a part of it")
            left = int(header[2])
            while left and (piece := self._stream.read(min(left, CHUNK_BYTES))):
                left -= len(piece)
                yield piece
            if self._stream.read(1) != b"\n":
                raise OSError("the checkpoint store is damaged")


@contextmanager
def reading(blobs: Iterable[str]) -> Iterator[BlobReader]:
    """Yield a reader that gives these blobs in order."""
    with _cat_file("--batch", blobs) as stream:
        yield BlobReader(stream)


def read_listings(checkpoint: str) -> dict[str, Listing]:
    """Return all the listings of a checkpoint, by their ids."""
    import subprocess

    listings: dict[str, Listing] = {}
    wanted = [checkpoint]
    command = [*_GIT, "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git:
        assert git.stdin and git.stdout
        reader = BlobReader(git.stdout)
        while wanted:
            if (blob := wanted.pop()) not in listings:
                os.write(git.stdin.fileno(), f"{blob}\n".encode())
                listings[blob] = json.loads(b"".join(reader.read(1)))
                wanted += [e["listing"] for e in listings[blob].values() if "listing" in e]
    return listings


def missing(blobs: Iterable[str]) -> set[str]:
    """Return the blobs that are not in the store, the mirror or a prepared environment."""
    with _cat_file("--batch-check", blobs) as lines:
        return {line[:40].decode() for line in lines if line.endswith(b" missing\n")}


def _start_fast_import(errors: int) -> tuple[int, BufferedWriter]:
    """Start `git fast-import`, and return its process id and its input."""
    reader, writer = os.pipe()
    command = [*_GIT, "fast-import", "--quiet", "--done", "--depth=0"]
    streams = [(os.POSIX_SPAWN_DUP2, reader, 0), (os.POSIX_SPAWN_DUP2, errors, 2)]
    pid = os.posix_spawnp("git", command, os.environ, file_actions=streams)
    os.close(reader)
    return pid, open(writer, "wb")


@contextmanager
def _cat_file(mode: str, blobs: Iterable[str]) -> Iterator["IO[bytes]"]:
    import subprocess

    # Git reads the ids from a file, so that neither side can wait for the other on a full pipe.
    with open(os.memfd_create("blobs"), "w+") as ids:
        ids.writelines(f"{blob}\n" for blob in blobs)
        ids.seek(0)
        command = [*_GIT, "cat-file", mode, "--buffer"]
        with subprocess.Popen(command, _PIPE_BYTES, stdin=ids, stdout=subprocess.PIPE) as git:
            assert git.stdout
            with suppress(PermissionError):  # the user's pipes may be at their limit
                fcntl.fcntl(git.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            yield git.stdout
    if git.returncode:
        raise OSError("git could not read the checkpoint store")


def _repository_files() -> dict[str, str]:
    prepared = f"{_PREPARED_OBJECTS}\n" if os.path.exists(_PREPARED_OBJECTS) else ""
    return {
        "config": _CONFIG,
        "objects/info/alternates": MIRROR_ALTERNATE + prepared,
        "HEAD": "ref: refs/heads/unused\n",
    }


def _has_file(name: str, text: str) -> bool:
    with suppress(FileNotFoundError), open(f"{_STORE}/{name}", "rb") as file:
        return file.read() == text.encode()
    return False


def _ensure_file(name: str, text: str) -> None:
    if not _has_file(name, text):
        with open(f"{_STORE}/draft", "w") as file:
            file.write(text)
        os.replace(file.name, f"{_STORE}/{name}")


def _delete_temporary_files() -> None:
    for folder in (_STORE, f"{_STORE}/objects/pack"):
        for name in os.listdir(folder):
            if name.startswith(("tmp_", "fast_import_crash_")) or name.endswith(".keep"):
                os.unlink(f"{folder}/{name}")
