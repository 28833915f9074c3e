"""Works out whose commits a remote branch has: upstream's, this thread's, or other people's.

A push must not drop what others pushed to the branch, nor bring back what they removed from it. A
clone keeps what it has merged and passes it on to forks and to the thread's next branch, so the
foreign commits are logged for the whole session. Commits are compared by what they change, which
recognises a copy after a rebase.
"""

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from bot.agent.messages import Frozen
from bot.disk import sync_paths
from bot.phrases import commits_named
from bot.problem import Problem
from bot.workspace.git.command import as_lines
from bot.workspace.git.mirror import Mirror
from bot.workspace.push.staging import StagingRepo

# The message is indented and a patch's lines are marked, so neither can pass for a heading.
_LOG_FORMAT = "--format=commit %H %P%n%an <%ae>%n%w(0,1,1)%B"
_POSITIONS = re.compile(rb"^index .*\n(?=--- )|^@@ .*\n", re.MULTILINE)
_NEW_FILE = re.compile(rb"^diff (.*)\nnew file mode \d+\nindex 0+\.\.(\w+)\n(?:---|Binary)", re.M)

BRANCH_PREFIX = "forkbot/"
"""Begins the name of every branch that forkbot creates."""

_MAX_NAMED = 5


async def find_base(mirror: Mirror, base: str | None, branch: str) -> tuple[str, str, list[str]]:
    """Return the base branch's name, its commit, and all of upstream's tips.

    The base is the first that exists of `base`, the default branch, `main` and `master`, other than
    the `branch` that is pushed.
    """
    tips, default = await mirror.tips(), await mirror.default()
    tips.setdefault(f"refs/heads/{default.branch}", default.commit)
    upstream = {
        to for name, to in tips.items() if not name.startswith(f"refs/heads/{BRANCH_PREFIX}")
    }
    # The default of a local repository is whatever is checked out, and that may be our branch.
    for name in filter(None, (base, default.branch, "main", "master")):
        if name != branch and (commit := tips.get(f"refs/heads/{name}")):
            return name, commit, sorted({commit, *upstream})
    raise Problem(f"`{branch}` is the repository's default branch. Make another one that.")


class _Patch(Frozen):
    """What a commit changes, in a form that is the same for its copy after a rebase."""

    commit: str
    author: str
    change: str
    """A digest like git's patch id, but white space counts. For a merge, of manual edits only."""
    message: str
    new_files: frozenset[str]
    """A digest of the path and content of each added file that is not empty."""
    is_merge: bool

    @property
    def change_key(self) -> tuple[str, str]:
        """Equal for commits by one author that make the same change."""
        return self.author, self.change

    @property
    def full_key(self) -> tuple[str, str, str]:
        """Equal for such commits only if their messages match too."""
        return self.author, self.change, self.message

    @property
    def is_plain_merge(self) -> bool:
        """Whether this is a merge without manual edits."""
        return self.is_merge and not self.change


@dataclass(frozen=True)
class RemoteBranchState:
    """The remote branch at one moment, and what pushing a given commit would do to it."""

    staging: StagingRepo
    base: str
    """The name of the branch that the work is for."""
    base_commit: str
    upstream: list[str]
    """The tips of people's branches and tags. Not of pull requests, which anyone can open."""
    tip: str | None
    """The remote branch's commit, or None if the branch does not exist."""
    ours: Collection[str]
    """The commits that count as this thread's own."""

    @property
    def public(self) -> list[str]:
        """The tips whose history the remote has already."""
        return [*self.upstream, self.tip] if self.tip else self.upstream

    async def others(self, *beyond: str) -> list[str]:
        """Return the branch's commits that are not ours, upstream's or reachable from `beyond`."""
        if self.tip is None:
            return []
        excluded = [*beyond, self.base_commit, *await self.staging.pinned("brought")]
        return [
            each for each in await self.staging.walk(self.tip, excluded) if each not in self.ours
        ]

    async def foreign(self, commit: str) -> list[str]:
        """Return other people's commits that pushing `commit` would drop from the branch."""
        lost = await _read_patches(self.staging, await self.others(commit))
        return await self._without_equivalent(commit, lost) if lost else []

    async def undone(self, commit: str, foreign: list[str]) -> list[str]:
        """Return our commits that `commit` lacks, and that merging `foreign` would bring back."""
        if not foreign:
            return []
        excluded = [commit, self.base_commit]
        merged = await self.staging.walk(await self.to_merge(foreign), excluded, "--no-merges")
        return [each for each in merged if each in self.ours]

    async def dropped(self, commit: str) -> list[str]:
        """Return our commits that the branch has and `commit` lacks."""
        lacking = await self.staging.walk(self.tip, [commit]) if self.tip else []
        return [each for each in lacking if each in self.ours]

    async def is_rebased(self, commit: str, theirs: str) -> bool:
        """Return whether `commit` has left our commits in `theirs` behind for a newer base."""
        excluded = [self.base_commit, *await self.staging.pinned("brought")]
        pushed = await self.staging.walk(theirs, excluded)
        shares_none = len(pushed) == len(await self.staging.walk(theirs, [commit, *excluded]))
        has_ours = any(each in self.ours for each in pushed)
        return has_ours and shares_none and await self._has_more_of_base(commit, theirs)

    async def to_merge(self, foreign: list[str]) -> str:
        """Return the commit to merge in order to get the foreign ones.

        That is the newest of them if it contains the rest, since the tip may also bring back work
        of ours that was undone.
        """
        assert self.tip
        rest = await self.staging.walk(self.tip, [foreign[0], self.base_commit])
        return foreign[0] if set(rest).isdisjoint(foreign) else self.tip

    async def is_published(self, commit: str) -> bool:
        """Return whether the branch has `commit` already, with no later work of ours to drop."""
        if self.tip is None or await self.staging.walk(commit, [self.tip]):
            return False
        foreign = await self.foreign(commit)
        return self.tip == (await self.to_merge(foreign) if foreign else commit)

    async def contains(self, commit: str) -> bool:
        """Return whether `commit` is in the branch's history."""
        return self.tip is not None and not await self.staging.walk(commit, [self.tip])

    async def is_fast_forward(self, commit: str) -> bool:
        """Return whether pushing `commit` would keep every commit that the branch has."""
        return self.tip is None or not await self.staging.walk(self.tip, [commit])

    async def removed(self, commit: str, start: str) -> list[str]:
        """Return the commits of `commit` that the branch once had and has no more, newest first.

        This is for a branch that had `start` when the thread began.
        """
        walk, public = self.staging.walk, [self.tip, self.base_commit]
        never_there = set(await walk(commit, [*public, start, *await self.staging.pinned("seen")]))
        return [each for each in await walk(commit, public) if each not in never_there]

    async def new(self, commit: str) -> list[str]:
        """Return our commits that pushing `commit` would add, oldest first.

        Another person's commit stays theirs, even if the push recreates a deleted branch.
        """
        added = await self.staging.walk(commit, self.public)
        unseen = set(
            await self.staging.walk(commit, self.public + await self.staging.pinned("seen"))
        )
        return [each for each in reversed(added) if each in unseen or each in self.ours]

    async def forks(self, commit: str) -> list[str]:
        """Return the newest of upstream's commits that `commit` contains."""
        walked = await self.staging.walk(commit, self.upstream, "--boundary")
        ends = [line[1:] for line in walked if line.startswith("-")] if walked else [commit]
        return await self.staging.lines("merge-base", "--independent", *ends) if ends else []

    async def remember(self, commit: str) -> None:
        """Pin a commit that has passed the checks, and the upstream commits that it brings.

        A later push may then drop those, even if upstream no longer has them either.
        """
        for fork in await self.forks(commit):
            if await self.staging.walk(fork, [self.tip], "--max-count=1"):
                await self.staging.pin("brought", fork)
        await self.staging.pin("parcels", commit)
        await self.staging.unpin("revived")

    async def _without_equivalent(self, commit: str, lost: list[_Patch]) -> list[str]:
        """Return the commits in `lost` that have no rebased equivalent in `commit`.

        Each equivalent stands for one commit only.
        """
        walk, pinned = self.staging.walk, self.staging.pinned
        authors = [f"--author={author}" for author in {patch.author for patch in lost}]
        copies = await _read_patches(self.staging, await walk(commit, [self.tip], "-F", *authors))
        unseen = set(await walk(commit, await pinned("seen"))) if copies else set()
        missing = []
        for patch in lost:
            if patch.is_plain_merge:
                if await self._has_more_of_base(patch.commit, commit):
                    missing.append(patch.commit)
                continue
            matches = [copy for copy in copies if copy.change_key == patch.change_key]
            # If the branch had our version first, the other person rewrote it, and theirs counts.
            if matches and await walk(patch.commit, await pinned("parcels"), "--max-count=1"):
                matches = [copy for copy in matches if copy.commit in unseen]
            if matches:
                copies.remove(matches[0])
            else:
                missing.append(patch.commit)
        return missing

    async def _has_more_of_base(self, commit: str, than: str) -> bool:
        """Return whether `commit` contains commits of the base branch that `than` lacks."""
        more = await self.staging.walk(commit, [than])
        return len(more) > len(await self.staging.walk(commit, [than, self.base_commit]))


class _BranchRecord(Frozen):
    """The stored file of one branch. `guests` holds every foreign commit ever seen on it."""

    branch: str
    guests: tuple[_Patch, ...] = ()
    present: frozenset[str] = frozenset()
    """The foreign commits that the branch had when it was last seen."""


class ForeignCommitLog:
    """Remembers the commits that others pushed to a session's branches, and which they removed.

    Each branch has a file, which is written only while its staging repository is locked.
    """

    def __init__(self, path: Path, branch: str) -> None:
        self._path = path
        self._branch = branch

    async def record(self, state: RemoteBranchState) -> None:
        """Log the foreign commits that the remote branch has now."""
        if state.tip is None:
            return
        present = await state.others()
        foreign = [patch for patch in self._own_record().guests if patch.commit not in state.ours]
        unread = set(present) - {patch.commit for patch in foreign}
        foreign += await _read_patches(state.staging, unread)
        record = _BranchRecord(
            branch=self._branch, guests=tuple(foreign), present=frozenset(present)
        )
        if record != self._own_record():
            draft = self._path.with_suffix(".draft")
            draft.write_text(record.model_dump_json(), "utf-8")
            await sync_paths(draft)  # or a power cut could lose the earlier record too
            draft.replace(self._path)
            await sync_paths(self._path.parent)

    async def without_copies(self, state: RemoteBranchState, commits: list[str]) -> list[str]:
        """Return the commits that are not rebased copies of foreign ones.

        Another person's commit stays theirs after a rebase, so that no later push may drop it.
        """
        foreign = [patch for record in self._all_records() for patch in record.guests]
        theirs = {patch.change_key for patch in foreign if not patch.is_plain_merge}
        unclaimed = [commit for commit in commits if commit not in state.ours] if theirs else []
        patches = await _read_patches(state.staging, unclaimed)
        copies = {patch.commit for patch in patches if patch.change_key in theirs}
        return [commit for commit in commits if commit not in copies]

    async def refuse_removed_commits(
        self, state: RemoteBranchState, commit: str, tips: Mapping[str, str], merged: str | None
    ) -> None:
        """Raise a `Problem` if pushing `commit` would restore a removed foreign commit.

        `tips` are the mirror's, and `merged` is where the thread's earlier branch ended.
        """
        for record in self._all_records():
            present = [patch for patch in record.guests if patch.commit in record.present]
            tip = tips.get(f"refs/heads/{record.branch}", merged)
            if record.branch != self._branch and tip:
                commits = await state.staging.walk(tip, [state.base_commit])
                present = await _read_patches(state.staging, commits)
            await _refuse_if_restored(state, commit, record, present)

    def _own_record(self) -> _BranchRecord:
        return _read_record(self._path) or _BranchRecord(branch=self._branch)

    def _all_records(self) -> list[_BranchRecord]:
        records = map(_read_record, sorted(self._path.parent.glob(f"*{self._path.suffix}")))
        return [record for record in records if record and record.guests]


def _read_record(path: Path) -> _BranchRecord | None:
    """Return a branch's record, or None if its file is missing or torn."""
    try:
        return _BranchRecord.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


async def _refuse_if_restored(
    state: RemoteBranchState, commit: str, record: _BranchRecord, present: list[_Patch]
) -> None:
    """Raise a `Problem` if the push has the change, or a new file, of a commit that was removed."""
    kept = {patch.full_key for patch in present}
    removed = [
        patch for patch in record.guests if patch.full_key not in kept and not patch.is_plain_merge
    ]
    if not removed:
        return
    commits = await state.staging.walk(commit, [state.tip, state.base_commit])
    outgoing = [p for p in await _read_patches(state.staging, commits) if p.full_key not in kept]
    removed_changes = {patch.change_key for patch in removed}
    restored = [patch.commit[:12] for patch in outgoing if patch.change_key in removed_changes]
    if found := restored[:_MAX_NAMED]:
        names = commits_named(found)
        drops = (f"git rebase --onto {name}^ {name} --rebase-merges --autostash" for name in found)
        raise Problem(
            f"Someone removed {names} from `{record.branch}` by a force-push, and this push would "
            f"bring that back. Ask the agent to drop it with `{' && '.join(drops)}`."
        )
    files = {file for patch in outgoing for file in patch.new_files}
    files.difference_update(*(patch.new_files for patch in present))
    for patch in removed:
        if patch.new_files & files:
            name = patch.commit[:12]
            raise Problem(
                f"Someone removed `{name}` from `{record.branch}` by a force-push, and this push "
                f"would bring back a file that it added (see `git show --stat {name}`). "
                "Ask the agent to take that file out, of every unpushed commit too."
            )


async def _read_patches(staging: StagingRepo, commits: Collection[str]) -> list[_Patch]:
    """Return the patch of each commit, in the order given."""
    if not commits:
        return []
    options = ["--no-walk=unsorted", "--patch", "--remerge-diff", "--full-index", "--no-renames"]
    query = as_lines(commits)
    log = await staging.git("log", *options, "--no-mailmap", _LOG_FORMAT, "--stdin", stdin=query)
    return [_parse_patch(entry) for entry in re.split(rb"(?m)^commit ", log)[1:]]


def _parse_patch(entry: bytes) -> _Patch:
    ids, author, rest = entry.split(b"\n", 2)
    commit, *parents = ids.decode().split()
    message, *_ = re.split(rb"(?m)^diff", rest, maxsplit=1)
    diff = rest[len(message) :]
    return _Patch(
        commit=commit,
        author=author.decode(errors="replace"),
        change=_digest(_POSITIONS.sub(b"@@\n", diff).rstrip(b"\n")) if diff else "",
        message=_digest(b" ".join(message.split())),
        new_files=frozenset(_digest(path + blob) for path, blob in _NEW_FILE.findall(diff)),
        is_merge=len(parents) > 1,
    )


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
