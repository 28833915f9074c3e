"""The checkpoint stores: bare git repositories that are used only as heaps of blobs.

A session's own store has the pins of its checkpoints, and what the small ones added. All else is in
the repository's shared store, so that equal content is stored once. A session's store reads that
and the mirror as alternates.

A checkpoint is a Merkle tree, and its id is that of the top listing. A listing is a JSON blob that
maps the names in one folder to entries:

    {"mode": …, "mtime": …, "listing": ID}      a folder
    {"mode": …, "mtime": …, "chunks": [ID, …]}  a file; a further hard link also has "same": PATH
    {"mode": …, "mtime": …, "target": PATH}     a symbolic link
    {"mode": …, "mtime": …}                     a FIFO
"""

import errno
import fcntl
import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from ..fs import open_nofollow
from ..protocol import ADDED_TO_SHARED, MIRROR_ALTERNATE, JsonDict

TYPE_CHECKING = False  # importing it from `typing` would slow every checkpoint
if TYPE_CHECKING:
    from typing import IO

CHUNK_BYTES = 8 << 20
HOLE = bytes(CHUNK_BYTES)
"""A chunk of zeros. A large sparse file has so many that they are not read, hashed or unpacked."""
HOLE_ID = "ea1a949c28e181bbb22d99ce24f090420c751457"
INCOMPLETE = "the checkpoint store lacks a part of it"

Listing = dict[str, JsonDict]
PutBlob = Callable[[bytes], str]
"""Stores a blob, and returns its id."""

_STORE = "/store"
_SHARED = "/prepared"
"""It is missing if `_STORE` is the shared store itself, or if the repository has none yet."""
_LEAST_SHARED_BYTES = 1 << 20
_LEAST_WAITING_BYTES = 16 << 20
"""A smaller checkpoint goes to its session's store rather than wait for another session's."""
_PYC_HEADER_BYTES = 16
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
    if data is HOLE:
        return HOLE_ID
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()


def chunk_sizes(name: str, size: int) -> Iterator[int]:
    """Yield the sizes of the chunks that a file is stored in."""
    # Only the header of Python's bytecode differs between two installs of one package.
    if name.endswith(".pyc") and size > _PYC_HEADER_BYTES:
        yield _PYC_HEADER_BYTES
        size -= _PYC_HEADER_BYTES
    for offset in range(0, size, CHUNK_BYTES):
        yield min(CHUNK_BYTES, size - offset)


def read_chunks(name: str, parent: int | None) -> Iterator[bytes]:
    """Yield a file's chunks, up to its size when opened, so that a growing log cannot stall."""
    with open_nofollow(name, parent, os.O_NONBLOCK) as file:
        status, offset = os.fstat(file), 0
        if not stat.S_ISREG(status.st_mode):
            raise FileNotFoundError(errno.ENOENT, "replaced meanwhile")
        for size in chunk_sizes(name, status.st_size):
            is_hole = size == CHUNK_BYTES and _next_data(file, offset) >= offset + size
            if not (chunk := HOLE if is_hole else os.pread(file, size, offset)):
                return
            offset += len(chunk)
            yield chunk


def _next_data(file: int, offset: int) -> int:
    """Return where the hole at an offset ends. That is the offset itself if it is in no hole."""
    try:
        return os.lseek(file, offset, os.SEEK_DATA)
    except OSError as error:
        return os.fstat(file).st_size if error.errno == errno.ENXIO else offset


def lock() -> None:
    """Become the store's only writer until this process ends, and keep shared blobs from going."""
    if os.path.exists(_SHARED):
        _lock_for_writing(_STORE)
        _flock(f"{_SHARED}/objects", fcntl.LOCK_SH)
        if not _is_repository(_SHARED):
            os.close(_lock_for_writing(_SHARED))
    else:
        os.makedirs(f"{_STORE}/objects", exist_ok=True)
        _flock(f"{_STORE}/objects", fcntl.LOCK_SH)
        _lock_for_writing(_STORE)


def repair() -> None:
    """Write the files that make the store a repository again, if a power cut has emptied one."""
    if not _is_repository(_STORE):
        lock()


def pin(checkpoint: str) -> None:
    """Record that the stores have all of a checkpoint."""
    with suppress(FileNotFoundError), open_nofollow(f"{_SHARED}/objects/pack", None) as packs:
        os.fsync(packs)  # git syncs a pack but not its name, and another session may have added it
    _ensure_file(_STORE, f"refs/checkpoints/{checkpoint}", f"{checkpoint}\n")


def is_pinned(checkpoint: str) -> bool:
    return any(os.path.exists(f"{at}/refs/checkpoints/{checkpoint}") for at in (_STORE, _SHARED))


@contextmanager
def writing(expected_bytes: int) -> Iterator[PutBlob]:
    """Yield a function that stores a blob. The blobs are in a store once the block has ended."""
    with adding(expected_bytes) as target:
        errors, (reader, writer), sent = os.memfd_create("errors"), os.pipe(), set()
        pid = _start_git(
            target, ["fast-import", "--quiet", "--done", "--depth=0"], {0: reader, 2: errors}
        )
        os.close(reader)

        def put(data: bytes) -> str:
            if (blob := blob_id(data)) not in sent:
                sent.add(blob)
                stream.writelines([b"blob\ndata %d\n" % len(data), data, b"\n"])
            return blob

        with suppress(BrokenPipeError), open(writer, "wb") as stream:  # git's own error says more
            yield put
            stream.write(b"done\n")
        _, failed = os.waitpid(pid, 0)
        if failed:
            delete_temporary_files(target)  # on a full disk, half a pack would keep it full
            error = os.pread(errors, 1000, 0).decode(errors="replace").partition("\n")[0]
            raise OSError(error or "git was killed")


@contextmanager
def adding(expected_bytes: int) -> Iterator[str]:
    """Yield the store to which the block should add a pack of about so many bytes."""
    target = _choose_store(expected_bytes)
    packs_before = set(os.listdir(f"{target}/objects/pack"))
    yield target
    if target == _SHARED:
        _record_added(packs_before)


def is_shared() -> bool:
    """Return whether the store that is being written is the repository's shared one."""
    return not os.path.exists(_SHARED)


def _choose_store(expected_bytes: int) -> str:
    """Return the store for so many new bytes. If that is the shared one, lock it."""
    if expected_bytes >= _LEAST_SHARED_BYTES and os.path.exists(_SHARED):
        with suppress(BlockingIOError):
            _lock_for_writing(_SHARED, wait=expected_bytes >= _LEAST_WAITING_BYTES)
            return _SHARED
    return _STORE


def _record_added(packs_before: set[str]) -> None:
    """Note what the session has just added to the shared store, for `forkbot sessions`."""
    with suppress(OSError), open(f"{_STORE}/{ADDED_TO_SHARED}", "a") as file:
        for name in set(os.listdir(f"{_SHARED}/objects/pack")) - packs_before:
            file.write(f"{os.path.getsize(f'{_SHARED}/objects/pack/{name}')}\n")


class BlobReader:
    """Reads the blobs that `git cat-file --batch` prints."""

    def __init__(self, stream: "IO[bytes]") -> None:
        self._stream = stream

    def read(self) -> Iterator[bytes]:
        """Yield the next blob in pieces, since a file from the mirror is one blob of any size."""
        header = self._stream.readline().split()
        if len(header) != 3:
            raise OSError(INCOMPLETE)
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


class ListingReader:
    """Reads listings on demand, and each of them once. Use it as a context manager."""

    def __init__(self) -> None:
        self._known: dict[str | None, Listing] = {None: {}}
        (requests, self._requests), (output, replies) = os.pipe(), os.pipe()
        self._git = _start_git(_STORE, ["cat-file", "--batch"], {0: requests, 1: replies})
        os.close(requests)
        os.close(replies)
        self._output = open(output, "rb")  # noqa: SIM115 - `__exit__` closes it

    def read(self, listing: str | None) -> Listing:
        """Return a listing by its id. None stands for an empty one."""
        if listing not in self._known:
            os.write(self._requests, f"{listing}\n".encode())
            self._known[listing] = json.loads(b"".join(BlobReader(self._output).read()))
        return self._known[listing]

    def __enter__(self) -> "ListingReader":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._requests)
        self._output.close()
        os.waitpid(self._git, 0)


def missing(blobs: Iterable[str]) -> set[str]:
    """Return the blobs that are in neither store, nor in the mirror."""
    with _cat_file("--batch-check", blobs) as lines:
        return {line[:40].decode() for line in lines if line.endswith(b" missing\n")}


def _start_git(store: str, arguments: list[str], streams: dict[int, int]) -> int:
    """Start git with these descriptors as its standard streams, and return its process id."""
    actions = [(os.POSIX_SPAWN_DUP2, ours, its) for its, ours in streams.items()]
    command = ["git", f"--git-dir={store}", *arguments]
    return os.posix_spawnp("git", command, os.environ, file_actions=actions)


@contextmanager
def _cat_file(mode: str, blobs: Iterable[str]) -> Iterator["IO[bytes]"]:
    # Git reads the ids from a file, so that neither side can wait for the other on a full pipe.
    with open(os.memfd_create("blobs"), "w+") as ids:
        ids.writelines(f"{blob}\n" for blob in blobs)
        ids.seek(0)
        reader, writer = os.pipe()
        with suppress(PermissionError):  # the user's pipes may be at their limit
            fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        pid = _start_git(_STORE, ["cat-file", mode, "--buffer"], {0: ids.fileno(), 1: writer})
    os.close(writer)
    with open(reader, "rb", _PIPE_BYTES) as output:
        yield output
    if os.waitpid(pid, 0)[1]:
        raise OSError("git could not read the checkpoint store")


def _lock_for_writing(store: str, *, wait: bool = True) -> int:
    """Become a store's only writer, make it a repository, and clear up after a killed writer.

    Return the descriptor that holds the lock.
    """
    descriptor = _flock(store, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    for folder in ("refs/checkpoints", "objects/pack", "objects/info"):
        os.makedirs(f"{store}/{folder}", exist_ok=True)
    for name, text in _repository_files(store).items():
        _ensure_file(store, name, text)
    delete_temporary_files(store)
    return descriptor


def _flock(folder: str, kind: int) -> int:
    fcntl.flock(descriptor := os.open(folder, os.O_RDONLY), kind)
    return descriptor


def _is_repository(store: str) -> bool:
    return all(_has_file(store, name, text) for name, text in _repository_files(store).items())


def _repository_files(store: str) -> dict[str, str]:
    shared = f"{_SHARED}/objects\n" if store == _STORE and os.path.exists(_SHARED) else ""
    return {
        "config": _CONFIG,
        "objects/info/alternates": MIRROR_ALTERNATE + shared,
        "HEAD": "ref: refs/heads/unused\n",
    }


def _has_file(store: str, name: str, text: str) -> bool:
    with suppress(FileNotFoundError), open(f"{store}/{name}", "rb") as file:
        return file.read() == text.encode()
    return False


def _ensure_file(store: str, name: str, text: str) -> None:
    if not _has_file(store, name, text):
        with open(f"{store}/draft", "w") as file:
            file.write(text)
        os.replace(file.name, f"{store}/{name}")


def delete_temporary_files(store: str = _STORE) -> None:
    for folder in (store, f"{store}/objects/pack"):
        for name in os.listdir(folder):
            if name.startswith(("tmp_", "fast_import_crash_")) or name.endswith(".keep"):
                os.unlink(f"{folder}/{name}")
