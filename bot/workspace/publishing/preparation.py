"""Makes the commit to push: it is drafted in a sandbox, checked, and only then put in the clone."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.publishing.inspection import Inspection
from bot.workspace.publishing.ownership import Standing
from bot.workspace.publishing.packer import Draft, Packer
from bot.workspace.sandbox.channel import Refused
from bot.workspace.wording import commits_named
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
    standing: Standing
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
            except Refused as reason:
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
        except Refused as reason:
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
        except Refused as reason:
            raise await self._unreplayable(commit, reason) from None
        await self._take_in(replay.commit)
        return replay.commit

    async def _unreplayable(self, commit: str, reason: Refused) -> Problem:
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
