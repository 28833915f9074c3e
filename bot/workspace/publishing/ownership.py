"""Whose commits are whose: upstream's, this thread's, or those that others pushed to its branch."""

from collections.abc import Collection
from dataclasses import dataclass

from bot.problem import Problem
from bot.workspace.mirrors.mirror import Mirror
from bot.workspace.publishing.outbox import Outbox
from bot.workspace.publishing.patch_identity import Patch, patches

PREFIX = "forkbot/"


async def survey(mirror: Mirror, base: str | None, branch: str) -> tuple[str, str, list[str]]:
    """The name of the base, its commit, and all of upstream's tips."""
    tips, default = await mirror.tips(), await mirror.default()
    tips.setdefault(f"refs/heads/{default.branch}", default.commit)
    upstream = {to for name, to in tips.items() if not name.startswith(f"refs/heads/{PREFIX}")}
    # The default of a local repository is whatever is checked out, and that may be our branch.
    for name in filter(None, (base, default.branch, "main", "master")):
        if name != branch and (commit := tips.get(f"refs/heads/{name}")):
            return name, commit, sorted({commit, *upstream})
    raise Problem(f"`{branch}` is the repository's default branch. Make another one that.")


@dataclass(frozen=True)
class Standing:
    outbox: Outbox
    base: str
    """The name of the branch that the work is for."""
    base_commit: str
    upstream: list[str]
    """The tips of people's branches and tags. Not of pull requests, which anyone can open."""
    tip: str | None
    """Of the remote branch."""
    ours: Collection[str]

    @property
    def public(self) -> list[str]:
        return [*self.upstream, self.tip] if self.tip else self.upstream

    async def others(self, *beyond: str) -> list[str]:
        """The commits of the remote branch that are neither ours nor upstream's."""
        if self.tip is None:
            return []
        spare = [*beyond, self.base_commit, *await self.outbox.pinned("brought")]
        return [each for each in await self.outbox.walk(self.tip, spare) if each not in self.ours]

    async def foreign(self, commit: str) -> list[str]:
        """What pushing it would drop from the remote branch, though it is not ours to drop."""
        lost = await patches(self.outbox, await self.others(commit))
        return await self._lacking(commit, lost) if lost else []

    async def undone(self, commit: str, foreign: list[str]) -> list[str]:
        """Our commits that it no longer has, and that merging the foreign ones brings back."""
        if not foreign:
            return []
        spare = [commit, self.base_commit]
        merged = await self.outbox.walk(await self.to_merge(foreign), spare, "--no-merges")
        return [each for each in merged if each in self.ours]

    async def is_rebased(self, commit: str, theirs: str) -> bool:
        """Whether it has left our pushed commits behind for a newer base."""
        spare = [self.base_commit, *await self.outbox.pinned("brought")]
        pushed = await self.outbox.walk(theirs, spare)
        shares_none = len(pushed) == len(await self.outbox.walk(theirs, [commit, *spare]))
        has_ours = any(each in self.ours for each in pushed)
        return has_ours and shares_none and await self._has_more_of_base(commit, theirs)

    async def to_merge(self, foreign: list[str]) -> str:
        """If it can be helped not the tip, which would bring back our work that was undone."""
        assert self.tip
        rest = await self.outbox.walk(self.tip, [foreign[0], self.base_commit])
        return foreign[0] if set(rest).isdisjoint(foreign) else self.tip

    async def is_published(self, commit: str) -> bool:
        if self.tip is None or await self.outbox.walk(commit, [self.tip]):
            return False
        foreign = await self.foreign(commit)
        return self.tip == (await self.to_merge(foreign) if foreign else commit)

    async def new(self, commit: str) -> list[str]:
        """Oldest first. Another's commit stays theirs even if we make a deleted branch again."""
        added = await self.outbox.walk(commit, self.public)
        unseen = set(await self.outbox.walk(commit, self.public + await self.outbox.pinned("seen")))
        return [each for each in reversed(added) if each in unseen or each in self.ours]

    async def forks(self, commit: str) -> list[str]:
        """The newest of upstream's commits that it holds."""
        walked = await self.outbox.walk(commit, self.upstream, "--boundary")
        ends = [line[1:] for line in walked if line.startswith("-")] if walked else [commit]
        return await self.outbox.lines("merge-base", "--independent", *ends) if ends else []

    async def remember(self, commit: str) -> None:
        """What it takes from upstream may be dropped later, even if upstream has done so too."""
        for fork in await self.forks(commit):
            if await self.outbox.walk(fork, [self.tip], "--max-count=1"):
                await self.outbox.pin("brought", fork)
        await self.outbox.pin("parcels", commit)
        await self.outbox.unpin("revived")

    async def _lacking(self, commit: str, lost: list[Patch]) -> list[str]:
        """Those for which it has no copy. A copy stands for one commit only."""
        walk, pinned = self.outbox.walk, self.outbox.pinned
        authors = [f"--author={author}" for author in {patch.author for patch in lost}]
        copies = await patches(self.outbox, await walk(commit, [self.tip], "-F", *authors))
        unseen = set(await walk(commit, await pinned("seen"))) if copies else set()
        lacking = []
        for patch in lost:
            if patch.is_plain_merge:
                if await self._has_more_of_base(patch.commit, commit):
                    lacking.append(patch.commit)
                continue
            twins = [copy for copy in copies if copy.work == patch.work]
            # If the branch had ours before theirs, it was they who rewrote it, and theirs counts.
            if twins and await walk(patch.commit, await pinned("parcels"), "--max-count=1"):
                twins = [copy for copy in twins if copy.commit in unseen]
            if twins:
                copies.remove(twins[0])
            else:
                lacking.append(patch.commit)
        return lacking

    async def _has_more_of_base(self, commit: str, than: str) -> bool:
        more = await self.outbox.walk(commit, [than])
        return len(more) > len(await self.outbox.walk(commit, [than, self.base_commit]))
