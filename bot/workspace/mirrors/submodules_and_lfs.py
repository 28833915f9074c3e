"""What a commit needs besides its own objects: its submodules, and its Git LFS content."""

import posixpath
from typing import NamedTuple

from bot.workspace.git.command import GitFailed
from bot.workspace.git.remote import Remote
from bot.workspace.git.trees import Tracked, tracked
from bot.workspace.mirrors.gitmodules import Gitmodules, Submodule
from bot.workspace.mirrors.lfs import LfsStore, is_elsewhere, pointers_in
from bot.workspace.mirrors.submodule_fetching import Submodules
from bot.workspace.mirrors.submodule_sources import Forbidden
from bot.workspace.wording import paths_named, plain

_MOST_SUBMODULES = 200
_MOST_NAMED = 10


class _Checkout(NamedTuple):
    commit: str
    url: str
    folder: str
    tree: list[Tracked]


class Extras:
    def __init__(self, fetcher: Submodules) -> None:
        self._fetcher = fetcher
        self.submodules: list[Submodule] = []
        """Those that are ready to check out, each after its parent."""
        self._failures: list[str] = []
        self._checkouts: list[_Checkout] = []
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
        self._checkouts.append(_Checkout(commit, url, parent, tree))
        if links := [entry for entry in tree if entry.is_submodule]:
            declared = await Gitmodules.read(mirror, commit, url)
            for link in links:
                await self._follow(link, declared, parent)

    async def fetch_lfs(self, store: LfsStore, remote: Remote) -> None:
        """Fetch the Git LFS content of what was gathered. `remote` is the repository's own.

        An LFS server can send git-lfs anywhere, so the operator must have named it.
        """
        fetcher = self._fetcher
        for commit, url, folder, tree in self._checkouts:
            pointers = await pointers_in(fetcher.mirror, tree)
            why: str | None = f"the operator does not list {plain(url)} in `submodules`"
            if not folder or url in fetcher.listed:
                source = Remote(url, fetcher.logins) if folder else remote
                why = await store.fetch([*filter(None, pointers.values())], source)
                if why and await is_elsewhere(fetcher.mirror, commit, url):
                    why += ", and forkbot does not follow `.lfsconfig` to another server"
            for path, pointer in pointers.items():
                if pointer is None:
                    self._note_missing("the pointer has an unusual form", folder, path)
                elif why and not store.has(pointer):
                    self._note_missing(why, folder, path)

    def _note_missing(self, why: str, folder: str, path: str) -> None:
        self._pointers.setdefault(why, []).append(posixpath.join(folder, path))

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
