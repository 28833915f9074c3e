"""Takes a thread's work from its workspace to a branch of the remote.

A commit is drafted in a sandbox, checked in the staging repository, and only then put in the
clone and pushed.
"""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bot.git_urls import Login
from bot.phrases import commits_named, paths_named
from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.api import UNATTRIBUTED, Authorship, Diverged, PreparedPush, Preview, PushRequest
from bot.workspace.clone import Clone
from bot.workspace.git import refs
from bot.workspace.git.command import GitFailed
from bot.workspace.git.mirror import Mirror
from bot.workspace.git.remote import Remote, explaining_git_failure
from bot.workspace.push.checks import PushChecks, changed_ci_files
from bot.workspace.push.remote_branch import (
    BRANCH_PREFIX,
    ForeignCommitLog,
    RemoteBranchState,
    find_base,
)
from bot.workspace.push.staging import Committer, DraftCommit, StagingRepo
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.channel import RequestRefused

_MAX_PATCH = 40_000
_TRIES = 3


class Publisher:
    """Prepares and makes the pushes of one workspace to one remote branch.

    No tool may run in the workspace during a call that uses it. Any call may be cancelled.
    """

    def __init__(
        self,
        staging_folder: Path,
        clone: Clone,
        mirror: Mirror,
        start: str,
        submodules: Sequence[str],
        logins: Sequence[Login],
        request: PushRequest,
    ) -> None:
        """`start` is the commit at which the session began."""
        destination = request.destination
        remote = Remote(destination.push_url or destination.url, logins)
        branch = self._branch = destination.branch
        self._is_theirs, self._earlier_tips = destination.is_theirs, destination.earlier_tips
        self._only_adds = destination.is_theirs or destination.only_adds
        if not (
            (self._is_theirs or branch.startswith(BRANCH_PREFIX)) and refs.is_branch_name(branch)
        ):
            raise Problem(
                f"forkbot pushes only to branches named `{BRANCH_PREFIX}…`, not to `{branch}`."
            )
        key = hashlib.sha256(ascii((remote.url, branch)).encode()).hexdigest()[:16]
        self._staging = StagingRepo(staging_folder / f"{key}.git", mirror, remote, branch)
        self._foreign_log = ForeignCommitLog(staging_folder / f"{key}.guests", branch)
        self._clone, self._mirror, self._start, self._url = clone, mirror, start, remote.url
        self._open_committer = partial(Committer.open, clone, mirror, start)
        self._submodules = submodules
        self._base, self._ours = destination.base, request.ours
        self._merged, self._secrets = destination.merged, Secrets(request.secrets)

    async def preview(self) -> Preview:
        """Describe what a push would publish, and change nothing."""
        await self._mirror.refresh()
        async with self._remote_state() as state, self._prepare(state, writable=False) as clone:
            work = await clone.work("Uncommitted work")
            diff = partial(self._staging.git, "diff-tree", "-r", "-M", work.fork, work.commit)
            stat = await diff("--stat=120", "--stat-count=100")
            # With room to spare, so that a secret is masked before it is cut.
            patch = await diff("--patch", max_bytes=_MAX_PATCH * 2)
            texts = (self._secrets.mask(part.decode(errors="replace")) for part in (stat, patch))
            summary = "\n".join(text[:_MAX_PATCH] for text in texts)
            published = await self._is_published(state, work.commit)
            notes = await _caveats(clone, work, self._base, await state.foreign(work.commit))
        return Preview(state.base, summary, published, notes)

    async def prepare(self, message: str, authorship: Authorship = UNATTRIBUTED) -> PreparedPush:
        """Commit what is uncommitted, merge what others pushed, and check the result."""
        await self._mirror.refresh()
        async with (
            self._remote_state() as state,
            self._prepare(state, authorship, writable=True) as clone,
        ):
            work = await clone.work(message)
            await clone.commit(work.draft, work.commit)
            if self._is_theirs:
                await clone.require_unmoved(work.commit)
            foreign = await state.foreign(work.commit)
            notes = await _caveats(clone, work, self._base, foreign)
            commit = await clone.merge(work.commit, foreign) if foreign else work.commit
            if self._only_adds:
                await self._require_fast_forward(state, commit)
            new = await self._foreign_log.without_copies(state, await state.new(commit))
            ci_files = await changed_ci_files(state, commit)
            await state.remember(commit)
            messages = self._secrets.mask(await self._staging.messages(new))
        return PreparedPush(
            commit, state.base, tuple(new), tuple(ci_files), len(foreign), notes, messages
        )

    async def merge_pushed(self, message: str) -> int:
        """Merge the commits that others pushed and the clone lacks. Returns how many."""
        await self._mirror.refresh()
        async with self._remote_state() as state:
            if not await state.others():
                return 0
            async with self._prepare(state, writable=True) as clone:
                head = await clone.head()
                if self._is_theirs:
                    await clone.require_not_rewritten(head)
                if foreign := await state.foreign(head):
                    draft = await clone.draft(message)
                    await clone.commit(draft, draft.commit)
                    for commit in await state.undone(draft.commit, foreign):
                        await self._staging.pin("revived", commit)
                    await clone.merge(draft.commit, foreign)
        return len(foreign)

    async def observe(self) -> None:
        """Record the commits that others have on the remote branch. The workspace is not used."""
        async with self._remote_state():
            pass

    async def differences(self, commit: str) -> list[str]:
        """Return the first paths at which the working files are not those of a prepared commit."""
        with self._explaining_failure("compare the files with the commit"):
            async with self._staging.locked():
                _, base, _ = await find_base(self._mirror, self._base, self._branch)
                pack = await self._staging.pack(commit)
            async with self._open_committer(pack, writable=False) as committer:
                return await committer.differences(commit, base)

    async def push(self, commit: str) -> None:
        """Push a commit that `prepare` returned, unless the remote branch has it already."""
        for tries_left in reversed(range(_TRIES)):
            async with self._remote_state() as state:
                if commit not in await self._staging.pinned("parcels"):
                    raise Problem("That commit is not ready to be pushed. Ask for the push again.")
                if await self._is_published(state, commit):
                    return
                if self._is_theirs and await self._has_moved(state, commit):
                    async with self._prepare(state, writable=True) as clone:
                        await clone.require_unmoved(commit)
                await self._refuse_removed_commits(state, None, commit)
                if foreign := await state.foreign(commit):
                    async with self._prepare(state, writable=True) as clone:
                        _, ref = await clone.offer(foreign)
                    text = f"Someone has just pushed to `{self._branch}`, so nothing was pushed."
                    raise Diverged(f"{text} Ask again, and their commits are merged in.", ref)
                failure = f"Cannot push `{self._branch}` to {self._url}"
                with explaining_git_failure(failure, self._secrets.mask):
                    await self._staging.push_lfs(commit, state.public)
                    try:
                        await self._staging.push(commit, state.tip)
                        return
                    except GitFailed as error:
                        if not (tries_left and "(stale info)" in error.said):
                            raise

    async def _is_published(self, state: RemoteBranchState, commit: str) -> bool:
        return await (state.contains if self._is_theirs else state.is_published)(commit)

    async def _has_moved(self, state: RemoteBranchState, commit: str) -> bool:
        is_rewritten = await state.removed(commit, self._start)
        return bool(is_rewritten) or not await state.is_fast_forward(commit)

    async def _require_fast_forward(self, state: RemoteBranchState, commit: str) -> None:
        if not await state.is_fast_forward(commit):
            raise Problem(
                f"This would replace commits of `{self._branch}`, which takes a force-push. Ask "
                f"the agent to go back to `{(state.tip or '')[:12]}`, and to merge and not rebase."
            )

    async def _require_pushable(self, tip: str | None) -> None:
        """Raise a `Problem` unless someone else's branch is one that commits may be added to."""
        if self._branch in (self._base, (await self._mirror.default()).branch, "main", "master"):
            raise Problem(
                f"`{self._branch}` is a default or a base branch, and forkbot never pushes to one. "
                "`!pr` opens a separate pull request."
            )
        if tip is None:
            raise Problem(
                f"The branch `{self._branch}` has been deleted. `!diff` has the change as a patch."
            )

    async def _pin_earlier_tips(self) -> None:
        """Count the tips that the agent has fetched among those that the branch has had."""
        for tip in set(self._earlier_tips).difference(await self._staging.pinned("seen")):
            with suppress(GitFailed):  # a mirror that was made anew may lack it
                await self._staging.pin("seen", tip)

    async def _refuse_removed_commits(
        self, state: RemoteBranchState, merged: str | None, commit: str
    ) -> None:
        await self._foreign_log.refuse_removed_commits(
            state, commit, await self._mirror.tips(), merged
        )

    @asynccontextmanager
    async def _remote_state(self) -> AsyncIterator[RemoteBranchState]:
        """Lock the staging repository, and yield the remote branch as it is now."""
        with self._explaining_failure("prepare the push"):
            async with self._staging.locked():
                with explaining_git_failure(f"Cannot reach {self._url}", self._secrets.mask):
                    tip = await self._staging.fetch_tip()
                if self._is_theirs:
                    await self._require_pushable(tip)
                    await self._pin_earlier_tips()
                base, commit, upstream = await find_base(self._mirror, self._base, self._branch)
                state = RemoteBranchState(self._staging, base, commit, upstream, tip, self._ours)
                await self._foreign_log.record(state)
                yield state

    @contextmanager
    def _explaining_failure(self, action: str) -> Iterator[None]:
        """Turn a failure of git or of the worker into a `Problem`."""
        mask = self._secrets.mask
        try:
            yield
        except RequestRefused as reason:
            raise Problem(mask(str(reason))) from None
        except (GitFailed, SandboxEnded, OSError) as error:
            cause = " ".join(mask(str(error)).split())
            raise Problem(f"Could not {action} ({cause}). Nothing is lost.") from None

    @asynccontextmanager
    async def _prepare(
        self, state: RemoteBranchState, authorship: Authorship = UNATTRIBUTED, *, writable: bool
    ) -> AsyncIterator["_Preparation"]:
        """Start a sandbox on the clone, and yield the steps that use it."""
        merged = None
        if self._merged:
            # Its branch is often deleted, and it may end in a commit that the clone never got.
            merged = (await self._mirror.fetch(self._merged)).commit
        pack = await self._staging.pack(state.tip)
        check = partial(self._refuse_removed_commits, state, merged)
        async with self._open_committer(pack, writable=writable) as committer:
            pushed = [commit for commit in (state.tip, merged, state.base_commit) if commit]
            committer.attribute(authorship, upstream=state.upstream, pushed=pushed)
            yield _Preparation(
                self._clone,
                self._mirror,
                self._start,
                self._submodules,
                committer,
                state,
                self._secrets,
                self._branch,
                merged,
                check,
                self._is_theirs,
            )


@dataclass(frozen=True)
class _Work:
    """What there is to push."""

    draft: DraftCommit
    commit: str
    """The draft's commit, or its replay on the base."""
    fork: str
    """Where that commit leaves the base branch or, if it is for someone else's branch, that one."""


@dataclass(frozen=True)
class _Preparation:
    """The steps that make a commit to push, while a sandbox is open on the clone."""

    clone: Clone
    mirror: Mirror
    start: str
    submodules: Sequence[str]
    committer: Committer
    state: RemoteBranchState
    secrets: Secrets
    branch: str
    merged: str | None
    refuse_removed_commits: Callable[[str], Awaitable[None]]
    is_theirs: bool

    async def head(self) -> str:
        head = await self.committer.head()
        await self._stage(head)
        return head

    async def draft(self, message: str) -> DraftCommit:
        state = self.state
        draft = await self.committer.draft(message, base=state.base_commit, tip=state.tip)
        await self._stage(draft.commit)
        return draft

    async def work(self, message: str) -> _Work:
        """Return what there is to push, or raise a `Problem`. The clone stays as it is."""
        staging, base = self.state.staging, self.state.base
        draft = await self.draft(message)
        fork = await self._fork(draft.commit)
        if self.is_theirs:  # the rest of the pull request is not this thread's work
            shared = await staging.merge_base(self.state.tip or fork, draft.commit)
            return _Work(draft, draft.commit, shared or fork)
        try:
            await self.refuse_removed_commits(draft.commit)
        except Problem:
            # The remedy should name the clone's own commits, and not their attributed copies.
            await self.refuse_removed_commits(await self.head())
            raise
        commit = await self._replay(draft.commit, message)
        if commit != draft.commit:
            fork = await self._fork(commit)
        ends = (commit, self.start, fork, self.state.base_commit)
        tree, first, *upstream = await staging.lines("rev-parse", *(f"{e}^{{tree}}" for e in ends))
        if tree == first and not self.merged:
            raise Problem("There is nothing to push: this thread has changed no file.")
        if tree in upstream:
            raise Problem(f"There is nothing to push: `{base}` has all these changes.")
        return _Work(draft, commit, fork)

    async def commit(self, draft: DraftCommit, replayed: str) -> None:
        """Move the clone to the draft, and on to its replay if that is another commit."""
        await self._inspect(replayed)
        if draft.commit != draft.head:
            await self.committer.commit(draft)
        if replayed != draft.commit:
            state = self.state
            await self.committer.set_ref(f"refs/remotes/origin/{state.base}", state.base_commit)
            await self._fetch_lfs(state.base_commit)
            try:
                await self.committer.check_out(DraftCommit(head=draft.commit, commit=replayed))
            except RequestRefused as reason:
                raise await self._unreplayable(draft.commit, reason) from None

    async def merge(self, commit: str, foreign: list[str]) -> str:
        """Merge the commits that others pushed into the clone, and return the merge commit."""
        theirs, ref = await self.offer(foreign)
        if await self.state.is_rebased(commit, theirs):
            base = self.state.base
            raise Problem(
                f"Others committed to `{self.branch}`, and the rebase left out or changed "
                f"{commits_named(foreign)}. This branch must merge `{base}` rather than rebase "
                f"onto it: ask the agent to go back to `{ref}`, merge `origin/{base}`, and add its "
                "unpushed work again."
            )
        await self._fetch_lfs(theirs)
        try:
            merge = await self.committer.merge(
                commit, theirs, f"Merge what was pushed to {self.branch}"
            )
            await self._stage(merge.commit)
            await self._inspect(merge.commit)
            await self.committer.check_out(merge)
        except RequestRefused as reason:
            raise Diverged(
                f"Someone else pushed commits to `{self.branch}` that cannot be merged as they "
                f"are ({self.secrets.mask(str(reason))}). Ask the agent to merge `{ref}`.",
                ref,
            ) from None
        return merge.commit

    async def offer(self, foreign: list[str]) -> tuple[str, str]:
        """Point a ref in the clone at what others pushed. Return the commit and the ref."""
        theirs = await self.state.to_merge(foreign)
        return theirs, await self._point_at(theirs)

    async def require_unmoved(self, commit: str) -> None:
        """Raise a `Problem` unless a commit only adds to someone else's branch as that is now."""
        await self.require_not_rewritten(commit)
        if (tip := self.state.tip) and not await self.state.is_fast_forward(commit):
            ref = await self._point_at(tip)
            cause, remedy = "has moved: it has commits that this thread lacks", f"merge `{ref}`"
            if await self.state.dropped(commit):
                cause = "has work that was undone or rewritten here"
                remedy += " and revert what should go"
            raise Diverged(
                f"`{self.branch}` {cause}, and forkbot never forces a push there. "
                f"Ask the agent to {remedy}, then `!push`.",
                ref,
            )

    async def require_not_rewritten(self, commit: str) -> None:
        """Raise a `Problem` if a commit builds on what was removed from someone else's branch."""
        removed = await self.state.removed(commit, self.start)
        if removed and self.state.tip:
            ref = await self._point_at(self.state.tip)
            raise Problem(
                f"`{self.branch}` has moved by a force-push, and this thread's work would bring "
                f"back what that removed. Ask the agent to run "
                f"`git rebase --onto {ref} {removed[0][:12]} --autostash`, then `!push`."
            )

    async def _point_at(self, commit: str) -> str:
        """Give a commit of the remote branch a name in the clone, and return the name."""
        ref = f"pushed/{self.branch}"
        await self.committer.set_ref(f"refs/remotes/{ref}", commit)
        return ref

    async def _replay(self, commit: str, message: str) -> str:
        """Return the commit moved onto the base, if an earlier pull request was merged there."""
        if self.merged is None:
            return commit
        state, base = self.state, self.state.base_commit
        # Until the first push even without the merged commits: an undo makes them uncommitted.
        is_behind = state.tip is None and await self._fork(commit) != base
        if not (is_behind or await self._last_merged(commit)):
            return commit
        try:
            replay = await self.committer.replay(commit, base, self.merged, message)
        except RequestRefused as reason:
            raise await self._unreplayable(commit, reason) from None
        await self._stage(replay.commit)
        return replay.commit

    async def _unreplayable(self, commit: str, reason: RequestRefused) -> Problem:
        base = self.state.base
        cut = await self._last_merged(commit) or await self._fork(commit)
        return Problem(
            f"The earlier pull request was merged, and the later changes do not fit on `{base}` "
            f"({self.secrets.mask(str(reason))}). Ask the agent to commit them, fetch, and run "
            f"`git rebase --onto origin/{base} {cut[:12]} --autostash`."
        )

    async def _last_merged(self, commit: str) -> str | None:
        """Return the newest ancestor that was merged, unless the base has that very commit."""
        assert self.merged
        staging = self.state.staging
        shared = await staging.merge_base(commit, self.merged)
        return shared if shared and await staging.walk(shared, [self.state.base_commit]) else None

    async def _fork(self, commit: str) -> str:
        state = self.state
        if fork := await state.staging.merge_base(state.base_commit, commit):
            return fork
        raise Problem(f"This work shares no history with `{state.base}`. Rebase it first.")

    async def _fetch_lfs(self, commit: str) -> None:
        await self.state.staging.fetch_lfs(commit)
        await self.clone.see_mirror()

    async def _stage(self, commit: str) -> None:
        """Copy a commit from the sandbox into the staging repository, and check its size."""
        known = [self.start, *self.state.public]
        await self.state.staging.import_pack(await self.committer.export(commit, known))
        await PushChecks(self.state, commit, self.secrets).check_sizes()

    async def _inspect(self, commit: str) -> None:
        base, listed = self.state.base_commit, self.submodules
        is_public = partial(self.mirror.has_submodule_commit, base, listed)
        inspection = PushChecks(self.state, commit, self.secrets)
        await inspection.run(self.start, is_public, self.committer.export_lfs)


async def _caveats(
    clone: _Preparation, work: _Work, wanted_base: str | None, foreign: list[str]
) -> tuple[str, ...]:
    """Return what people would not expect of a push, in sentences for the thread and the model."""
    state, said = clone.state, []
    # A thread that starts on a tag or a commit is on a `from-…` branch that upstream never had.
    if wanted_base and wanted_base != state.base and not wanted_base.startswith("from-"):
        said.append(f"The branch `{wanted_base}` is gone, so this work is for `{state.base}`.")
    if work.commit != work.draft.commit:
        said.append(
            "The earlier pull request was merged, so only the later work is pushed, "
            f"on top of the present `{state.base}`."
        )
    if work.draft.left_out:
        names = paths_named([clone.secrets.mask(path) for path in work.draft.left_out])
        said.append(f"What `setup` did to {names} is left out, as it is not this thread's work.")
    undone = await state.undone(work.commit, foreign) + await state.staging.pinned("revived")
    reason = "someone committed on top of it"
    if clone.is_theirs:
        undone += await state.dropped(work.commit)
        reason = "forkbot only adds commits there"
    if undone:
        names = commits_named([*dict.fromkeys(undone)])
        said.append(
            f"Work that was undone or rewritten here ({names}) stays on "
            f"`{clone.branch}`, because {reason}. "
            "Ask the agent to revert it if it should go."
        )
    return tuple(said)
