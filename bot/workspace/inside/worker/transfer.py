"""The steps by which a checkpoint goes from one store to another.

The sender lists the blobs, the receiver names those that it lacks, and the sender packs them. The
receiver believes none of that: git works out each id afresh, and the checkpoint is pinned only
once it has been read from the receiver's own store. Ids travel as 20 raw bytes each.

Knowing a blob's id gives no right to its content. The sender packs only what it has listed, and the
receiver does not count on the shared store, which has other sessions' files, beyond a `base`.
"""

import os
import re
import resource
import subprocess
from collections.abc import Iterable
from contextlib import suppress

from ..protocol import HOME, MIRROR, WORKSPACE, BotConnection, JsonDict, OperationRefused
from . import store
from .store import HOLE_ID, ListingReader

_GIT = ("git", "--git-dir=/store")
_ID_BYTES = 20
_FRAME_BYTES = 256 << 10
_MAX_GIT_MEMORY = 2 << 30  # a small pack can unfold into far more than the machine has
_ID = re.compile("[0-9a-f]{40}").fullmatch
_KINDS = [set(), {"listing"}, {"target"}, {"chunks"}, {"chunks", "same"}]
"""The keys that an entry of a listing may have besides its mode and its time."""
_MAX_NAME_BYTES = 255
_OWN_OBJECTS = "/tmp/own-objects"

_listed: set[str] = set()
"""What this worker's last `list_blobs` has sent."""


def list_blobs(connection: BotConnection, checkpoint: str, base: str | None) -> None:
    """Send the ids of the blobs in those parts of a checkpoint that differ from `base`."""
    store.repair()
    _listed.clear()
    _listed.update(_new_blobs(checkpoint, base))
    _send_ids(connection, _listed)


def missing_blobs(connection: BotConnection, body: bytes = b"") -> None:
    """Send back the ids that the store lacks. It stays locked, so that the others stay there."""
    store.lock()
    _send_ids(connection, _missing(_ids_in(body)))


def export_blobs(connection: BotConnection, body: bytes) -> None:
    """Send a pack with these blobs, which `list_blobs` must have listed."""
    if not _listed.issuperset(blobs := _ids_in(body)):
        raise OperationRefused("a blob was asked for that is not part of the checkpoint")
    command, pipe = [*_GIT, "pack-objects", "-q", "--window=0", "--stdout"], subprocess.PIPE
    git = subprocess.Popen(command, stdin=pipe, stdout=pipe)
    assert git.stdin and git.stdout
    with suppress(BrokenPipeError), git.stdin:  # git prints nothing before it has read them all
        git.stdin.writelines(f"{blob}\n".encode() for blob in blobs)
    while piece := git.stdout.read(_FRAME_BYTES):
        connection.send_data(piece)
    if git.wait():
        raise OperationRefused(store.INCOMPLETE)


def import_blobs(connection: BotConnection, room: int) -> None:
    """Store the pack that the next frames hold. An empty frame ends it."""
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_GIT_MEMORY,) * 2)
    command = [*_GIT, "index-pack", "--stdin", "--threads=1", f"--max-input-size={max(room, 1)}"]
    git = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert git.stdin and git.stderr
    with suppress(BrokenPipeError), git.stdin:
        while piece := connection.receive()[1]:
            git.stdin.write(piece)
    said = git.stderr.read().decode(errors="replace").strip()
    if git.wait():
        store.delete_temporary_files()  # on a full disk, half a pack would keep it full
        is_too_big = "exceeds maximum allowed size" in said
        raise OSError("No space left on device" if is_too_big else said or "git was killed")


def accept_checkpoint(checkpoint: str, base: str | None) -> None:
    """Pin a checkpoint, if it is well formed and the stores have all of it."""
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_GIT_MEMORY,) * 2)
    base = base if base and store.is_pinned(base) else None
    if _missing(_new_blobs(checkpoint, base)):
        raise OperationRefused(store.INCOMPLETE)
    store.pin(checkpoint)


def _missing(blobs: Iterable[str]) -> set[str]:
    """Return the blobs that are neither in the store's own packs nor in the mirror."""
    with suppress(FileExistsError):
        os.mkdir(_OWN_OBJECTS)
        os.symlink("/store/objects/pack", f"{_OWN_OBJECTS}/pack")
    places = {
        "GIT_OBJECT_DIRECTORY": _OWN_OBJECTS,
        "GIT_ALTERNATE_OBJECT_DIRECTORIES": f"{MIRROR}/objects",
    }
    git = subprocess.run(
        [*_GIT, "cat-file", "--batch-check=", "--buffer"],
        input="".join(f"{blob}\n" for blob in blobs).encode(),
        stdout=subprocess.PIPE,
        env=os.environ | places,
    )
    if git.returncode:
        raise OSError("git could not read the checkpoint store")
    return {*git.stdout.decode().split()} - {"missing"}


def _new_blobs(checkpoint: str, base: str | None) -> set[str]:
    """Return the listings and the chunks in which a checkpoint differs, and check each listing."""
    listings_seen, chunks = set[str](), set[str]()
    unvisited: list[tuple[str, str | None]] = [(checkpoint, base)]
    try:
        with ListingReader() as listings:
            if not _ID(checkpoint):  # git would also take the start of an id
                raise ValueError
            top = listings.read(checkpoint)
            if top.keys() != {WORKSPACE, HOME} or not all("listing" in top[name] for name in top):
                raise ValueError
            while unvisited:
                listing, old = unvisited.pop()
                if listing == old or listing in listings_seen:
                    continue
                listings_seen.add(listing)
                before = listings.read(old)
                for name, entry in listings.read(listing).items():
                    if entry != (former := before.get(name, {})) or not entry:
                        _check_entry(entry)
                        chunks.update({*entry.get("chunks", ())} - {*former.get("chunks", ())})
                        if "listing" in entry:
                            unvisited.append((entry["listing"], former.get("listing")))
                    if listing != checkpoint and not _is_name(name):
                        raise ValueError
    except (ValueError, TypeError, AttributeError):
        raise OperationRefused("the checkpoint is malformed") from None
    except OSError as error:
        raise OperationRefused(str(error)) from None
    return listings_seen | (chunks - {HOLE_ID})


def _check_entry(entry: JsonDict) -> None:
    """Raise an error for an entry that a restore could not write."""
    chunks, mode, mtime = entry.get("chunks", []), entry.get("mode"), entry.get("mtime")
    paths = [os.fsencode(entry[key]) for key in ("target", "same") if key in entry]
    if not (
        entry.keys() - {"mode", "mtime"} in _KINDS
        and (type(chunks), type(mode), type(mtime)) == (list, int, int)
        and all(map(_ID, [*chunks, entry.get("listing", HOLE_ID)]))
        and 0 <= entry["mode"] <= 0o7777
        and -(1 << 63) <= entry["mtime"] // 10**9 < 1 << 63
        and all(path and b"\0" not in path for path in paths)
    ):
        raise ValueError


def _is_name(name: str) -> bool:
    """Return whether a restore would stay in its folder with an entry of this name."""
    is_plain = name not in ("", os.curdir, os.pardir) and "/" not in name and "\0" not in name
    return is_plain and len(os.fsencode(name)) <= _MAX_NAME_BYTES


def _ids_in(body: bytes) -> list[str]:
    if len(body) % _ID_BYTES:
        raise OperationRefused("the list of its blobs is malformed")
    return body.hex(" ", _ID_BYTES).split()


def _send_ids(connection: BotConnection, ids: Iterable[str]) -> None:
    raw = bytes.fromhex("".join(ids))
    for start in range(0, len(raw), _FRAME_BYTES):
        connection.send_data(raw[start : start + _FRAME_BYTES])
