"""Finds and repairs the damage that a power cut, a bad disk or a careless copy did to a mirror.

A repair has two halves. `MirrorRepair.check` needs no network: it removes what is damaged and keeps
every good object. If history is missing after that, it also sets all refs aside, because git never
fetches what a ref claims to have. The next fetch then brings everything, and `MirrorRepair.finish`
restores the pinned commits.

Git distrusts a whole pack for one bad byte at its end, and the remote may no longer have what is in
it. So a damaged pack moves to `salvage/NAME`, a repository of its own, from which its good objects
are packed again. What is left of it is kept in `damaged/`.
"""

import hashlib
import json
import logging
import os
import re
import shutil
import zlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import anyio.to_thread

from bot.disk import fsync, replace_text, sync_paths
from bot.workspace.git import refs
from bot.workspace.git.command import GitFailed, as_lines, create_bare_repository, git
from bot.workspace.git.remote import TRANSFER_SECONDS
from bot.workspace.inside.git import is_loose_object_intact

log = logging.getLogger(__name__)

_CHECKSUM_BYTES = 20  # at the end of a pack and of each of its indexes
_NO_BASE = "0" * 40
_OBJECT_ID = re.compile(r"[0-9a-f]{40}")
_PIN = re.compile(r"refs/(?:bases|submodules/\w+/pinned)/([0-9a-f]{40})")
"""A ref that is named after its commit."""
LOOSE_OBJECTS = "objects/[0-9a-f][0-9a-f]/" + "[0-9a-f]" * 38
_HISTORY_FILES = ("objects/pack/pack-*", LOOSE_OBJECTS, "shallow")

_Inventory = dict[str, list[int]]
"""The size and times of some files, by their paths."""


class MirrorRepair:
    """Checks and repairs one mirror. The caller must hold the mirror's lock."""

    def __init__(self, mirror: Path) -> None:
        self._mirror = mirror
        self._verified = mirror / "verified.json"
        """The size and times of each verified file, so that none is read twice."""
        self._set_aside = mirror / "refs-set-aside"
        self._lost_refs = mirror / "refs-lost"
        self._last_read: tuple[_Inventory, dict[str, str]] | None = None
        """The files from which git last read the refs, and those refs."""

    @property
    def is_pending(self) -> bool:
        """Whether the mirror waits for a fetch of missing objects."""
        return self._set_aside.exists()

    @property
    def has_lost_refs(self) -> bool:
        """Whether an unreadable ref was deleted since the last fetch."""
        return self._lost_refs.exists()

    async def check(self) -> dict[str, str]:
        """Create or repair the mirror, and return its refs. An unchanged one needs no git."""
        await create_bare_repository(self._mirror)
        verified, present = self._read_verified(), self._inventory()
        if verified is not None:  # a repack that was cut off leaves an index that is not listed
            for path in stray_indexes(self._mirror / name for name in present.keys() - verified):
                path.unlink()
                del present[str(path.relative_to(self._mirror))]
        changed = [name for name in present if present[name] != (verified or {}).get(name)]
        tips = await self._current_refs(present)
        may_have_gaps = verified is None or verified.keys() - present or "shallow" in changed
        if tips is None or may_have_gaps or await self._damaged(changed):
            await self._repair(changed)
            return await self._readable_refs() or {}
        if changed:
            replace_text(self._verified, json.dumps(present))
        return tips

    async def check_everything(self) -> bool:
        """Verify every file afresh, and return whether anything had to be repaired."""
        return await self._repair(self._inventory())

    def record_repack(self, added: Iterable[Path], replaced: Iterable[Path]) -> None:
        """Record a new pack as verified, and that the files it replaces may go. This blocks."""
        if (verified := self._read_verified()) is not None:
            for path in replaced:
                verified.pop(str(path.relative_to(self._mirror)), None)
            verified |= self._inventory_of(added)
            replace_text(self._verified, json.dumps(verified))
            fsync(self._verified, self._mirror)

    async def finish(self, fetch_commit: Callable[[str], Awaitable[None]]) -> None:
        """Fetch what is still missing after the branches were fetched, and restore the pins."""
        self._lost_refs.unlink(missing_ok=True)
        if not self.is_pending:
            return
        former = refs.parse_listing(_read_text(self._set_aside))
        own = {former[name] for name in former if not name.startswith("refs/submodules/")}
        for commit in await self._incomplete(sorted(own)):
            await fetch_commit(commit)
        pins = {name: former[name] for name in former if _PIN.fullmatch(name)}
        lost = set(await self._incomplete(sorted(set(pins.values()))))
        updates = (f"update {name} {pins[name]}" for name in pins if pins[name] not in lost)
        await git(self._mirror, "update-ref", "--stdin", stdin=as_lines(updates))
        self._set_aside.unlink()
        if lost:
            log.warning("%s still lacks parts of %s.", self._mirror, ", ".join(sorted(lost)))

    async def _repair(self, suspects: Iterable[str]) -> bool:
        """Repair the damaged files among `suspects` and the refs. Return whether any was amiss."""
        self._verified.unlink(missing_ok=True)  # so that a repair that is cut off begins again
        damaged = await self._damaged(suspects)
        for path in damaged:
            log.warning("%s is damaged, and is being repaired.", path)
            if path.parent.name == "pack":
                _quarantine_pack(self._mirror, path)
            elif path.name == "shallow" and (commits := _OBJECT_ID.findall(_read_text(path))):
                replace_text(path, as_lines(commits).decode())
            else:
                path.unlink()
        await _salvage_packs(self._mirror)
        tips = await self._readable_refs()
        if tips is None:
            tips = self._drop_unreadable_refs()
        if is_incomplete := not await self._is_complete(tips.values()):
            await self._set_refs_aside(tips)
        replace_text(self._verified, json.dumps(self._inventory()))
        return bool(damaged) or is_incomplete

    def _inventory(self) -> _Inventory:
        """Return the size and times of each file that holds history."""
        paths = (path for pattern in _HISTORY_FILES for path in self._mirror.glob(pattern))
        return self._inventory_of(path for path in paths if path.suffix != ".keep")

    def _inventory_of(self, paths: Iterable[Path]) -> _Inventory:
        statuses = {str(path.relative_to(self._mirror)): path.stat() for path in paths}
        return {
            name: [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            for name, status in statuses.items()
        }

    def _read_verified(self) -> _Inventory | None:
        try:
            return dict(json.loads(self._verified.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    async def _damaged(self, names: Iterable[str]) -> list[Path]:
        paths = [self._mirror / name for name in names]
        return [path for path in paths if not await anyio.to_thread.run_sync(is_intact, path)]

    async def _current_refs(self, history: _Inventory) -> dict[str, str] | None:
        """Return `_readable_refs`, and ask git only if a ref or a file of history has changed."""
        files = history | _ref_statuses(self._mirror)
        if self._last_read and self._last_read[0] == files:
            return self._last_read[1]
        tips = await self._readable_refs()
        self._last_read = None if tips is None else (files, tips)
        return tips

    async def _readable_refs(self) -> dict[str, str] | None:
        """Return the refs, or None if one is garbled or its object is missing."""
        try:
            listing = await git(self._mirror, "show-ref", codes=(0, 1))
        except GitFailed:
            return None
        return refs.parse_listing(listing.decode(errors="replace"))

    def _drop_unreadable_refs(self) -> dict[str, str]:
        """Read and return the refs without git. Rewrite garbled pins and delete other bad refs."""
        self._lost_refs.touch()
        packed = self._mirror / "packed-refs"
        tips = refs.parse_listing(_read_text(packed)) if packed.exists() else {}
        packed.unlink(missing_ok=True)
        for name, path in self._ref_files().items():
            target = _read_text(path).removesuffix("\n")
            if pin := _PIN.fullmatch(name):
                target = pin[1]
            if _OBJECT_ID.fullmatch(target) and target.strip("0") and refs.is_branch_name(name):
                tips[name] = target
            else:
                path.unlink()
        for name, target in tips.items():
            path = self._mirror / name
            if not path.exists() or _read_text(path) != f"{target}\n":
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"{target}\n")
        return tips

    def _ref_files(self) -> dict[str, Path]:
        paths = (path for path in self._mirror.glob("refs/**/*") if path.is_file())
        return {str(path.relative_to(self._mirror)): path for path in paths}

    async def _set_refs_aside(self, tips: dict[str, str]) -> None:
        """Move all refs into a list that git does not read, so that a fetch brings everything."""
        log.warning("%s lacks objects, which will be fetched again.", self._mirror)
        earlier = refs.parse_listing(_read_text(self._set_aside)) if self.is_pending else {}
        rows = (f"{target} {name}\n" for name, target in (earlier | tips).items())
        replace_text(self._set_aside, "".join(rows).encode(errors="replace").decode())
        await sync_paths(self._set_aside, self._mirror)
        for path in [*self._ref_files().values(), self._mirror / "packed-refs"]:
            path.unlink(missing_ok=True)

    async def _is_complete(self, targets: Iterable[str], *options: str) -> bool:
        """Return whether the mirror has everything that these objects lead to."""
        if not (given := as_lines(targets)):
            return True
        command = ["rev-list", "--quiet", "--objects", "--stdin", *options]
        try:
            await git(self._mirror, *command, stdin=given, timeout=TRANSFER_SECONDS)
        except GitFailed:
            return False
        return True

    async def _incomplete(self, targets: Sequence[str]) -> list[str]:
        """Return the targets that lack an object. There may be thousands, so it bisects."""
        if await self._is_complete(targets, "--not", "--all"):
            return []
        if middle := len(targets) // 2:
            first, second = targets[:middle], targets[middle:]
            return [*await self._incomplete(first), *await self._incomplete(second)]
        return [*targets]


def is_intact(path: Path) -> bool:
    """Verify one file of history: the list of shallow commits, part of a pack, or an object."""
    if path.name == "shallow":
        return bool(re.fullmatch(r"([0-9a-f]{40}\n)+", _read_text(path)))
    if path.parent.name == "pack":
        return is_pack_intact(path)
    return is_loose_object_intact(str(path))


def is_pack_intact(path: Path) -> bool:
    """Return whether a pack's file matches its checksum, and both pack and index exist."""
    has_both = all(path.with_suffix(suffix).exists() for suffix in (".pack", ".idx"))
    return has_both and (path.suffix not in (".pack", ".idx", ".rev") or _matches_checksum(path))


def stray_indexes(paths: Iterable[Path]) -> list[Path]:
    """Return those of the paths that are an index, or the like, of a pack that is not there."""
    of_packs = (path for path in paths if path.name.startswith("pack-"))
    return [path for path in of_packs if not path.with_suffix(".pack").exists()]


def _ref_statuses(mirror: Path) -> _Inventory:
    """Return what changes when a ref does. Git replaces the file, so its inode is a sure sign."""
    loose = (f"{folder}/{name}" for folder, _, names in os.walk(mirror / "refs") for name in names)
    statuses = {}
    for path in (*loose, f"{mirror}/packed-refs"):
        with suppress(FileNotFoundError):
            status = os.stat(path)  # noqa: PTH116 - `Path` is slow for thousands of tags
            statuses[path] = [status.st_ino, status.st_size, status.st_ctime_ns]
    return statuses


def _quarantine_pack(mirror: Path, damaged: Path) -> None:
    """Move all files of a damaged pack to `salvage/`, where the mirror's git does not see them."""
    folder = mirror / "salvage" / damaged.stem / "objects/pack"
    folder.mkdir(parents=True, exist_ok=True)
    for path in damaged.parent.glob(f"{damaged.stem}.*"):
        path.replace(folder / path.name)


async def _salvage_packs(mirror: Path) -> None:
    """Repack the good objects of each quarantined pack into the mirror."""
    for scratch in mirror.glob("salvage/*"):
        pack = scratch / "objects/pack" / f"{scratch.name}.pack"
        if pack.exists():
            await create_bare_repository(scratch)
            if good := await _good_objects(scratch, pack):
                command = ["pack-objects", "--quiet", str(mirror / "objects/pack/pack")]
                await git(scratch, *command, stdin=as_lines(good), timeout=TRANSFER_SECONDS)
                await sync_paths(mirror / "objects/pack")
            (mirror / "damaged").mkdir(exist_ok=True)
            pack.replace(mirror / "damaged" / pack.name)
        await anyio.to_thread.run_sync(shutil.rmtree, scratch)


async def _good_objects(scratch: Path, pack: Path) -> list[str]:
    """Return the objects of a damaged pack that can still be read."""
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

    def has_intact_bases(name: str) -> bool:
        while name in bases:
            name = bases[name]
        return name == _NO_BASE

    return [name for name in intact if has_intact_bases(name)]


def _make_readable(pack: Path, listing: str) -> list[str]:
    """Restore a pack's two ends from its index, and return the objects whose CRC still matches."""
    entries = sorted(
        (int(offset), name, int(crc.strip("()"), 16))
        for offset, name, crc in map(str.split, listing.splitlines())
    )
    checksum = pack.with_suffix(".idx").read_bytes()[-2 * _CHECKSUM_BYTES : -_CHECKSUM_BYTES]
    pack.chmod(0o600)
    with pack.open("r+b") as file:
        size = os.fstat(file.fileno()).st_size
        offsets = [*(offset for offset, _, _ in entries), size - _CHECKSUM_BYTES]
        intact = [
            name
            for (_, name, crc), (start, end) in zip(entries, pairwise(offsets), strict=True)
            if zlib.crc32(os.pread(file.fileno(), max(0, end - start), start)) == crc
        ]
        file.write(b"PACK" + (2).to_bytes(4) + len(entries).to_bytes(4))
        file.seek(max(size - _CHECKSUM_BYTES, *(offset + 1 for offset, _, _ in entries)))
        file.write(checksum)
    return intact


async def _unpack_until_damage(scratch: Path, pack: Path) -> list[str]:
    """Unpack objects up to the damage and return them. With no index, a pack is read in order."""
    with suppress(GitFailed):
        command = ["-c", "core.fsync=none", "unpack-objects", "-q", "-r"]
        await git(scratch, *command, stdin=pack.read_bytes(), timeout=TRANSFER_SECONDS)
    listing = await git(scratch, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    return listing.decode().split()


def _matches_checksum(path: Path) -> bool:
    digest, left = hashlib.sha1(usedforsecurity=False), path.stat().st_size - _CHECKSUM_BYTES
    with path.open("rb") as file:
        while left > 0 and (chunk := file.read(min(left, 1 << 20))):
            digest.update(chunk)
            left -= len(chunk)
        return file.read() == digest.digest()


def _read_text(path: Path) -> str:
    return path.read_text("utf-8", "replace")
