"""Fetches what a commit needs besides its own objects: its submodules and its Git LFS content.

A submodule's commit goes into the mirror of the repository that uses it. Clones and checkpoints
then borrow its objects in the same way as that repository's own.

Anyone who can push a commit can write `.gitmodules`, so each address in it is checked first.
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

from bot.git_urls import Login, is_local, public_url
from bot.phrases import paths_named, plain
from bot.problem import Problem
from bot.workspace.git.command import GitFailed, commit_named, git
from bot.workspace.git.fetching import ServerSilent, SilentServers, stop_if_silent
from bot.workspace.git.lfs import LfsStore, names_another_server, pointers_in
from bot.workspace.git.refs import Tracked, list_tree
from bot.workspace.git.remote import TRANSFER_SECONDS, LoginRefused, Remote
from bot.workspace.proxy.hosts import as_address, is_plainly_private, is_public
from bot.workspace.proxy.rules import Resolve, look_up

_HOST = r"(?P<host>[a-z0-9][a-z0-9.-]*)"
_PATH = r"(?P<path>[\w.~+%/-]+)"
_WEB_URL = re.compile(rf"(?P<server>https?://{_HOST}(?::(?P<port>\d+))?)/{_PATH}", re.ASCII | re.I)
_OTHER_URL_FORMS = [
    re.compile(rf"(?:ssh|git|http)://(?:[\w.-]+@)?{_HOST}/{_PATH}", re.ASCII | re.I),
    re.compile(rf"(?:[\w.-]+@)?{_HOST}:(?!//)/?{_PATH}", re.ASCII | re.I),
]
_MAX_SUBMODULES = 200
_MAX_NAMED = 10


class SubmoduleRefused(Problem):
    """A submodule may not be fetched. The message is the reason, as part of a sentence."""


@dataclass(frozen=True)
class Submodule:
    """A submodule, at the commit that its parent records."""

    parent: str
    """The path of the submodule that contains this one. It is empty at the top level."""
    name: str
    path: str
    """The path within the parent."""
    url: str
    commit: str


@dataclass(frozen=True)
class Extras:
    """The submodules that a clone of a commit can check out, and sentences on what it lacks."""

    submodules: list[Submodule]
    notes: list[str]


@dataclass(frozen=True)
class Gitmodules:
    """The contents of a commit's `.gitmodules`."""

    parent_url: str
    """The address of the repository that the file came from."""
    by_path: Mapping[str, tuple[str, str]]
    """The name and the address of each submodule."""

    @classmethod
    async def read(cls, mirror: Path, commit: str, parent_url: str) -> Self:
        """Read the file from a commit. A missing or malformed one declares nothing."""
        options = ["-z", "--list", "--no-includes", f"--blob={commit}:.gitmodules"]
        try:
            listed = os.fsdecode(await git(mirror, "config", *options))
        except GitFailed:
            return cls(parent_url, {})
        values = dict(row.partition("\n")[::2] for row in listed.split("\0"))
        by_path = {
            path: (found[1], url)
            for key, path in values.items()
            if (found := re.fullmatch(r"submodule\.(.*)\.path", key))
            and (url := values.get(f"submodule.{found[1]}.url"))
        }
        return cls(parent_url, by_path)

    def submodule(self, path: str, commit: str, parent: str = "") -> Submodule:
        """Return the submodule at a path. Raise `SubmoduleRefused` if its entry is not valid."""
        if path not in self.by_path:
            raise SubmoduleRefused(".gitmodules gives no address for it")
        name, url = self.by_path[path]
        # Git makes a folder of that name.
        if {"", ".", ".."} & set(re.split(r"[/\\]", name)) or not (name + url).isprintable():
            raise SubmoduleRefused("its name or address in .gitmodules is not valid")
        return Submodule(parent, name, path, absolute_url(url, self.parent_url), commit)


@dataclass(frozen=True)
class SubmoduleSource:
    """An address from which a submodule may be fetched, and how."""

    url: str
    anonymous: bool
    """Whether git must run without the operator's credentials and settings."""
    curl_resolve: str | None = None
    """The checked IP addresses in curl's `resolve` form, so that no second look-up gives others."""


@dataclass(frozen=True)
class SubmoduleFetcher:
    """Fetches submodules' commits into a repository's mirror."""

    mirror: Path
    url: str
    """The repository's own address, without credentials."""
    listed: Container[str]
    """The addresses that the operator allows."""
    logins: Sequence[Login]
    silent_servers: SilentServers

    async def has_commit(self, declaring: str, path: str, commit: str) -> bool:
        """Return whether `commit` can be fetched from the submodule at `path` in `declaring`."""
        declared = await Gitmodules.read(self.mirror, declaring, self.url)
        try:
            await self.fetch(declared.submodule(path, commit), parent_url=self.url)
        except (SubmoduleRefused, GitFailed):
            return False
        return True

    async def fetch(self, submodule: Submodule, parent_url: str) -> None:
        """Fetch and pin a submodule's commit. Raise `SubmoduleRefused` or `GitFailed`."""
        url, commit = submodule.url, submodule.commit
        refs = f"refs/submodules/{hashlib.sha256(os.fsencode(url)).hexdigest()[:16]}"
        pin = f"{refs}/pinned/{commit}"
        if await commit_named(self.mirror, pin):
            return
        source = await self._source(url, parent_url)
        try:
            self.silent_servers.raise_if_silent(source.url)
            with suppress(GitFailed):  # not every server sends a commit by its id
                await self._download(source, refs, f"{commit}:{pin}")
            if not await commit_named(self.mirror, pin):
                branches, tags = (f"+refs/{kind}/*:{refs}/{kind}/*" for kind in ("heads", "tags"))
                await self._download(source, refs, branches, tags)
        except ServerSilent as error:
            self.silent_servers.add(source.url)
            raise GitFailed(f"{url} cannot be fetched ({error})") from None
        except LoginRefused as refusal:
            if refusal.is_for_issued_token:
                raise GitFailed(f"{url} cannot be fetched ({refusal.advice})") from None
            raise GitFailed(f"the token is expired or lacks access to {url}") from None
        except GitFailed as error:
            how = " without credentials" if source.anonymous else ""
            raise GitFailed(f"{url} cannot be fetched{how} ({error})") from None
        if not await commit_named(self.mirror, commit):
            raise GitFailed(f"{url} has no commit {commit[:7]}")
        # A shallow source sends commits without their history.
        await git(self.mirror, "rev-list", "--quiet", "--objects", commit, "--not", "--all")
        await git(self.mirror, "update-ref", pin, commit)

    async def _source(self, url: str, parent_url: str) -> SubmoduleSource:
        try:
            return await source_for(
                url,
                parent_url=parent_url,
                repository_url=self.url,
                listed=self.listed,
                resolve=look_up,
            )
        except SubmoduleRefused as reason:
            raise SubmoduleRefused(
                f"{url} is not fetched unless the operator lists it in `submodules` ({reason})"
            ) from None

    async def _download(self, source: SubmoduleSource, refs: str, *refspecs: str) -> None:
        settings = []
        if source.anonymous:
            settings += ["-c", "http.followRedirects=false"]
        if source.curl_resolve:
            settings += ["-c", f"http.curloptResolve={source.curl_resolve}"]
        # The server learns of no commits but those that came from it.
        options = ["--progress", "--prune", "--no-tags", f"--negotiation-tip={refs}/*"]
        command = [*settings, "fetch", *options, "--no-write-fetch-head", "--", source.url]
        remote = Remote(source.url, self.logins)
        run = partial(git, anonymous=True) if source.anonymous else remote.read
        await run(self.mirror, *command, *refspecs, timeout=TRANSFER_SECONDS, report=stop_if_silent)


class _Checkout(NamedTuple):
    commit: str
    url: str
    folder: str
    tree: list[Tracked]


class CommitExtras:
    """Fetches a commit's submodules and Git LFS content, and notes what is missing."""

    def __init__(self, fetcher: SubmoduleFetcher) -> None:
        self._fetcher = fetcher
        self.submodules: list[Submodule] = []
        """The submodules that are ready to check out, each after its parent."""
        self._failures: list[str] = []
        self._checkouts: list[_Checkout] = []
        self._missing_lfs: dict[str, list[str]] = {}
        """The files whose Git LFS content is missing, by the reason."""

    @property
    def notes(self) -> list[str]:
        """Sentences that say what could not be fetched, and why."""
        notes = self._failures[:_MAX_NAMED]
        if more := self._failures[_MAX_NAMED:]:
            notes.append(f"{len(more)} more submodules are empty too.")
        for reason, paths in self._missing_lfs.items():
            count, names = len(paths), paths_named(paths, _MAX_NAMED)
            which = "This file is a pointer" if count == 1 else f"These {count} files are pointers"
            notes.append(f"Git LFS content is missing, because {reason}. {which}: {names}.")
        return notes

    async def fetch_submodules(self, commit: str, url: str, parent: str = "") -> None:
        """Fetch a commit's submodules, recursively.

        `url` is where the commit came from, and `parent` is where it is checked out.
        """
        mirror = self._fetcher.mirror
        tree = await list_tree(mirror, commit)
        self._checkouts.append(_Checkout(commit, url, parent, tree))
        if links := [entry for entry in tree if entry.is_submodule]:
            declared = await Gitmodules.read(mirror, commit, url)
            for link in links:
                await self._fetch_submodule(link, declared, parent)

    async def fetch_lfs(self, store: LfsStore, remote: Remote) -> None:
        """Fetch the Git LFS content of the commit, from `remote`, and of its submodules.

        An LFS server can send git-lfs anywhere, so the operator must have listed a submodule.
        """
        fetcher = self._fetcher
        for commit, url, folder, tree in self._checkouts:
            pointers = await pointers_in(fetcher.mirror, tree)
            reason: str | None = f"the operator does not list {plain(url)} in `submodules`"
            if not folder or url in fetcher.listed:
                source = Remote(url, fetcher.logins) if folder else remote
                reason = await store.fetch([*filter(None, pointers.values())], source)
                if reason and await names_another_server(fetcher.mirror, commit, url):
                    reason += ", and forkbot does not follow `.lfsconfig` to another server"
            for path, pointer in pointers.items():
                if pointer is None:
                    self._note_missing("the pointer has an unusual form", folder, path)
                elif reason and not store.has(pointer):
                    self._note_missing(reason, folder, path)

    def _note_missing(self, reason: str, folder: str, path: str) -> None:
        self._missing_lfs.setdefault(reason, []).append(posixpath.join(folder, path))

    async def _fetch_submodule(self, link: Tracked, declared: Gitmodules, parent: str) -> None:
        path = posixpath.join(parent, link.path)
        try:
            if len(self.submodules) + len(self._failures) >= _MAX_SUBMODULES:
                raise SubmoduleRefused(f"only {_MAX_SUBMODULES} are fetched")
            submodule = declared.submodule(link.path, link.id, parent)
            await self._fetcher.fetch(submodule, declared.parent_url)
        except (SubmoduleRefused, GitFailed) as reason:
            self._failures.append(f"The submodule `{plain(path)}` is empty: {plain(str(reason))}.")
        else:
            self.submodules.append(submodule)
            await self.fetch_submodules(link.id, submodule.url, path)


def absolute_url(url: str, parent_url: str) -> str:
    """Resolve an address in `.gitmodules` against its repository's, and drop any credentials."""
    if not url.startswith(("./", "../")):
        return public_url(url)
    server = re.match(r"\w+://[^/]*/|[^/]*:/?|/|", parent_url)
    assert server
    path = posixpath.normpath(f"/{parent_url[server.end() :]}/{url}")
    return server[0] + path.lstrip("/")


async def source_for(
    url: str, *, parent_url: str, repository_url: str, listed: Container[str], resolve: Resolve
) -> SubmoduleSource:
    """Return how a submodule's address may be fetched, or raise `SubmoduleRefused`.

    `parent_url` is the repository that declares the submodule, `repository_url` is the configured
    repository, and `listed` holds the addresses that the operator allows for it.
    """
    if url in listed:
        return SubmoduleSource(url, anonymous=False)
    if is_local(url) or url.startswith("file://"):
        return _sibling_source(url, parent_url)

    web, own = _WEB_URL.fullmatch(url), _WEB_URL.fullmatch(repository_url)
    if web and own and web["server"].lower() == own["server"].lower():
        return SubmoduleSource(url, anonymous=True)
    if not (web and url.startswith("https://") and web["port"] in (None, "443")):
        web = next(filter(None, (form.fullmatch(url) for form in _OTHER_URL_FORMS)), None)
    if not web:
        raise SubmoduleRefused("only HTTPS on its usual port is allowed")
    return await _public_source(web["host"].lower(), web["path"], resolve)


def _sibling_source(url: str, parent_url: str) -> SubmoduleSource:
    """Allow a local path only if it is in the same folder as its parent repository."""
    path, beside = (posixpath.normpath(text.removeprefix("file://")) for text in (url, parent_url))
    if not beside.startswith("/") or posixpath.dirname(path) != posixpath.dirname(beside):
        raise SubmoduleRefused(
            "only a local repository may name a local path, and only one beside it"
        )
    return SubmoduleSource(path, anonymous=True)


async def _public_source(host: str, path: str, resolve: Resolve) -> SubmoduleSource:
    """Allow anonymous HTTPS to a host only if all of its addresses are public."""
    # Curl reads a name such as 0x7f.1 as an address, whatever a look-up says.
    if is_plainly_private(host) or as_address(host) or not re.search(r"\.[a-z][\w-]*$", host):
        raise SubmoduleRefused(f"{host} is not the name of a public host")
    addresses = await resolve(host)
    if not addresses:
        raise SubmoduleRefused(f"{host} does not resolve")
    if not all(map(is_public, addresses)):
        raise SubmoduleRefused(f"{host} has a private address")
    spelled = (f"[{address}]" if address.version == 6 else str(address) for address in addresses)
    return SubmoduleSource(f"https://{host}/{path}", True, f"{host}:443:{','.join(spelled)}")
