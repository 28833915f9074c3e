"""What a commit needs besides its own objects: submodules are fetched, and Git LFS is named.

A submodule's objects go into the mirror of the repository that uses it, so that clones and
checkpoints borrow them in the same way.
"""

import hashlib
import os
import posixpath
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bot.workspace.gate.rules import look_up
from bot.workspace.git import GitFailed, git
from bot.workspace.logins import Login
from bot.workspace.remote import LoginRefused, Remote
from bot.workspace.sources import Forbidden, Source, absolute, source_for

_FETCH_SECONDS = 900
_MOST_SUBMODULES = 200
_MOST_NAMED = 10
_POINTER = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER_SIZES = range(120, 1024)


@dataclass(frozen=True)
class Submodule:
    parent: str
    """The path of the submodule that holds it, or nothing."""
    name: str
    path: str
    """Within its parent."""
    url: str
    commit: str


class Extras:
    def __init__(
        self, mirror: Path, url: str, listed: Container[str], logins: Sequence[Login]
    ) -> None:
        """`url` is the repository's own, without credentials. The operator allows `listed`."""
        self._mirror = mirror
        self._url = url
        self._listed = listed
        self._logins = logins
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
            names = ", ".join(f"`{plain(path)}`" for path in self._pointers[:_MOST_NAMED])
            rest = " and more" if count > _MOST_NAMED else ""
            notes.append(f"Git LFS content is not fetched: {which}: {names}{rest}.")
        return notes

    async def gather(self, commit: str, url: str, parent: str = "") -> None:
        listing = os.fsdecode(await git(self._mirror, "ls-tree", "-r", "-z", commit))
        links = re.findall(r"(?:^|\0)160000 commit (\w+)\t([^\0]+)", listing)
        attributes = re.findall(r" blob (\w+)\t(?:[^\0]*/)?\.gitattributes\0", listing)
        if attributes and b"filter=lfs" in await self._read(attributes):
            self._pointers += [posixpath.join(parent, p) for p in await self._pointers_in(commit)]
        declared = await self._declared(commit) if links else {}
        for pinned, path in links:
            whole = posixpath.join(parent, path)
            try:
                name, address = self._admit(path, declared)
                submodule = Submodule(parent, name, path, absolute(address, url), pinned)
                await self._fetch(submodule, holder=url)
            except (Forbidden, GitFailed) as reason:
                note = f"The submodule `{plain(whole)}` is empty: {plain(str(reason))}."
                self._failures.append(note)
            else:
                self.submodules.append(submodule)
                await self.gather(pinned, submodule.url, whole)

    async def holds(self, declaring: str, path: str, pinned: str) -> bool:
        """Whether the submodule that one commit declares at a path can give that other commit."""
        try:
            name, address = self._admit(path, await self._declared(declaring))
            submodule = Submodule("", name, path, absolute(address, self._url), pinned)
            await self._fetch(submodule, holder=self._url)
        except (Forbidden, GitFailed):
            return False
        return True

    def _admit(self, path: str, declared: dict[str, tuple[str, str]]) -> tuple[str, str]:
        if len(self.submodules) + len(self._failures) >= _MOST_SUBMODULES:
            raise Forbidden(f"only {_MOST_SUBMODULES} are fetched")
        if path not in declared:
            raise Forbidden(".gitmodules gives no address for it")
        name, url = declared[path]
        # Git makes a folder of that name.
        if {"", ".", ".."} & set(re.split(r"[/\\]", name)) or not (name + url).isprintable():
            raise Forbidden("its name or address in .gitmodules is not valid")
        return name, url

    async def _declared(self, commit: str) -> dict[str, tuple[str, str]]:
        """The name and the address of each submodule, by its path."""
        options = ["-z", "--list", "--no-includes", f"--blob={commit}:.gitmodules"]
        try:
            listed = os.fsdecode(await git(self._mirror, "config", *options))
        except GitFailed:
            return {}
        values = dict(row.partition("\n")[::2] for row in listed.split("\0"))
        return {
            path: (found[1], url)
            for key, path in values.items()
            if (found := re.fullmatch(r"submodule\.(.*)\.path", key))
            and (url := values.get(f"submodule.{found[1]}.url"))
        }

    async def _fetch(self, submodule: Submodule, holder: str) -> None:
        url, commit = submodule.url, submodule.commit
        refs = f"refs/submodules/{hashlib.sha256(os.fsencode(url)).hexdigest()[:16]}"
        pin = f"{refs}/pinned/{commit}"
        if await self._has(pin):
            return
        source = await self._source(url, holder)
        try:
            with suppress(GitFailed):  # not every server hands over a commit by its id
                await self._download(source, refs, f"{commit}:{pin}")
            if not await self._has(pin):
                branches, tags = (f"+refs/{kind}/*:{refs}/{kind}/*" for kind in ("heads", "tags"))
                await self._download(source, refs, branches, tags)
        except LoginRefused:
            raise GitFailed(f"the token is expired or lacks access to {url}") from None
        except GitFailed as error:
            how = " without credentials" if source.anonymous else ""
            raise GitFailed(f"{url} cannot be fetched{how} ({error})") from None
        if not await self._has(commit):
            raise GitFailed(f"{url} has no commit {commit[:7]}")
        # A shallow source hands over commits without their history.
        await git(self._mirror, "rev-list", "--quiet", "--objects", commit, "--not", "--all")
        await git(self._mirror, "update-ref", pin, commit)

    async def _source(self, url: str, holder: str) -> Source:
        top, listed = self._url, self._listed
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
        options = ["--quiet", "--prune", "--no-tags", f"--negotiation-tip={refs}/*"]
        command = [*settings, "fetch", *options, "--no-write-fetch-head", "--", source.url]
        if source.anonymous:
            await git(self._mirror, *command, *refspecs, timeout=_FETCH_SECONDS, anonymous=True)
        else:
            remote = Remote(source.url, self._logins)
            await remote.read(self._mirror, *command, *refspecs, timeout=_FETCH_SECONDS)

    async def _has(self, name: str) -> bool:
        query = f"{name}\n".encode()
        return b" commit " in await git(self._mirror, "cat-file", "--batch-check", stdin=query)

    async def _pointers_in(self, commit: str) -> list[str]:
        listing = os.fsdecode(await git(self._mirror, "ls-tree", "-r", "-z", "--long", commit))
        files = re.findall(r" blob (\w+) +(\d+)\t([^\0]+)", listing)
        small = [(blob, path) for blob, size, path in files if int(size) in _POINTER_SIZES]
        printed = await self._read([blob for blob, _ in small])
        pointers = set(re.findall(rb"(?m)^(\w{40}) blob \d+\n" + re.escape(_POINTER), printed))
        return [path for blob, path in small if blob.encode() in pointers]

    async def _read(self, blobs: list[str]) -> bytes:
        query = "".join(f"{blob}\n" for blob in blobs).encode()
        return await git(self._mirror, "cat-file", "--batch", "--buffer", stdin=query)


def plain(text: str) -> str:
    """Text from a repository or a server, fit for one line of a post."""
    return "".join(c if c.isprintable() and c != "`" else "?" for c in text[:400])
