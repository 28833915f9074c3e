"""What a commit needs besides its own objects: its submodules, and its Git LFS content."""

import posixpath

from bot.workspace.git.command import GitFailed
from bot.workspace.git.remote import Remote
from bot.workspace.git.trees import Tracked, tracked
from bot.workspace.mirrors.gitmodules import Gitmodules, Submodule
from bot.workspace.mirrors.lfs import LfsStore, pointers_in
from bot.workspace.mirrors.submodule_fetching import Submodules
from bot.workspace.mirrors.submodule_sources import Forbidden
from bot.workspace.wording import paths_named, plain

_MOST_SUBMODULES = 200
_MOST_NAMED = 10


class Extras:
    def __init__(self, fetcher: Submodules, remote: Remote) -> None:
        self._remote = remote
        self._fetcher = fetcher
        self.submodules: list[Submodule] = []
        """Those that are ready to check out, each after its parent."""
        self._failures: list[str] = []
        self._pointers: dict[str, list[str]] = {}
        """The files whose Git LFS content is missing, by the reason."""

    @property
    def notes(self) -> list[str]:
        notes = self._failures[:_MOST_NAMED]
        if more := self._failures[_MOST_NAMED:]:
            notes.append(f"{len(more)} more submodules are empty too.")
        for why, paths in self._pointers.items():
            count, names = len(paths), paths_named(paths, _MOST_NAMED)
            which = "This file is a pointer" if count == 1 else f"These {count} files are pointers"
            notes.append(f"Git LFS content is missing, because {why}. {which}: {names}.")
        return notes

    async def gather(self, commit: str, url: str, parent: str = "") -> None:
        """`url` is where the commit came from, and `parent` where it is checked out."""
        mirror = self._fetcher.mirror
        tree = await tracked(mirror, commit)
        await self._fetch_lfs(tree, url, parent)
        if links := [entry for entry in tree if entry.is_submodule]:
            declared = await Gitmodules.read(mirror, commit, url)
            for link in links:
                await self._follow(link, declared, parent)

    async def _fetch_lfs(self, tree: list[Tracked], url: str, parent: str) -> None:
        """An LFS server can send git-lfs anywhere, so the operator must have named it."""
        fetcher, store = self._fetcher, LfsStore(self._fetcher.mirror)
        pointers = await pointers_in(fetcher.mirror, tree)
        why: str | None = f"the operator does not list {plain(url)} in `submodules`"
        if not parent or url in fetcher.listed:
            remote = Remote(url, fetcher.logins) if parent else self._remote
            why = await store.fetch(pointers.values(), remote)
            if why and any(entry.path == ".lfsconfig" for entry in tree):
                why += ", and forkbot does not follow `.lfsconfig`"
        for path, pointer in pointers.items():
            if why and not store.has(pointer):
                self._pointers.setdefault(why, []).append(posixpath.join(parent, path))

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
