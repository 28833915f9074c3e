"""Merges the packs and loose objects of a mirror, and of its checkpoint store, into fewer packs.

Each fetch and each large checkpoint adds a pack, and git looks for an object in one after another.
`git repack` will not do: it refuses to delete packs from a checkpoint store, and a kill can leave
the mirror looking damaged.

No history is followed, so unreachable objects are kept like any others. The chosen files are linked
into a scratch repository, and all that is there goes into one pack, while fetches and checkpoints
go on. Their lock is held only to move that pack in, sync it, and then move the old files out. A git
that is running meanwhile looks for new packs when it misses an object.
"""

import heapq
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import accumulate, groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.to_thread

from bot.disk import erase, file_lock, fsync, try_lock
from bot.problem import Problem
from bot.workspace.git.command import as_lines, create_bare_repository, git
from bot.workspace.git.remote import TRANSFER_SECONDS
from bot.workspace.git.repair import LOOSE_OBJECTS, MirrorRepair, is_intact, stray_indexes
from bot.workspace.inside.worker import pack_index

log = logging.getLogger(__name__)

SCRATCH = "repack-scratch.git"
PACKS_LOCK = "packs.lock"
"""It lies beside the mirrors. The backup script in the manual names it too."""
MIN_MERGED = 8
"""Fewer packs and loose objects than this are not worth a repack."""
_MAX_MERGED_BYTES = 2 << 30
_MAX_COMMITS_WALKED = 100_000
_RETRY_SECONDS = 600
_STORE_WAIT_SECONDS = 120
_POLL_SECONDS = 0.05


class ObjectFile(NamedTuple):
    """A pack or a loose object."""

    size: int
    path: Path

    @property
    def parts(self) -> list[Path]:
        """The file itself, and then any others that belong to it, such as a pack's index."""
        suffixes = (".idx", ".rev", ".bitmap", ".mtimes") if self.path.suffix == ".pack" else ()
        return [self.path, *filter(Path.exists, map(self.path.with_suffix, suffixes))]


class _Merged(NamedTuple):
    """A finished pack in the scratch repository, and the files that it replaces."""

    pack: ObjectFile
    replaces: list[Path]


def choose_to_merge(files: Iterable[ObjectFile], max_bytes: int) -> list[ObjectFile]:
    """Return the smallest files, up to the last that is under twice the size of those before it.

    An object is thus copied only into a pack that is half as large again as its last one. Both the
    number of packs and the number of times that an object is copied grow only logarithmically.
    """
    ordered = sorted(files)
    totals = accumulate(file.size for file in ordered)
    count = 0
    for position, (file, total) in enumerate(zip(ordered, totals, strict=True), 1):
        if total <= max_bytes and file.size < 2 * (total - file.size):
            count = position
    return ordered[:count] if count >= MIN_MERGED else []


class Repacker:
    """Repacks one mirror and its checkpoint store."""

    def __init__(self, mirror: Path, mirror_lock: Path, store: Path) -> None:
        self._mirror = mirror
        self._mirror_lock = mirror_lock
        self._store = store
        self._scratch = mirror / SCRATCH
        self._packs_lock = mirror.parent / PACKS_LOCK
        """A backup holds this, and so does whoever deletes packs. It guards the scratch too."""
        self._damaged: set[Path] = set()
        self._retry_at = 0.0

    async def run(self) -> None:
        """Repack whichever of the two needs it. A failure is logged, and tried again later."""
        if time.monotonic() < self._retry_at:
            return
        try:
            if await anyio.to_thread.run_sync(self._is_due):
                with self._packs_lock.open("a") as lock:
                    if try_lock(lock):
                        await self._repack_both()
        except (Problem, OSError) as error:
            log.warning("%s cannot be repacked for now (%s).", self._mirror, error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _is_due(self) -> bool:
        was_cut_off = self._scratch.exists()
        return was_cut_off or any(map(self._choose, (self._mirror, self._store)))

    def _choose(self, repository: Path) -> list[ObjectFile]:
        if not (repository / "objects/pack").is_dir():
            return []
        files = (file for file in _object_files(repository) if file.path not in self._damaged)
        room = shutil.disk_usage(repository).free // 4
        return choose_to_merge(files, min(room, _MAX_MERGED_BYTES))

    async def _repack_both(self) -> None:
        try:
            await self._repack_mirror()
            await self._repack_store()
        finally:
            with anyio.CancelScope(shield=True):
                await erase(self._scratch)

    async def _repack_mirror(self) -> None:
        if merged := await self._merge(self._mirror):
            async with file_lock(self._mirror_lock):
                await anyio.to_thread.run_sync(self._replace_in_mirror, merged)
            await self._delete_redundant_pins()

    def _replace_in_mirror(self, merged: _Merged) -> None:
        added = _move_in(merged.pack, self._mirror)
        MirrorRepair(self._mirror).record_repack(added, merged.replaces)
        self._discard(merged.replaces)

    async def _repack_store(self) -> None:
        if merged := await self._merge(self._store):
            async with _folder_lock(self._store):
                await anyio.to_thread.run_sync(self._replace_in_store, merged)

    def _replace_in_store(self, merged: _Merged) -> None:
        packs = self._store / "objects/pack"
        self._discard([*self._store.glob("tmp_*"), *packs.glob("tmp_*")])
        self._discard(stray_indexes(packs.iterdir()))
        _move_in(merged.pack, self._store)
        self._discard(merged.replaces)

    async def _merge(self, repository: Path) -> _Merged | None:
        """Write one pack with all the objects of the files that are due, if any are."""
        await erase(self._scratch)
        chosen = await anyio.to_thread.run_sync(self._choose, repository)
        files = await anyio.to_thread.run_sync(self._without_damaged, chosen)
        if len(files) < 2:
            return None
        await create_bare_repository(self._scratch)
        parts = await anyio.to_thread.run_sync(_link_into, self._scratch, repository, files)
        pack = await _pack_everything(self._scratch)
        await anyio.to_thread.run_sync(_require_all_objects, pack, files)
        # Git names a pack after its content, and a repack that was cut off may have made this one.
        return _Merged(pack, [part for part in parts if part.stem != pack.path.stem])

    def _without_damaged(self, files: Sequence[ObjectFile]) -> list[ObjectFile]:
        """Leave out damaged files. A new checksum would hide the damage from a later repair."""
        for file in files:
            if not all(map(is_intact, file.parts)):
                log.warning("%s is damaged, so it is not repacked.", file.path)
                self._damaged.add(file.path)
        return [file for file in files if file.path not in self._damaged]

    async def _delete_redundant_pins(self) -> None:
        """Delete each ref in `refs/bases` whose commit another one there keeps reachable.

        Every fetch reads all refs. They cannot be packed, as sandboxes see only the folder `refs`.
        """
        pins = {path.name: path for path in self._mirror.glob("refs/bases/" + "[0-9a-f]" * 40)}
        command = ["rev-list", f"--max-count={_MAX_COMMITS_WALKED}", "--ignore-missing", "--stdin"]
        parents = as_lines(f"{commit}^@" for commit in pins)
        ancestors = await git(self._mirror, *command, stdin=parents, anonymous=True)
        redundant = [pins[commit] for commit in ancestors.decode().split() if commit in pins]
        async with file_lock(self._mirror_lock):
            await anyio.to_thread.run_sync(self._discard, redundant)

    def _discard(self, paths: Iterable[Path]) -> None:
        """Move files into the scratch repository. Deleting them would hold the lock far longer."""
        discarded = self._scratch / "discarded"
        discarded.mkdir(exist_ok=True)
        for path in paths:
            with suppress(FileNotFoundError):
                path.replace(discarded / path.name)


def _object_files(repository: Path) -> Iterator[ObjectFile]:
    """Yield the loose objects, and the packs that git has finished writing."""
    in_pack_folder = set(repository.glob("objects/pack/pack-*"))
    packs = [
        path
        for path in in_pack_folder
        if path.suffix == ".pack"
        and path.with_suffix(".idx") in in_pack_folder
        and path.with_suffix(".keep") not in in_pack_folder
    ]
    for path in [*packs, *repository.glob(LOOSE_OBJECTS)]:
        with suppress(FileNotFoundError):  # another process may be repacking
            yield ObjectFile(path.stat().st_size, path)


def _link_into(scratch: Path, repository: Path, files: Sequence[ObjectFile]) -> list[Path]:
    """Give the scratch repository the objects of these files, and return all the linked paths.

    The links are symbolic. A hard one would change a file's time, and have it verified again.
    """
    parts = [part for file in files for part in file.parts]
    for part in parts:
        link = scratch / part.relative_to(repository)
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(part.absolute())
    return parts


async def _pack_everything(scratch: Path) -> ObjectFile:
    """Write all of a repository's objects into one pack, which git syncs."""
    listing = ["cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)"]
    objects = await git(scratch, *listing, "--buffer", anonymous=True, timeout=TRANSFER_SECONDS)
    # With no window, git copies each object as it is stored, and compresses nothing again.
    command = ["pack-objects", "--quiet", "--window=0", "--delta-base-offset", f"{scratch}/pack"]
    name = await git(scratch, *command, stdin=objects, anonymous=True, timeout=TRANSFER_SECONDS)
    pack = scratch / f"pack-{name.decode().strip()}.pack"
    return ObjectFile(pack.stat().st_size, pack)


def _require_all_objects(pack: ObjectFile, files: Sequence[ObjectFile]) -> None:
    """Raise `Problem` unless the pack has every object of the files.

    Git passes over a file that it cannot open, as when it runs out of memory, and still succeeds.
    """
    in_order = heapq.merge(*(_object_ids(file.path) for file in files))
    expected = (name for name, _ in groupby(in_order))
    if any(wanted != found for wanted, found in zip_longest(expected, _object_ids(pack.path))):
        raise Problem("git left objects out of the new pack")


def _object_ids(path: Path) -> Iterator[bytes]:
    """Return the id of a loose object, or the ids in a pack's index, which are sorted."""
    if path.suffix != ".pack":
        return iter([bytes.fromhex(path.parent.name + path.name)])
    return pack_index.object_ids(str(path.with_suffix("")))


def _move_in(pack: ObjectFile, repository: Path) -> list[Path]:
    """Move a pack into a repository for good, and return its new paths.

    The index goes first. On its own it is small, git ignores it, and it is known to be a leftover.
    """
    folder = repository / "objects/pack"
    moved = [part.replace(folder / part.name) for part in reversed(pack.parts)]
    fsync(*moved, folder)
    return moved


@asynccontextmanager
async def _folder_lock(folder: Path) -> AsyncIterator[None]:
    """Hold the lock that a checkpoint store's writers take. Raise `Problem` after a long wait."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with anyio.move_on_after(_STORE_WAIT_SECONDS) as wait:
            while not try_lock(descriptor):
                await anyio.sleep(_POLL_SECONDS)
        if wait.cancelled_caught:
            raise Problem("its checkpoint store stays locked")
        yield
    finally:
        os.close(descriptor)
