"""Takes a thread's work from its workspace to its own branch on the remote.

A commit is drafted in a sandbox and checked in the outbox, and only then does the clone get it.
"""

import hashlib
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bot.problem import Problem
from bot.workspace import refs
from bot.workspace.channel import Refused
from bot.workspace.ci import changed_ci
from bot.workspace.git import GitFailed
from bot.workspace.inspection import Inspection
from bot.workspace.mirror import Mirror
from bot.workspace.outbox import Outbox
from bot.workspace.packing import Draft, Packer
from bot.workspace.remote import Remote, explained_as
from bot.workspace.sandbox import SandboxEnded
from bot.workspace.standing import PREFIX, Standing, survey
from bot.workspace.workspace import Workspace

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


class Diverged(Problem):
    """Others pushed commits to the branch. The clone has them under the name `ref`."""

    def __init__(self, text: str, ref: str) -> None:
        super().__init__(text)
        self.ref = ref


class Publisher:
    """No tool may run in the workspace during a call."""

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
        self._workspace, self._mirror, self._url = workspace, mirror, remote.url
        self._base, self._ours = destination.base, frozenset(ours)
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    async def preview(self) -> Preview:
        await self._mirror.update()
        async with self._standing() as standing, self._packer(standing, writable=False) as packer:
            draft, fork = await self._draft(packer, standing, "Uncommitted work")
            diff = partial(self._outbox.git, "diff-tree", "-r", "-M", fork, draft.commit)
            stat = await diff("--stat=120", "--stat-count=100")
            # With room to spare, so that a secret is masked before it is cut.
            patch = await diff("--patch", max_bytes=_MAX_PATCH * 2)
            texts = (self._mask(part.decode(errors="replace")) for part in (stat, patch))
            summary = "\n".join(text[:_MAX_PATCH] for text in texts)
            published = await standing.is_published(draft.commit)
        return Preview(standing.base, summary, published)

    async def pack(self, message: str) -> Parcel:
        await self._mirror.update()
        async with self._standing() as standing, self._packer(standing, writable=True) as packer:
            draft, _ = await self._draft(packer, standing, message)
            await self._inspect(standing, draft.commit)
            if draft.commit != draft.head:
                await packer.commit(draft)
            commit = draft.commit
            if foreign := await standing.foreign(commit):
                commit = await self._merge(packer, standing, commit, foreign)
            new, ci_files = await standing.new(commit), await changed_ci(standing, commit)
            await standing.remember(commit)
        return Parcel(commit, standing.base, tuple(new), tuple(ci_files), len(foreign))

    async def catch_up(self, message: str) -> int:
        """Merge the commits that others pushed and the clone lacks. Returns how many."""
        await self._mirror.update()
        async with self._standing() as standing, self._packer(standing, writable=True) as packer:
            draft = await packer.draft(message, base=standing.base_commit, tip=standing.tip)
            await self._take_in(packer, standing, draft.commit)
            if foreign := await standing.foreign(draft.commit):
                await packer.commit(draft)
                await self._merge(packer, standing, draft.commit, foreign)
        return len(foreign)

    async def push(self, commit: str) -> None:
        for tries_left in reversed(range(_TRIES)):
            async with self._standing() as standing:
                if commit not in await self._outbox.pinned("parcels"):
                    raise Problem("That commit is not ready to be pushed. Ask for the push again.")
                if await standing.is_published(commit):
                    return
                if foreign := await standing.foreign(commit):
                    async with self._packer(standing, writable=True) as packer:
                        _, ref = await self._offer(packer, standing, foreign)
                    text = f"Someone has just pushed to `{self._branch}`, so nothing was pushed."
                    raise Diverged(f"{text} Ask again, and their commits are merged in.", ref)
                with explained_as(f"Cannot push `{self._branch}` to {self._url}", self._mask):
                    try:
                        await self._outbox.push(commit, standing.tip)
                        return
                    except GitFailed as error:
                        if not (tries_left and "(stale info)" in error.said):
                            raise

    async def _draft(self, packer: Packer, standing: Standing, message: str) -> tuple[Draft, str]:
        """And its merge base."""
        base, start = standing.base_commit, self._workspace.folders.start.commit
        draft = await packer.draft(message, base=base, tip=standing.tip)
        await self._take_in(packer, standing, draft.commit)
        forks = await self._outbox.lines("merge-base", base, draft.commit, codes=(0, 1))
        if not forks:
            raise Problem(f"This work shares no history with `{standing.base}`. Rebase it first.")
        ends = (f"{commit}^{{tree}}" for commit in (draft.commit, start, forks[0], base))
        tree, first, *upstream = await self._outbox.lines("rev-parse", *ends)
        if tree == first:
            raise Problem("There is nothing to push: this thread has changed no file.")
        if tree in upstream:
            raise Problem(f"There is nothing to push: `{standing.base}` has all these changes.")
        return draft, forks[0]

    async def _take_in(self, packer: Packer, standing: Standing, commit: str) -> None:
        known = [self._workspace.folders.start.commit, *standing.public]
        await self._outbox.take_in(await packer.export(commit, known))
        await Inspection(standing, commit, self._mask).weigh()

    async def _inspect(self, standing: Standing, commit: str) -> None:
        listed, start = self._workspace.outfit.submodules, self._workspace.folders.start.commit
        is_public = partial(self._mirror.has_submodule_commit, standing.base_commit, listed)
        await Inspection(standing, commit, self._mask).run(self._secrets, start, is_public)

    async def _merge(
        self, packer: Packer, standing: Standing, commit: str, foreign: list[str]
    ) -> str:
        theirs, ref = await self._offer(packer, standing, foreign)
        try:
            merge = await packer.merge(commit, theirs, f"Merge what was pushed to {self._branch}")
            await self._take_in(packer, standing, merge.commit)
            await self._inspect(standing, merge.commit)
            await packer.check_out(merge)
        except Refused as reason:
            raise Diverged(
                f"Someone else pushed commits to `{self._branch}` that cannot be merged as they "
                f"are ({self._mask(str(reason))}). Ask the agent to merge `{ref}`.",
                ref,
            ) from None
        return merge.commit

    async def _offer(
        self, packer: Packer, standing: Standing, foreign: list[str]
    ) -> tuple[str, str]:
        """Give the clone what others pushed. Returns the commit, and its name there."""
        theirs, ref = await standing.to_merge(foreign), f"pushed/{self._branch}"
        await packer.name(f"refs/remotes/{ref}", theirs)
        return theirs, ref

    @asynccontextmanager
    async def _standing(self) -> AsyncIterator[Standing]:
        try:
            async with self._outbox.held():
                with explained_as(f"Cannot reach {self._url}", self._mask):
                    tip = await self._outbox.fetch_tip()
                base, commit, upstream = await survey(self._mirror, self._base, self._branch)
                yield Standing(self._outbox, base, commit, upstream, tip, self._ours)
        except Refused as reason:
            raise Problem(self._mask(str(reason))) from None
        except (GitFailed, SandboxEnded, OSError) as error:
            cause = " ".join(self._mask(str(error)).split())
            raise Problem(f"Could not prepare the push ({cause}). Nothing is lost.") from None

    @asynccontextmanager
    async def _packer(self, standing: Standing, *, writable: bool) -> AsyncIterator[Packer]:
        pack = await self._outbox.pack(standing.tip)
        async with Packer.open(self._workspace.folders, pack, writable=writable) as packer:
            yield packer

    def _mask(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text
