"""Verifies a mirror's packs, and rescues the good objects of a damaged one.

Git distrusts a whole pack for one bad byte at its end, and the remote may no longer have what is
in it. So a damaged pack moves to `salvage/NAME`, a repository of its own, from which its good
objects are packed again. What is left of it is kept in `damaged/`.
"""

import hashlib
import os
import shutil
import zlib
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import anyio.to_thread

from bot.workspace.git.bare import create
from bot.workspace.git.command import GitFailed, as_lines, git
from bot.workspace.git.remote import TRANSFER_SECONDS
from bot.workspace.host.durability import sync_paths

_CHECKSUM = 20  # bytes, at the end of a pack and of each of its indexes
_NO_BASE = "0" * 40


def is_sound(path: Path) -> bool:
    """Return whether a file of a pack matches its checksum, and the pack has both its halves."""
    has_both = all(path.with_suffix(suffix).exists() for suffix in (".pack", ".idx"))
    return has_both and (path.suffix not in (".pack", ".idx", ".rev") or _matches_checksum(path))


def take_out(mirror: Path, damaged: Path) -> None:
    """Move all files of that file's pack out of git's sight."""
    folder = mirror / "salvage" / damaged.stem / "objects/pack"
    folder.mkdir(parents=True, exist_ok=True)
    for path in damaged.parent.glob(f"{damaged.stem}.*"):
        path.replace(folder / path.name)


async def put_back(mirror: Path) -> None:
    """Give the mirror the good objects of each pack that was taken out."""
    for scratch in mirror.glob("salvage/*"):
        pack = scratch / "objects/pack" / f"{scratch.name}.pack"
        if pack.exists():
            await create(scratch)
            if good := await _good_objects(scratch, pack):
                command = ["pack-objects", "--quiet", str(mirror / "objects/pack/pack")]
                await git(scratch, *command, stdin=as_lines(good), timeout=TRANSFER_SECONDS)
                await sync_paths(mirror / "objects/pack")
            (mirror / "damaged").mkdir(exist_ok=True)
            pack.replace(mirror / "damaged" / pack.name)
        await anyio.to_thread.run_sync(shutil.rmtree, scratch)


async def _good_objects(scratch: Path, pack: Path) -> list[str]:
    index = pack.with_suffix(".idx")
    pack.with_suffix(".rev").unlink(missing_ok=True)
    if not (index.exists() and await anyio.to_thread.run_sync(_matches_checksum, index)):
        index.unlink(missing_ok=True)
        try:
            await git(scratch, "index-pack", str(pack), timeout=TRANSFER_SECONDS)
        except GitFailed:
            return await _unpack_until_damage(scratch, pack)
    listing = await git(scratch, "show-index", stdin=index.read_bytes())
    intact = await anyio.to_thread.run_sync(_make_readable, pack, listing.decode())
    query = "--batch-check=%(objectname) %(deltabase)"
    rows = await git(scratch, "cat-file", query, stdin=as_lines(intact), timeout=TRANSFER_SECONDS)
    bases = dict(row.split() for row in rows.decode().splitlines())

    def is_whole(name: str) -> bool:
        while name in bases:
            name = bases[name]
        return name == _NO_BASE

    return [name for name in intact if is_whole(name)]


def _make_readable(pack: Path, listing: str) -> list[str]:
    """Restore a pack's two ends from its index, and return the objects whose CRC still matches."""
    entries = sorted(
        (int(offset), name, int(crc.strip("()"), 16))
        for offset, name, crc in map(str.split, listing.splitlines())
    )
    checksum = pack.with_suffix(".idx").read_bytes()[-2 * _CHECKSUM : -_CHECKSUM]
    pack.chmod(0o600)
    with pack.open("r+b") as file:
        size = os.fstat(file.fileno()).st_size
        offsets = [*(offset for offset, _, _ in entries), size - _CHECKSUM]
        intact = [
            name
            for (_, name, crc), (start, end) in zip(entries, pairwise(offsets), strict=True)
            if zlib.crc32(os.pread(file.fileno(), max(0, end - start), start)) == crc
        ]
        file.write(b"PACK" + (2).to_bytes(4) + len(entries).to_bytes(4))
        file.seek(max(size - _CHECKSUM, *(offset + 1 for offset, _, _ in entries)))
        file.write(checksum)
    return intact


async def _unpack_until_damage(scratch: Path, pack: Path) -> list[str]:
    """Without an index, a pack can only be read from its start."""
    with suppress(GitFailed):
        command = ["-c", "core.fsync=none", "unpack-objects", "-q", "-r"]
        await git(scratch, *command, stdin=pack.read_bytes(), timeout=TRANSFER_SECONDS)
    listing = await git(scratch, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    return listing.decode().split()


def _matches_checksum(path: Path) -> bool:
    digest, left = hashlib.sha1(usedforsecurity=False), path.stat().st_size - _CHECKSUM
    with path.open("rb") as file:
        while left > 0 and (chunk := file.read(min(left, 1 << 20))):
            digest.update(chunk)
            left -= len(chunk)
        return file.read() == digest.digest()
