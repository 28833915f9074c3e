"""Whose commits are whose: upstream's, this thread's, or those that others pushed to its branch."""

from collections.abc import Collection
from dataclasses import dataclass

from bot.problem import Problem
from bot.workspace.mirror import Mirror
from bot.workspace.outbox import Outbox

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

    async def foreign(self, commit: str) -> list[str]:
        """What pushing it would drop from the remote branch, though it is not ours to drop."""
        if self.tip is None:
            return []
        spare = [commit, self.base_commit, *await self.outbox.pinned("brought")]
        return [lost for lost in await self.outbox.walk(self.tip, spare) if lost not in self.ours]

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
