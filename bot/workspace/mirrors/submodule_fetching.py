"""Fetches a submodule's commit into the mirror of the repository that uses it.

Clones and checkpoints then borrow its objects in the same way as that repository's own.
"""

import hashlib
import os
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bot.workspace.gate.rules import look_up
from bot.workspace.git.bare import commit_named
from bot.workspace.git.command import GitFailed, git
from bot.workspace.git.logins import Login
from bot.workspace.git.remote import TRANSFER_SECONDS, LoginRefused, Remote
from bot.workspace.mirrors.downloads import Silent, SilentServers, stop_if_silent
from bot.workspace.mirrors.gitmodules import Gitmodules, Submodule
from bot.workspace.mirrors.submodule_sources import Forbidden, Source, source_for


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
