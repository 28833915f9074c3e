"""What a commit changes, in a form that is the same for its copy after a rebase.

Whose commits are whose: upstream's, this thread's, or those that others pushed to its branch.

Remembers the commits that others pushed to a session's branches, and which they took back.

A clone keeps what it has merged, and hands it on to forks and to the thread's next branch.
"""

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from bot.agent.messages import Frozen
from bot.problem import Problem
from bot.workspace.git.command import as_lines
from bot.workspace.git.mirror import Mirror
from bot.workspace.host import sync_paths
from bot.workspace.push.staging import StagingRepo
from bot.workspace.remedies import commits_named

# The message is indented and a patch's lines are marked, so neither can pass for a heading.
_FORMAT = "--format=commit %H %P%n%an <%ae>%n%w(0,1,1)%B"
_POSITIONS = re.compile(rb"^index .*\n(?=--- )|^@@ .*\n", re.MULTILINE)
_NEW_FILE = re.compile(rb"^diff (.*)\nnew file mode \d+\nindex 0+\.\.(\w+)\n(?:---|Binary)", re.M)


class Patch(Frozen):
    commit: str
    author: str
    change: str
    """Like git's patch id, but white space counts. Of a merge, only what was done by hand."""
    message: str
    new_files: frozenset[str]
    """A digest of the path and content of each, unless it is empty."""
    is_merge: bool

    @property
    def work(self) -> tuple[str, str]:
        return self.author, self.change

    @property
    def whole(self) -> tuple[str, str, str]:
        return self.author, self.change, self.message

    @property
    def is_plain_merge(self) -> bool:
        return self.is_merge and not self.change


async def patches(outbox: StagingRepo, commits: Collection[str]) -> list[Patch]:
    """In the order given."""
    if not commits:
        return []
    options = ["--no-walk=unsorted", "--patch", "--remerge-diff", "--full-index", "--no-renames"]
    query = as_lines(commits)
    log = await outbox.git("log", *options, "--no-mailmap", _FORMAT, "--stdin", stdin=query)
    return [_parse(entry) for entry in re.split(rb"(?m)^commit ", log)[1:]]


def _parse(entry: bytes) -> Patch:
    ids, author, rest = entry.split(b"\n", 2)
    commit, *parents = ids.decode().split()
    message, *_ = re.split(rb"(?m)^diff", rest, maxsplit=1)
    diff = rest[len(message) :]
    return Patch(
        commit=commit,
        author=author.decode(errors="replace"),
        change=_digest(_POSITIONS.sub(b"@@\n", diff).rstrip(b"\n")) if diff else "",
        message=_digest(b" ".join(message.split())),
        new_files=frozenset(_digest(path + blob) for path, blob in _NEW_FILE.findall(diff)),
        is_merge=len(parents) > 1,
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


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
class RemoteBranchState:
    outbox: StagingRepo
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


_MOST_NAMED = 5


class _Page(Frozen):
    branch: str
    guests: tuple[Patch, ...] = ()
    present: frozenset[str] = frozenset()
    """Those that the branch had when it was last seen."""


class ForeignCommitLog:
    """Each branch has a page, which is written only while its outbox is held."""

    def __init__(self, path: Path, branch: str) -> None:
        self._path = path
        self._branch = branch

    async def record(self, standing: RemoteBranchState) -> None:
        if standing.tip is None:
            return
        present = await standing.others()
        guests = [guest for guest in self._own().guests if guest.commit not in standing.ours]
        guests += await patches(standing.outbox, {*present} - {guest.commit for guest in guests})
        page = _Page(branch=self._branch, guests=tuple(guests), present=frozenset(present))
        if page != self._own():
            draft = self._path.with_suffix(".draft")
            draft.write_text(page.model_dump_json(), "utf-8")
            await sync_paths(draft)  # or a power cut could take the earlier page too
            draft.replace(self._path)
            await sync_paths(self._path.parent)

    async def without_copies(self, standing: RemoteBranchState, commits: list[str]) -> list[str]:
        """Another's commit stays theirs after a rebase, so that no later push may drop it."""
        guests = [guest for page in self._pages() for guest in page.guests]
        theirs = {guest.work for guest in guests if not guest.is_plain_merge}
        unclaimed = [commit for commit in commits if commit not in standing.ours] if theirs else []
        copies = {p.commit for p in await patches(standing.outbox, unclaimed) if p.work in theirs}
        return [commit for commit in commits if commit not in copies]

    async def refuse_taken_back(
        self, standing: RemoteBranchState, commit: str, tips: Mapping[str, str], merged: str | None
    ) -> None:
        """`tips` are the mirror's, and `merged` is where the thread's earlier branch ended."""
        for page in self._pages():
            present = [guest for guest in page.guests if guest.commit in page.present]
            tip = tips.get(f"refs/heads/{page.branch}", merged)
            if page.branch != self._branch and tip:
                commits = await standing.outbox.walk(tip, [standing.base_commit])
                present = await patches(standing.outbox, commits)
            await _refuse(standing, commit, page, present)

    def _own(self) -> _Page:
        return _read(self._path) or _Page(branch=self._branch)

    def _pages(self) -> list[_Page]:
        pages = map(_read, sorted(self._path.parent.glob(f"*{self._path.suffix}")))
        return [page for page in pages if page and page.guests]


def _read(path: Path) -> _Page | None:
    """Return the page, or None if it is missing or torn."""
    try:
        return _Page.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


async def _refuse(
    standing: RemoteBranchState, commit: str, page: _Page, present: list[Patch]
) -> None:
    kept = {patch.whole for patch in present}
    gone = [guest for guest in page.guests if guest.whole not in kept and not guest.is_plain_merge]
    if not gone:
        return
    commits = await standing.outbox.walk(commit, [standing.tip, standing.base_commit])
    outgoing = [p for p in await patches(standing.outbox, commits) if p.whole not in kept]
    works = {guest.work for guest in gone}
    if found := [patch.commit[:12] for patch in outgoing if patch.work in works][:_MOST_NAMED]:
        names = commits_named(found)
        drops = (f"git rebase --onto {name}^ {name} --rebase-merges --autostash" for name in found)
        raise Problem(
            f"Someone removed {names} from `{page.branch}` by a force-push, and this push would "
            f"bring that back. Ask the agent to drop it with `{' && '.join(drops)}`."
        )
    files = {file for patch in outgoing for file in patch.new_files}
    files.difference_update(*(patch.new_files for patch in present))
    for guest in gone:
        if guest.new_files & files:
            name = guest.commit[:12]
            raise Problem(
                f"Someone removed `{name}` from `{page.branch}` by a force-push, and this push "
                f"would bring back a file that it added (see `git show --stat {name}`). "
                "Ask the agent to take that file out, of every unpushed commit too."
            )
