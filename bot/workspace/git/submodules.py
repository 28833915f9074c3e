"""Where a submodule may be fetched from. Its address comes from anyone who can push a commit.

What a commit's `.gitmodules` declares. Anyone who can push a commit can write that.

Fetches a submodule's commit into the mirror of the repository that uses it.

Clones and checkpoints then borrow its objects in the same way as that repository's own.

What a commit needs besides its own objects: its submodules, and its Git LFS content.
"""

import hashlib
import os
import posixpath
import re
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from bot.problem import Problem
from bot.workspace.git.command import GitFailed, commit_named, git
from bot.workspace.git.fetching import Silent, SilentServers, stop_if_silent
from bot.workspace.git.lfs import LfsStore, is_elsewhere, pointers_in
from bot.workspace.git.refs import Tracked, tracked
from bot.workspace.git.remote import (
    TRANSFER_SECONDS,
    Login,
    LoginRefused,
    Remote,
    is_local,
    public_url,
)
from bot.workspace.proxy.hosts import as_address, is_plainly_private, is_public
from bot.workspace.proxy.rules import Resolve, look_up
from bot.workspace.remedies import paths_named, plain

_HOST = r"(?P<host>[a-z0-9][a-z0-9.-]*)"
_PATH = r"(?P<path>[\w.~+%/-]+)"
_WEB = re.compile(rf"(?P<server>https?://{_HOST}(?::(?P<port>\d+))?)/{_PATH}", re.ASCII | re.I)
_OTHER_FORMS = [
    re.compile(rf"(?:ssh|git|http)://(?:[\w.-]+@)?{_HOST}/{_PATH}", re.ASCII | re.I),
    re.compile(rf"(?:[\w.-]+@)?{_HOST}:(?!//)/?{_PATH}", re.ASCII | re.I),
]


class Forbidden(Problem):
    """The text is the reason, for the catcher to put in context."""


@dataclass(frozen=True)
class Source:
    url: str
    anonymous: bool
    """Whether git must run without the operator's credentials and settings."""
    pinned: str | None = None
    """The checked addresses, so that a second look-up cannot give others. In curl's form."""


def absolute(url: str, holder: str) -> str:
    """An address from `.gitmodules`, without credentials. `holder` is where that file came from."""
    if not url.startswith(("./", "../")):
        return public_url(url)
    server = re.match(r"\w+://[^/]*/|[^/]*:/?|/|", holder)
    assert server
    path = posixpath.normpath(f"/{holder[server.end() :]}/{url}")
    return server[0] + path.lstrip("/")


async def source_for(
    url: str, *, holder: str, top: str, listed: Container[str], resolve: Resolve
) -> Source:
    """`top` is the configured repository, and `listed` what the operator allows for it."""
    if url in listed:
        return Source(url, anonymous=False)
    if is_local(url) or url.startswith("file://"):
        return _neighbour(url, holder)

    web, own = _WEB.fullmatch(url), _WEB.fullmatch(top)
    if web and own and web["server"].lower() == own["server"].lower():
        return Source(url, anonymous=True)
    if not (web and url.startswith("https://") and web["port"] in (None, "443")):
        web = next(filter(None, (form.fullmatch(url) for form in _OTHER_FORMS)), None)
    if not web:
        raise Forbidden("only HTTPS on its usual port is allowed")
    return await _public(web["host"].lower(), web["path"], resolve)


def _neighbour(url: str, holder: str) -> Source:
    path, beside = (posixpath.normpath(text.removeprefix("file://")) for text in (url, holder))
    if not beside.startswith("/") or posixpath.dirname(path) != posixpath.dirname(beside):
        raise Forbidden("only a local repository may name a local path, and only one beside it")
    return Source(path, anonymous=True)


async def _public(host: str, path: str, resolve: Resolve) -> Source:
    # Curl reads a name such as 0x7f.1 as an address, whatever a look-up says.
    if is_plainly_private(host) or as_address(host) or not re.search(r"\.[a-z][\w-]*$", host):
        raise Forbidden(f"{host} is not the name of a public host")
    addresses = await resolve(host)
    if not addresses:
        raise Forbidden(f"{host} does not resolve")
    if not all(map(is_public, addresses)):
        raise Forbidden(f"{host} has a private address")
    spelled = (f"[{address}]" if address.version == 6 else str(address) for address in addresses)
    return Source(f"https://{host}/{path}", True, f"{host}:443:{','.join(spelled)}")


@dataclass(frozen=True)
class Submodule:
    parent: str
    """The path of the submodule that holds it, or nothing."""
    name: str
    path: str
    """Within its parent."""
    url: str
    commit: str


@dataclass(frozen=True)
class Gitmodules:
    holder: str
    """The address of the repository that the file came from."""
    by_path: Mapping[str, tuple[str, str]]
    """The name and the address of each submodule."""

    @classmethod
    async def read(cls, mirror: Path, commit: str, holder: str) -> Self:
        options = ["-z", "--list", "--no-includes", f"--blob={commit}:.gitmodules"]
        try:
            listed = os.fsdecode(await git(mirror, "config", *options))
        except GitFailed:
            return cls(holder, {})
        values = dict(row.partition("\n")[::2] for row in listed.split("\0"))
        by_path = {
            path: (found[1], url)
            for key, path in values.items()
            if (found := re.fullmatch(r"submodule\.(.*)\.path", key))
            and (url := values.get(f"submodule.{found[1]}.url"))
        }
        return cls(holder, by_path)

    def submodule(self, path: str, commit: str, parent: str = "") -> Submodule:
        """Raises `Forbidden`."""
        if path not in self.by_path:
            raise Forbidden(".gitmodules gives no address for it")
        name, url = self.by_path[path]
        # Git makes a folder of that name.
        if {"", ".", ".."} & set(re.split(r"[/\\]", name)) or not (name + url).isprintable():
            raise Forbidden("its name or address in .gitmodules is not valid")
        return Submodule(parent, name, path, absolute(url, self.holder), commit)


@dataclass(frozen=True)
class Submodules:
    mirror: Path
    url: str
    """The repository's own, without credentials."""
    listed: Container[str]
    """The addresses that the operator allows."""
    logins: Sequence[Login]
    silent: SilentServers

    async def can_give(self, declaring: str, path: str, commit: str) -> bool:
        """Whether the submodule that one commit declares at a path has that other commit."""
        declared = await Gitmodules.read(self.mirror, declaring, self.url)
        try:
            await self.fetch(declared.submodule(path, commit), holder=self.url)
        except (Forbidden, GitFailed):
            return False
        return True

    async def fetch(self, submodule: Submodule, holder: str) -> None:
        """Raises `Forbidden` or `GitFailed`."""
        url, commit = submodule.url, submodule.commit
        refs = f"refs/submodules/{hashlib.sha256(os.fsencode(url)).hexdigest()[:16]}"
        pin = f"{refs}/pinned/{commit}"
        if await commit_named(self.mirror, pin):
            return
        source = await self._source(url, holder)
        try:
            self.silent.raise_for(source.url)
            with suppress(GitFailed):  # not every server hands over a commit by its id
                await self._download(source, refs, f"{commit}:{pin}")
            if not await commit_named(self.mirror, pin):
                branches, tags = (f"+refs/{kind}/*:{refs}/{kind}/*" for kind in ("heads", "tags"))
                await self._download(source, refs, branches, tags)
        except Silent as error:
            self.silent.add(source.url)
            raise GitFailed(f"{url} cannot be fetched ({error})") from None
        except LoginRefused:
            raise GitFailed(f"the token is expired or lacks access to {url}") from None
        except GitFailed as error:
            how = " without credentials" if source.anonymous else ""
            raise GitFailed(f"{url} cannot be fetched{how} ({error})") from None
        if not await commit_named(self.mirror, commit):
            raise GitFailed(f"{url} has no commit {commit[:7]}")
        # A shallow source hands over commits without their history.
        await git(self.mirror, "rev-list", "--quiet", "--objects", commit, "--not", "--all")
        await git(self.mirror, "update-ref", pin, commit)

    async def _source(self, url: str, holder: str) -> Source:
        top, listed = self.url, self.listed
        try:
            return await source_for(url, holder=holder, top=top, listed=listed, resolve=look_up)
        except Forbidden as reason:
            raise Forbidden(
                f"{url} is not fetched unless the operator lists it in `submodules` ({reason})"
            ) from None

    async def _download(self, source: Source, refs: str, *refspecs: str) -> None:
        settings = []
        if source.anonymous:
            settings += ["-c", "http.followRedirects=false"]
        if source.pinned:
            settings += ["-c", f"http.curloptResolve={source.pinned}"]
        # The server learns of no commits but those that came from it.
        options = ["--progress", "--prune", "--no-tags", f"--negotiation-tip={refs}/*"]
        command = [*settings, "fetch", *options, "--no-write-fetch-head", "--", source.url]
        remote = Remote(source.url, self.logins)
        run = partial(git, anonymous=True) if source.anonymous else remote.read
        await run(self.mirror, *command, *refspecs, timeout=TRANSFER_SECONDS, report=stop_if_silent)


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
