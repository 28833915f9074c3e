"""Refuses commits that must not leave. It looks only at the outbox's copy, the one to be pushed."""

import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple, NoReturn

from bot.problem import Problem
from bot.workspace.extras import plain
from bot.workspace.mirror import Tracked, parse_tree
from bot.workspace.standing import Standing

_MAX_OBJECT = 100 << 20
_MAX_TOTAL = 500 << 20
_BATCH = 16 << 20
_GITLINK = "160000"
_REWRITE = "Ask the agent to take it out, of every unpushed commit too."

IsPublic = Callable[[str, str], Awaitable[bool]]
"""Whether the submodule at a path has a commit."""


class _Object(NamedTuple):
    id: str
    kind: str
    size: int
    path: str


class Inspection:
    def __init__(self, standing: Standing, commit: str, mask: Callable[[str], str]) -> None:
        self._standing = standing
        self._outbox = standing.outbox
        self._commit = commit
        self._mask = mask

    async def weigh(self) -> list[_Object]:
        """The new objects. This fails if one is missing, or if they are too big."""
        listed = await self._standing.outbox.walk(self._commit, self._standing.public, "--objects")
        paths = {line[:40]: line[41:] for line in listed}
        rows = map(str.split, await self._outbox.lines("cat-file", "--batch-check", given=paths))
        objects = [_Object(name, kind, int(size), paths[name]) for name, kind, size in rows]
        sizes = [each.size for each in objects]
        if max(sizes, default=0) > _MAX_OBJECT or sum(sizes) > _MAX_TOTAL:
            largest = max(objects, key=lambda each: each.size)
            self._refuse(largest.path, f"makes the new commits too big to push. {_REWRITE}")
        return objects

    async def run(self, secrets: Sequence[str], start: str, is_public: IsPublic) -> None:
        standing = self._standing
        added = await self._added(await self._outbox.walk(self._commit, standing.public))
        await self._find_secrets([secret for secret in secrets if secret], added)

        earlier = {start, *filter(None, [standing.tip]), *await standing.forks(self._commit)}
        known = {entry for commit in earlier for entry in await self._tracked(commit)}
        known_paths = {entry.path for entry in known}
        for commit, paths in added.items():
            if ignored := await self._ignored(commit, set(paths) - known_paths):
                self._refuse(ignored, f"is ignored, but was added by force. {_REWRITE}")
        for entry in await self._tracked(self._commit):
            is_new_link = entry.mode == _GITLINK and entry not in known
            if is_new_link and not await is_public(entry.path, entry.id):
                self._refuse(
                    entry.path,
                    "is a nested repository or a submodule, at a commit that others cannot fetch. "
                    "Ask the agent to revert that, or to commit its files as plain files.",
                )

    async def _find_secrets(self, secrets: list[str], added: dict[str, list[str]]) -> None:
        objects, values = await self.weigh(), [os.fsencode(secret) for secret in secrets]
        for path in (path for paths in added.values() for path in paths):
            if any(secret in path for secret in secrets):
                self._refuse(path, f"has a secret value in its name. {_REWRITE}")
        for batch in _batches(objects) if values else ():
            query = "".join(f"{each.id}\n" for each in batch).encode()
            output, end = await self._outbox.git("cat-file", "--batch", stdin=query), -1
            for each in batch:
                begin = output.index(b"\n", end + 1) + 1
                end = begin + each.size
                if all(output.find(value, begin, end) < 0 for value in values):
                    continue
                if each.kind == "commit":
                    raise Problem(f"A commit message holds a secret value. {_REWRITE}")
                self._refuse(each.path or ".", f"holds a secret value. {_REWRITE}")

    async def _added(self, commits: list[str]) -> dict[str, list[str]]:
        """The paths that each commit has and none of its parents."""
        options = ["--stdin", "-r", "-z", "-c", "--raw", "--root", "--ignore-submodules=none"]
        query = "".join(f"{commit}\n" for commit in commits).encode()
        output = await self._outbox.git("diff-tree", "--no-renames", *options, stdin=query)
        added, commit = defaultdict(list), ""
        records = iter(os.fsdecode(output).split("\0"))
        for record in records:
            if not record.startswith(":"):
                commit = record
            elif (path := next(records)) and re.search(r" A+$", record):
                added[commit].append(path)
        return added

    async def _ignored(self, commit: str, paths: set[str]) -> str | None:
        """The first that the commit's own rules ignore."""
        if not paths:
            return None
        folders = {folder for path in paths for folder in PurePosixPath(path).parents}
        with TemporaryDirectory() as top:
            for entry in await self._tracked(commit):
                place = PurePosixPath(entry.path)
                applies = place.name == ".gitignore" and place.parent in folders
                # Git does not check the names in what a mirror fetches.
                is_inside = ".." not in place.parts and not place.is_absolute()
                if applies and is_inside and entry.mode.startswith("100"):
                    rules = await self._outbox.git("cat-file", "blob", entry.id)
                    Path(top, place.parent).mkdir(parents=True, exist_ok=True)
                    Path(top, place).write_bytes(rules)
            command = ["-C", top, "--work-tree=.", "check-ignore", "--no-index", "-z", "--stdin"]
            query = os.fsencode("".join(f"./{path}\0" for path in sorted(paths)))
            found = await self._outbox.git(*command, stdin=query, codes=(0, 1))
        return os.fsdecode(found).partition("\0")[0].removeprefix("./") or None

    async def _tracked(self, commit: str) -> list[Tracked]:
        return parse_tree(await self._outbox.git("ls-tree", "-r", "-z", commit))

    def _refuse(self, path: str, reason: str) -> NoReturn:
        raise Problem(f"`{plain(self._mask(path))}` {reason}")


def _batches(objects: list[_Object]) -> Iterator[list[_Object]]:
    batch: list[_Object] = []
    size = 0
    for each in objects:
        batch.append(each)
        if (size := size + each.size) >= _BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
