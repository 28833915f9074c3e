"""Makes the commit to push: it is drafted in a sandbox, checked, and only then put in the clone.

What people would not expect of a push, in sentences for the thread and the model.

Takes a thread's work from its workspace to its own branch on the remote.
"""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.git import refs
from bot.workspace.git.command import GitFailed
from bot.workspace.git.mirror import Mirror
from bot.workspace.git.remote import Remote, explained_as
from bot.workspace.push.checks import Inspection, changed_ci
from bot.workspace.push.remote_branch import PREFIX, ForeignCommitLog, RemoteBranchState, survey
from bot.workspace.push.staging import UNATTRIBUTED, Authorship, Draft, Packer, StagingRepo
from bot.workspace.remedies import commits_named, paths_named
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.channel import RequestRefused
from bot.workspace.workspace import Workspace


class Diverged(Problem):
    """Others pushed commits to the branch. The clone has them under the name `ref`."""

    def __init__(self, text: str, ref: str) -> None:
        super().__init__(text)
        self.ref = ref


@dataclass(frozen=True)
class Work:
    draft: Draft
    commit: str
    """The draft's, or its replay on the base."""
    fork: str
    """Its merge base."""


@dataclass(frozen=True)
class Preparation:
    workspace: Workspace
    packer: Packer
    standing: RemoteBranchState
    secrets: Secrets
    branch: str
    merged: str | None
    refuse_taken_back: Callable[[str], Awaitable[None]]

    async def head(self) -> str:
        head = await self.packer.head()
        await self._take_in(head)
        return head

    async def draft(self, message: str) -> Draft:
        standing = self.standing
        draft = await self.packer.draft(message, base=standing.base_commit, tip=standing.tip)
        await self._take_in(draft.commit)
        return draft

    async def work(self, message: str) -> Work:
        """What there is to push. The clone stays as it is."""
        outbox, base = self.standing.outbox, self.standing.base
        draft = await self.draft(message)
        fork = await self._fork(draft.commit)
        try:
            await self.refuse_taken_back(draft.commit)
        except Problem:
            # The remedy should name the clone's own commits, and not their attributed copies.
            await self.refuse_taken_back(await self.head())
            raise
        commit = await self._replay(draft.commit, message)
        if commit != draft.commit:
            fork = await self._fork(commit)
        ends = (commit, self.workspace.folders.start.commit, fork, self.standing.base_commit)
        tree, first, *upstream = await outbox.lines("rev-parse", *(f"{e}^{{tree}}" for e in ends))
        if tree == first and not self.merged:
            raise Problem("There is nothing to push: this thread has changed no file.")
        if tree in upstream:
            raise Problem(f"There is nothing to push: `{base}` has all these changes.")
        return Work(draft, commit, fork)

    async def commit(self, draft: Draft, replayed: str) -> None:
        """Move the clone to the draft, and on to its replay if that is another commit."""
        await self._inspect(replayed)
        if draft.commit != draft.head:
            await self.packer.commit(draft)
        if replayed != draft.commit:
            standing = self.standing
            await self.packer.name(f"refs/remotes/origin/{standing.base}", standing.base_commit)
            await standing.outbox.fetch_lfs(standing.base_commit)
            try:
                await self.packer.check_out(Draft(head=draft.commit, commit=replayed))
            except RequestRefused as reason:
                raise await self._unreplayable(draft.commit, reason) from None

    async def merge(self, commit: str, foreign: list[str]) -> str:
        theirs, ref = await self.offer(foreign)
        if await self.standing.is_rebased(commit, theirs):
            base = self.standing.base
            raise Problem(
                f"Others committed to `{self.branch}`, and the rebase left out or changed "
                f"{commits_named(foreign)}. This branch must merge `{base}` rather than rebase "
                f"onto it: ask the agent to go back to `{ref}`, merge `origin/{base}`, and add its "
                "unpushed work again."
            )
        await self.standing.outbox.fetch_lfs(theirs)
        try:
            merge = await self.packer.merge(
                commit, theirs, f"Merge what was pushed to {self.branch}"
            )
            await self._take_in(merge.commit)
            await self._inspect(merge.commit)
            await self.packer.check_out(merge)
        except RequestRefused as reason:
            raise Diverged(
                f"Someone else pushed commits to `{self.branch}` that cannot be merged as they "
                f"are ({self.secrets.mask(str(reason))}). Ask the agent to merge `{ref}`.",
                ref,
            ) from None
        return merge.commit

    async def offer(self, foreign: list[str]) -> tuple[str, str]:
        """Give the clone what others pushed. Returns the commit, and its name there."""
        theirs, ref = await self.standing.to_merge(foreign), f"pushed/{self.branch}"
        await self.packer.name(f"refs/remotes/{ref}", theirs)
        return theirs, ref

    async def _replay(self, commit: str, message: str) -> str:
        if self.merged is None:
            return commit
        standing, base = self.standing, self.standing.base_commit
        # Until the first push even without the merged commits: an undo makes them uncommitted.
        is_behind = standing.tip is None and await self._fork(commit) != base
        if not (is_behind or await self._last_merged(commit)):
            return commit
        try:
            replay = await self.packer.replay(commit, base, self.merged, message)
        except RequestRefused as reason:
            raise await self._unreplayable(commit, reason) from None
        await self._take_in(replay.commit)
        return replay.commit

    async def _unreplayable(self, commit: str, reason: RequestRefused) -> Problem:
        base = self.standing.base
        cut = await self._last_merged(commit) or await self._fork(commit)
        return Problem(
            f"The earlier pull request was merged, and the later changes do not fit on `{base}` "
            f"({self.secrets.mask(str(reason))}). Ask the agent to commit them, fetch, and run "
            f"`git rebase --onto origin/{base} {cut[:12]} --autostash`."
        )

    async def _last_merged(self, commit: str) -> str | None:
        """The newest of its commits that were merged, unless the base has that very commit."""
        assert self.merged
        outbox = self.standing.outbox
        shared = await outbox.merge_base(commit, self.merged)
        return shared if shared and await outbox.walk(shared, [self.standing.base_commit]) else None

    async def _fork(self, commit: str) -> str:
        standing = self.standing
        if fork := await standing.outbox.merge_base(standing.base_commit, commit):
            return fork
        raise Problem(f"This work shares no history with `{standing.base}`. Rebase it first.")

    async def _take_in(self, commit: str) -> None:
        known = [self.workspace.folders.start.commit, *self.standing.public]
        await self.standing.outbox.take_in(await self.packer.export(commit, known))
        await Inspection(self.standing, commit, self.secrets).weigh()

    async def _inspect(self, commit: str) -> None:
        folders, listed = self.workspace.folders, self.workspace.outfit.submodules
        is_public = partial(folders.mirror.has_submodule_commit, self.standing.base_commit, listed)
        inspection = Inspection(self.standing, commit, self.secrets)
        await inspection.run(folders.start.commit, is_public, self.packer.export_lfs)


async def caveats(
    clone: Preparation, work: Work, wanted_base: str | None, foreign: list[str]
) -> tuple[str, ...]:
    standing, said = clone.standing, []
    # A thread that starts on a tag or a commit is on a `from-…` branch that upstream never had.
    if wanted_base and wanted_base != standing.base and not wanted_base.startswith("from-"):
        said.append(f"The branch `{wanted_base}` is gone, so this work is for `{standing.base}`.")
    if work.commit != work.draft.commit:
        said.append(
            "The earlier pull request was merged, so only the later work is pushed, "
            f"on top of the present `{standing.base}`."
        )
    if work.draft.left_out:
        names = paths_named([clone.secrets.mask(path) for path in work.draft.left_out])
        said.append(f"What `setup` did to {names} is left out, as it is not this thread's work.")
    undone = await standing.undone(work.commit, foreign) + await standing.outbox.pinned("revived")
    if undone:
        names = commits_named([*dict.fromkeys(undone)])
        said.append(
            f"Work that was undone or rewritten here ({names}) stays on "
            f"`{clone.branch}`, because someone committed on top of it. "
            "Ask the agent to revert it if it should go."
        )
    return tuple(said)


__all__ = ["Destination", "Diverged", "PreparedPush", "Preview", "Publisher"]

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
class PreparedPush:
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
        self._outbox = StagingRepo(folder / f"{key}.git", mirror, remote, branch)
        self._guests = ForeignCommitLog(folder / f"{key}.guests", branch)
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

    async def pack(self, message: str, authorship: Authorship = UNATTRIBUTED) -> PreparedPush:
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
        return PreparedPush(commit, standing.base, tuple(new), tuple(ci_files), len(foreign), notes)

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

    async def _refuse_taken_back(
        self, standing: RemoteBranchState, merged: str | None, commit: str
    ) -> None:
        await self._guests.refuse_taken_back(standing, commit, await self._mirror.tips(), merged)

    @asynccontextmanager
    async def _standing(self) -> AsyncIterator[RemoteBranchState]:
        mask = self._secrets.mask
        try:
            async with self._outbox.held():
                with explained_as(f"Cannot reach {self._url}", mask):
                    tip = await self._outbox.fetch_tip()
                base, commit, upstream = await survey(self._mirror, self._base, self._branch)
                standing = RemoteBranchState(self._outbox, base, commit, upstream, tip, self._ours)
                await self._guests.record(standing)
                yield standing
        except RequestRefused as reason:
            raise Problem(mask(str(reason))) from None
        except (GitFailed, SandboxEnded, OSError) as error:
            cause = " ".join(mask(str(error)).split())
            raise Problem(f"Could not prepare the push ({cause}). Nothing is lost.") from None

    @asynccontextmanager
    async def _prepare(
        self, standing: RemoteBranchState, authorship: Authorship = UNATTRIBUTED, *, writable: bool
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
