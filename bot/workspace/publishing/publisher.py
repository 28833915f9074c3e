"""Takes a thread's work from its workspace to its own branch on the remote."""

import hashlib
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.git import refs
from bot.workspace.git.command import GitFailed
from bot.workspace.git.remote import Remote, explained_as
from bot.workspace.mirrors.mirror import Mirror
from bot.workspace.publishing.caveats import caveats
from bot.workspace.publishing.ci_files import changed_ci
from bot.workspace.publishing.others_commits import GuestBook
from bot.workspace.publishing.outbox import Outbox
from bot.workspace.publishing.ownership import PREFIX, Standing, survey
from bot.workspace.publishing.packer import UNATTRIBUTED, Authorship, Packer
from bot.workspace.publishing.preparation import Diverged, Preparation
from bot.workspace.sandbox.channel import Refused
from bot.workspace.sandbox.protocol import SandboxEnded
from bot.workspace.workspace import Workspace

__all__ = ["Destination", "Diverged", "Parcel", "Preview", "Publisher"]

_MAX_PATCH = 40_000
_TRIES = 3


@dataclass(frozen=True)
class Destination:
    url: str
    push_url: str | None
    branch: str
    base: str | None
    """The branch of `url` that the work is for. None, or one that is gone, is the default."""
    merged: str | None = None
    """The head of this thread's earlier pull request, which was merged, perhaps squashed."""


@dataclass(frozen=True)
class Preview:
    base: str
    summary: str
    """The stat and the start of the patch, from the merge base to the working files."""
    published: bool
    """Whether the remote branch already has all this work."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Parcel:
    commit: str
    base: str
    new: tuple[str, ...]
    """The commits that the push adds as ours, oldest first."""
    ci_files: tuple[str, ...]
    merged: int
    """How many commits of other people were merged in from the remote branch."""
    notes: tuple[str, ...] = ()
    """Sentences that the thread and the model must be told."""


class Publisher:
    """No tool may run in the workspace during a call that uses it. Any call may be cancelled."""

    def __init__(
        self,
        folder: Path,
        workspace: Workspace,
        mirror: Mirror,
        remote: Remote,
        destination: Destination,
        ours: Collection[str],
        secrets: Sequence[str],
    ) -> None:
        branch = self._branch = destination.branch
        if not (branch.startswith(PREFIX) and refs.is_branch_name(branch)):
            raise Problem(f"forkbot pushes only to branches named `{PREFIX}…`, not to `{branch}`.")
        key = hashlib.sha256(ascii((remote.url, branch)).encode()).hexdigest()[:16]
        self._outbox = Outbox(folder / f"{key}.git", mirror, remote, branch)
        self._guests = GuestBook(folder / f"{key}.guests", branch)
        self._workspace, self._mirror, self._url = workspace, mirror, remote.url
        self._base, self._ours = destination.base, frozenset(ours)
        self._merged, self._secrets = destination.merged, Secrets(secrets)

    async def preview(self) -> Preview:
        await self._mirror.refresh()
        async with self._standing() as standing, self._prepare(standing, writable=False) as clone:
            work = await clone.work("Uncommitted work")
            diff = partial(self._outbox.git, "diff-tree", "-r", "-M", work.fork, work.commit)
            stat = await diff("--stat=120", "--stat-count=100")
            # With room to spare, so that a secret is masked before it is cut.
            patch = await diff("--patch", max_bytes=_MAX_PATCH * 2)
            texts = (self._secrets.mask(part.decode(errors="replace")) for part in (stat, patch))
            summary = "\n".join(text[:_MAX_PATCH] for text in texts)
            published = await standing.is_published(work.commit)
            notes = await caveats(clone, work, self._base, await standing.foreign(work.commit))
        return Preview(standing.base, summary, published, notes)

    async def pack(self, message: str, authorship: Authorship = UNATTRIBUTED) -> Parcel:
        await self._mirror.refresh()
        async with (
            self._standing() as standing,
            self._prepare(standing, authorship, writable=True) as clone,
        ):
            work = await clone.work(message)
            await clone.commit(work.draft, work.commit)
            foreign = await standing.foreign(work.commit)
            notes = await caveats(clone, work, self._base, foreign)
            commit = await clone.merge(work.commit, foreign) if foreign else work.commit
            new = await self._guests.without_copies(standing, await standing.new(commit))
            ci_files = await changed_ci(standing, commit)
            await standing.remember(commit)
        return Parcel(commit, standing.base, tuple(new), tuple(ci_files), len(foreign), notes)

    async def catch_up(self, message: str) -> int:
        """Merge the commits that others pushed and the clone lacks. Returns how many."""
        await self._mirror.refresh()
        async with self._standing() as standing:
            if not await standing.others():
                return 0
            async with self._prepare(standing, writable=True) as clone:
                if foreign := await standing.foreign(await clone.head()):
                    draft = await clone.draft(message)
                    await clone.commit(draft, draft.commit)
                    for commit in await standing.undone(draft.commit, foreign):
                        await self._outbox.pin("revived", commit)
                    await clone.merge(draft.commit, foreign)
        return len(foreign)

    async def observe(self) -> None:
        """Record the commits that others have on the remote branch. The workspace is not used."""
        async with self._standing():
            pass

    async def push(self, commit: str) -> None:
        for tries_left in reversed(range(_TRIES)):
            async with self._standing() as standing:
                if commit not in await self._outbox.pinned("parcels"):
                    raise Problem("That commit is not ready to be pushed. Ask for the push again.")
                if await standing.is_published(commit):
                    return
                await self._refuse_taken_back(standing, None, commit)
                if foreign := await standing.foreign(commit):
                    async with self._prepare(standing, writable=True) as clone:
                        _, ref = await clone.offer(foreign)
                    text = f"Someone has just pushed to `{self._branch}`, so nothing was pushed."
                    raise Diverged(f"{text} Ask again, and their commits are merged in.", ref)
                failure = f"Cannot push `{self._branch}` to {self._url}"
                with explained_as(failure, self._secrets.mask):
                    await self._outbox.push_lfs(commit, standing.public)
                    try:
                        await self._outbox.push(commit, standing.tip)
                        return
                    except GitFailed as error:
                        if not (tries_left and "(stale info)" in error.said):
                            raise

    async def _refuse_taken_back(self, standing: Standing, merged: str | None, commit: str) -> None:
        await self._guests.refuse_taken_back(standing, commit, await self._mirror.tips(), merged)

    @asynccontextmanager
    async def _standing(self) -> AsyncIterator[Standing]:
        mask = self._secrets.mask
        try:
            async with self._outbox.held():
                with explained_as(f"Cannot reach {self._url}", mask):
                    tip = await self._outbox.fetch_tip()
                base, commit, upstream = await survey(self._mirror, self._base, self._branch)
                standing = Standing(self._outbox, base, commit, upstream, tip, self._ours)
                await self._guests.record(standing)
                yield standing
        except Refused as reason:
            raise Problem(mask(str(reason))) from None
        except (GitFailed, SandboxEnded, OSError) as error:
            cause = " ".join(mask(str(error)).split())
            raise Problem(f"Could not prepare the push ({cause}). Nothing is lost.") from None

    @asynccontextmanager
    async def _prepare(
        self, standing: Standing, authorship: Authorship = UNATTRIBUTED, *, writable: bool
    ) -> AsyncIterator[Preparation]:
        workspace, merged = self._workspace, None
        if self._merged:
            # Its branch is often deleted, and it may end in a commit that the clone never got.
            merged = (await self._mirror.fetch(self._merged)).commit
        pack = await self._outbox.pack(standing.tip)
        check = partial(self._refuse_taken_back, standing, merged)
        async with Packer.open(workspace.folders, pack, writable=writable) as packer:
            pushed = [commit for commit in (standing.tip, merged, standing.base_commit) if commit]
            packer.attribute(authorship, upstream=standing.upstream, pushed=pushed)
            yield Preparation(
                workspace, packer, standing, self._secrets, self._branch, merged, check
            )
