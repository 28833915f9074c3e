"""Measures the disk that sessions and repositories take.

`du` does the walking, so this process looks into no workspace. It follows no link and opens no
file. Walking every workspace would take minutes, so sizes are cached until their folders change.
"""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import anyio
from pydantic import TypeAdapter, ValidationError

from bot.disk import replace_text
from bot.workspace.inside.protocol import ADDED_TO_SHARED

# ruff: noqa: PTH116, PTH123, PTH208 (with thousands of sessions, pathlib would take most of the time)

_SESSION_FOLDERS = ("workspaces/{}", "checkpoints/{}.git", "changes/{}.git", "outboxes/{}")

_Cache = dict[str, tuple[str, int]]
"""A stamp and the size that goes with it, by a session's id or an environment's name."""
_CACHE = TypeAdapter(_Cache)


@dataclass(frozen=True)
class Sizes:
    """The sizes in one data folder, in bytes."""

    data_dir: Path

    async def of_sessions(self, updated: Mapping[str, datetime]) -> dict[str, int]:
        """Return what each session's own folders take. `updated` has its last activity."""
        wanted = {}
        for session, time in updated.items():
            root = f"{self.data_dir}/workspaces/{session}"
            # A workspace is also filled and evicted without an entry in the log.
            stamp = _stamp(f"{root}/{name}/ready" for name in _names_in(root))
            wanted[session] = f"{time} {stamp}", [each.format(session) for each in _SESSION_FOLDERS]
        return await self._cached(wanted)

    async def of_repositories(self) -> int:
        """Return what all mirrors, shared stores, environments, spares and checkouts take."""
        wanted = {}
        for name in _names_in(f"{self.data_dir}/environments"):
            root = f"{self.data_dir}/environments/{name}"
            spares = map(str, sorted(Path(root).glob("spares/*-*")))
            wanted[name] = _stamp([f"{root}/result.json", *spares]), [f"environments/{name}"]
        environments = await self._cached(wanted)
        shared = [self.data_dir / "mirrors", self.data_dir / "checkouts"]
        return sum(environments.values()) + await self.of_folders(shared)

    async def of_folders(self, folders: Iterable[Path]) -> int:
        return sum((await self._measure(map(str, folders))).values())

    def added_to_shared(self, sessions: Iterable[str]) -> dict[str, int]:
        """Return what each session's checkpoints have added to its repository's shared store."""
        added = {}
        for session in sessions:
            path = f"{self.data_dir}/checkpoints/{session}.git/{ADDED_TO_SHARED}"
            with suppress(OSError), open(path, "rb") as file:
                added[session] = sum(map(int, filter(bytes.isdigit, file.read().split())))
        return added

    def forget(self, sessions: Collection[str]) -> None:
        """Drop deleted sessions from the cache."""
        cache = self._load()
        if not cache.keys().isdisjoint(sessions):
            self._save({key: cache[key] for key in cache.keys() - sessions})

    async def _cached(self, wanted: Mapping[str, tuple[str, list[str]]]) -> dict[str, int]:
        """Return the size of each group of folders, measuring those whose stamp has changed."""
        cache = self._load()
        stale = {
            key: (stamp, folders)
            for key, (stamp, folders) in wanted.items()
            if key not in cache or cache[key][0] != stamp
        }
        if stale:
            sizes = await self._measure(each for _, folders in stale.values() for each in folders)
            for key, (stamp, folders) in stale.items():
                cache[key] = stamp, sum(sizes.get(folder, 0) for folder in folders)
            self._save(cache)
        return {key: cache[key][1] for key in wanted}

    async def _measure(self, folders: Iterable[str]) -> dict[str, int]:
        """Return the size of each of the folders that exists."""
        result = await anyio.run_process(
            ["du", "--summarize", "--block-size=1", "--null", "--files0-from=-"],
            input=os.fsencode("".join(f"{folder}\0" for folder in folders)),
            cwd=self.data_dir,
            check=False,  # files come and go while it runs
        )
        rows = (row.partition("\t") for row in os.fsdecode(result.stdout).split("\0")[:-1])
        return {folder: int(size) for size, _, folder in rows}

    @property
    def _file(self) -> Path:
        return self.data_dir / "workspaces/.sizes.json"

    def _load(self) -> _Cache:
        try:
            return _CACHE.validate_json(self._file.read_bytes())
        except (OSError, ValidationError):
            return {}

    def _save(self, cache: _Cache) -> None:
        # It takes no lock, since a cache that is lost or garbled costs only time.
        with suppress(OSError):
            replace_text(self._file, json.dumps(cache))


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _stamp(paths: Iterable[str]) -> str:
    """Return a text that changes when one of the paths is touched, created or deleted."""
    times = []
    for path in paths:
        with suppress(OSError):
            times.append(os.stat(path).st_mtime_ns)
    return str(times)
