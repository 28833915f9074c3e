"""The steps by which a checkpoint goes from one store to another.

The sender lists the blobs, the receiver names those that it lacks, and the sender packs them. The
receiver believes none of that: git works out each id afresh, and the checkpoint is pinned only
once it has been read from the receiver's own store. Ids travel as 20 raw bytes each.

Knowing a blob's id gives no right to its content. The sender packs only what it has listed, and the
receiver does not count on the shared store, which has other sessions' files, beyond a `base`. So it
is sent some blobs that it has already, and keeps no second copy of those.
"""

import os
import re
import resource
import subprocess
from collections.abc import Iterable
from contextlib import suppress

from ..git import as_lines
from ..protocol import HOME, MIRROR, WORKSPACE, BotConnection, JsonDict, OperationRefused
from . import store
from .pack_index import blob_sizes
from .store import HOLE_ID, ListingReader

_GIT = ("git", "--git-dir=/store")
_PACK_OBJECTS = (*_GIT, "-c", "pack.writeReverseIndex=false", "pack-objects", "-q", "--window=0")
_ID_BYTES = 20
_FRAME_BYTES = 256 << 10
_MAX_GIT_MEMORY = 2 << 30  # a small pack can unfold into far more than the machine has
_ID = re.compile("[0-9a-f]{40}").fullmatch
_KINDS = [set(), {"listing"}, {"target"}, {"chunks"}, {"chunks", "same"}]
"""The keys that an entry of a listing may have besides its mode and its time."""
_MAX_NAME_BYTES = 255
_INCOMING = "/store/tmp_incoming"
"""The pack that is being received, without its suffix. After a kill, the next writer deletes it."""

_listed: set[str] = set()
"""What this worker's last `list_blobs` has sent."""
_received: set[str] = set()
"""What the sender has shown this worker that it has."""


def list_blobs(connection: BotConnection, checkpoint: str, base: str | None) -> None:
    """Send the ids of the blobs in those parts of a checkpoint that differ from `base`."""
    store.repair()
    _listed.clear()
    _listed.update(_new_blobs(checkpoint, base))
    _send_ids(connection, _listed)


def missing_blobs(connection: BotConnection, body: bytes = b"") -> None:
    """Send back the ids of the blobs to send. The store stays locked, so the others stay there."""
    store.lock()
    _send_ids(connection, _unproven(_ids_in(body)))


def export_blobs(connection: BotConnection, body: bytes) -> None:
    """Send a pack with these blobs, which `list_blobs` must have listed."""
    if not _listed.issuperset(blobs := _ids_in(body)):
        raise OperationRefused("a blob was asked for that is not part of the checkpoint")
    pipe = subprocess.PIPE
    git = subprocess.Popen([*_PACK_OBJECTS, "--stdout"], stdin=pipe, stdout=pipe)
    assert git.stdin and git.stdout
    with suppress(BrokenPipeError), git.stdin:  # git prints nothing before it has read them all
        git.stdin.write(as_lines(blobs))
    while piece := git.stdout.read(_FRAME_BYTES):
        connection.send_data(piece)
    if git.wait():
        raise OperationRefused(store.INCOMPLETE)


def import_blobs(connection: BotConnection, room: int | None) -> None:
    """Store what is new in the pack that the next frames hold. An empty frame ends it.

    A pod has no `room` to keep to. It keeps the pack whole, which is faster.
    """
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_GIT_MEMORY,) * 2)
    try:
        # The blobs are on the disk twice for a moment. Git takes 0 for no limit.
        name = _receive_pack(connection, 0 if room is None else max(room // 2, 1))
        sizes = blob_sizes(_INCOMING)
        if room is None:
            for suffix in (".pack", ".idx"):
                os.replace(_INCOMING + suffix, f"/store/objects/pack/pack-{name}{suffix}")
        elif new := store.missing(sizes):
            with store.adding(sum(sizes[blob] for blob in new)) as target:
                _copy_from_incoming([blob for blob in sizes if blob in new], target)
        _received.update(sizes)
    finally:
        store.delete_temporary_files()


def _receive_pack(connection: BotConnection, max_bytes: int) -> str:
    """Write and index the incoming pack, and return its checksum, after which git names a pack."""
    options = ["--stdin", "--threads=1", f"--max-input-size={max_bytes}", f"{_INCOMING}.pack"]
    pipe = subprocess.PIPE
    git = subprocess.Popen([*_GIT, "index-pack", *options], stdin=pipe, stdout=pipe, stderr=pipe)
    assert git.stdin and git.stdout and git.stderr
    with suppress(BrokenPipeError), git.stdin:
        while piece := connection.receive()[1]:
            git.stdin.write(piece)
    said = git.stderr.read().decode(errors="replace").strip()
    if git.wait():
        is_too_big = "exceeds maximum allowed size" in said
        raise OSError("No space left on device" if is_too_big else said or "git was killed")
    return git.stdout.read().split()[1].decode()


def _copy_from_incoming(blobs: list[str], target: str) -> None:
    git = subprocess.run(
        [*_PACK_OBJECTS, f"{target}/objects/pack/pack"],
        input=as_lines(blobs),
        capture_output=True,
        env=_seeing(f"{target}/objects", _objects_in(os.path.dirname(_INCOMING))),
    )
    if git.returncode:
        store.delete_temporary_files(target)  # on a full disk, half a pack would keep it full
        raise OSError(git.stderr.decode(errors="replace").strip() or "git was killed")


def accept_checkpoint(checkpoint: str, base: str | None) -> None:
    """Pin a checkpoint, if it is well formed and the stores have all of it."""
    resource.setrlimit(resource.RLIMIT_DATA, (_MAX_GIT_MEMORY,) * 2)
    base = base if base and store.is_pinned(base) else None
    if _unproven(_new_blobs(checkpoint, base) - _received):
        raise OperationRefused(store.INCOMPLETE)
    store.pin(checkpoint)


def _unproven(blobs: Iterable[str]) -> set[str]:
    """Return the blobs that are neither in the session's own packs nor in the mirror."""
    mirror = f"{MIRROR}/objects"
    own = mirror if store.is_shared() else _objects_in("/store/objects/pack")
    git = subprocess.run(
        [*_GIT, "cat-file", "--batch-check=", "--buffer"],
        input=as_lines(blobs),
        stdout=subprocess.PIPE,
        env=_seeing(own, mirror),
    )
    if git.returncode:
        raise OSError("git could not read the checkpoint store")
    return {*git.stdout.decode().split()} - {"missing"}


def _objects_in(packs: str) -> str:
    """Return a folder of objects that has the packs in this folder, and no alternates."""
    objects = f"/tmp/objects{packs.replace('/', '-')}"
    with suppress(FileExistsError):
        os.mkdir(objects)
        os.symlink(packs, f"{objects}/pack")
    return objects


def _seeing(objects: str, alternate: str) -> dict[str, str]:
    """Return the variables with which git uses these two folders of objects."""
    places = {"GIT_OBJECT_DIRECTORY": objects, "GIT_ALTERNATE_OBJECT_DIRECTORIES": alternate}
    return os.environ | places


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
