"""What a commit needs besides its own objects: submodules are fetched, and Git LFS is named."""

import posixpath

from bot.workspace.git.command import GitFailed
from bot.workspace.git.trees import Tracked, tracked
from bot.workspace.mirrors.gitmodules import Gitmodules, Submodule
from bot.workspace.mirrors.lfs_pointers import pointers_in
from bot.workspace.mirrors.submodule_fetching import Submodules
from bot.workspace.mirrors.submodule_sources import Forbidden
from bot.workspace.wording import paths_named, plain

_MOST_SUBMODULES = 200
_MOST_NAMED = 10


class Extras:
    def __init__(self, fetcher: Submodules) -> None:
        self._fetcher = fetcher
        self.submodules: list[Submodule] = []
        """Those that are ready to check out, each after its parent."""
        self._failures: list[str] = []
        self._pointers: list[str] = []

    @property
    def notes(self) -> list[str]:
        notes = self._failures[:_MOST_NAMED]
        if more := self._failures[_MOST_NAMED:]:
            notes.append(f"{len(more)} more submodules are empty too.")
        if count := len(self._pointers):
            which = "this file is a pointer" if count == 1 else f"these {count} files are pointers"
            names = paths_named(self._pointers, _MOST_NAMED)
            notes.append(f"Git LFS content is not fetched: {which}: {names}.")
        return notes

    async def gather(self, commit: str, url: str, parent: str = "") -> None:
        """`url` is where the commit came from, and `parent` where it is checked out."""
        mirror = self._fetcher.mirror
        tree = await tracked(mirror, commit)
        self._pointers += [posixpath.join(parent, path) for path in await pointers_in(mirror, tree)]
        if links := [entry for entry in tree if entry.is_submodule]:
            declared = await Gitmodules.read(mirror, commit, url)
            for link in links:
                await self._follow(link, declared, parent)

    async def _follow(self, link: Tracked, declared: Gitmodules, parent: str) -> None:
        path = posixpath.join(parent, link.path)
        try:
            if len(self.submodules) + len(self._failures) >= _MOST_SUBMODULES:
                raise Forbidden(f"only {_MOST_SUBMODULES} are fetched")
            submodule = declared.submodule(link.path, link.id, parent)
            await self._fetcher.fetch(submodule, declared.holder)
        except (Forbidden, GitFailed) as reason:
            self._failures.append(f"The submodule `{plain(path)}` is empty: {plain(str(reason))}.")
        else:
            self.submodules.append(submodule)
            await self.gather(link.id, submodule.url, path)
