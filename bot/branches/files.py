"""A branch's files: which workspace holds them, and their checkpoint at each answer.

Before a checkpoint, this is also where the thread and its model learn of files that were lost.
"""

from collections.abc import Iterable, Reversible
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace

import anyio

from bot.branches import lost_files
from bot.branches.adopted_setups import AdoptedSetupUsed
from bot.branches.branch import Branch
from bot.branches.records import (
    Answer,
    AnswerChanges,
    Checkpoint,
    CommitPacked,
    FolderSwitched,
    SessionBase,
)
from bot.branches.settings import RepoSettings
from bot.git_urls import public_url
from bot.notices import Note
from bot.phrases import paths_named
from bot.problem import Problem
from bot.sessions.entries import Entry, Leaf, MessageEntry
from bot.sessions.tree import EntryList
from bot.workspace.api import (
    Owner,
    Pushes,
    RelatedRepo,
    Size,
    StartPoint,
    Workspace,
    WorkspaceSpec,
)

_NOTHING = Size(files=0, added=0, removed=0)
_PATHS_NAMED = 10


def folder_of(branch: Branch, path: Reversible[Entry]) -> str:
    """Return the name of the folder that holds the files at the end of `path`.

    An undo moves the files to a folder of a new name, which counts only once the undo is logged.
    """
    folders = {moved.leaf: moved.folder for moved in branch.own(FolderSwitched).values()}
    return next((folders[entry.id] for entry in reversed(path) if entry.id in folders), branch.name)


def url_of(branch: Branch, base: SessionBase) -> str:
    """Return the repository's address, with its password if the settings still have it."""
    return _with_password(base.url, branch.repo)


def _with_password(url: str, repo: RepoSettings | None) -> str:
    return repo.url if repo and public_url(repo.url) == url else url


def owner_of(branch: Branch) -> Owner:
    """Return the address under which workspaces send the branch their events."""
    return Owner(branch.log.id, branch.name)


async def check_sandbox(branch: Branch) -> None:
    """Raise a `Problem` with the remedy unless the branch's repository can have a sandbox."""
    await branch.services.workspaces.check(branch.target.repo or "", owner_of(branch))


def open_workspace(
    branch: Branch, base: SessionBase, folder: str, path: Iterable[Entry]
) -> Workspace:
    """Return a handle on a folder. One that is missing gets the files at the end of `path`."""
    origin = EntryList(path).latest(Checkpoint)
    return branch.services.workspaces.open(
        _spec(branch, base, folder, origin.files if origin else None)
    )


def temporary_fork(
    branch: Branch, checkpoint: str | None
) -> AbstractAsyncContextManager[Workspace]:
    """Yield a workspace with a checkpoint's files, of which nothing is kept after the block."""
    assert branch.base, "only a branch that has run has files"
    return branch.services.workspaces.open_temporary(_spec(branch, branch.base, "", checkpoint))


def fresh_fork(branch: Branch, commit: str) -> AbstractAsyncContextManager[Workspace]:
    """Like `temporary_fork`, with what a new session on a fetched commit would begin with."""
    base = branch.base
    assert base, "only a branch that has run has files"
    if commit == base.commit:  # the session's own start is that, and is made only once
        return temporary_fork(branch, None)
    start = StartPoint(commit, f"from-{commit[:7]}")
    spec = replace(_spec(branch, base, "", None), start=start)
    return branch.services.workspaces.open_fresh(spec)


def _spec(branch: Branch, base: SessionBase, folder: str, origin: str | None) -> WorkspaceSpec:
    repo, repos = branch.repo or RepoSettings(url=base.url), branch.services.repos
    config = repo.sandbox_config(
        branch.target.repo or "",
        branch.services.variables,
        is_withdrawn=_is_setup_withdrawn(branch, base),
    )
    return WorkspaceSpec(
        owner=owner_of(branch),
        folder=folder,
        url=url_of(branch, base),
        start=StartPoint(base.commit, base.git_branch),
        origin=origin,
        config=replace(config, runs_programs=branch.services.mcp is not None),
        related=tuple(
            RelatedRepo(each.name, _with_password(each.url, repos.get(each.name)), each.commit)
            for each in branch.other_repos
        ),
    )


def _is_setup_withdrawn(branch: Branch, base: SessionBase) -> bool:
    """Return whether the session's adopted `setup`, or one of its hosts, has been replaced."""
    if (used := branch.log.tree.everything.latest(AdoptedSetupUsed)) is None:
        return False
    with suppress(Problem):  # a damaged file vouches for nothing
        if now := branch.services.setups.find(branch.target.repo or "", base.url):
            parts = {"setup", "hosts", "is_suggested"}
            return now.proposal.model_dump(include=parts) != used.proposal.model_dump(include=parts)
    return True


def workspace_of(branch: Branch) -> Workspace:
    """Return the branch's present workspace, and record this moment as its last use."""
    if branch.workspace is None:
        path, base = branch.path, branch.base
        assert base, "only a branch that has run has files"
        branch.workspace = open_workspace(branch, base, folder_of(branch, path), path)
    branch.registry.awake[branch] = anyio.current_time()
    return branch.workspace


async def recovered_workspace(branch: Branch) -> Workspace:
    """Like `workspace_of`, for work outside a run: any loss of files is reported first."""
    async with branch.saving:
        await lost_files.report(branch, workspace := workspace_of(branch))
    return workspace


async def save_unless_kept(branch: Branch) -> None:
    """Save the present files if they would go with a pod. A failure costs only that."""
    if not branch.services.workspaces.sandbox_facts.keeps_folders:
        with suppress(Problem):
            async with branch.saving:
                await save_present_locked(branch, thorough=False)


async def close(branch: Branch) -> None:
    """End the sandbox's processes and the MCP connections. The next tool call starts another."""
    workspace, branch.workspace = branch.workspace, None
    branch.registry.awake.pop(branch, None)
    if servers := branch.services.mcp:
        servers.close(owner_of(branch))
    if workspace:
        with anyio.CancelScope(shield=True):
            await workspace.close()


async def forget_withdrawn_setup(branch: Branch) -> None:
    """Give up a handle that has no files yet, if it would make them with a replaced `setup`."""
    workspace, base = branch.workspace, branch.base
    if workspace and base and _is_setup_withdrawn(branch, base) and not await workspace.exists():
        await close(branch)


async def save_answer(branch: Branch) -> None:
    """Save the files for the latest answer, unless that is done or the model has gone on.

    Whatever uses the files calls this first, so it is also where a loss of files is noticed.
    """
    async with branch.saving:
        await _save_answer(branch)


async def save_present(branch: Branch, *, thorough: bool = True) -> Checkpoint:
    """Stop the sandbox and save the files as they are now, before the folder is given up."""
    await close(branch)
    async with branch.saving:
        return await save_present_locked(branch, thorough=thorough)


async def save_present_locked(branch: Branch, *, thorough: bool = True) -> Checkpoint:
    """Save the latest answer's files and the present ones. The caller holds `branch.saving`."""
    await _save_answer(branch)
    return await _save(branch, None, thorough=thorough)


def is_in_use(branch: Branch) -> bool:
    """Return whether anything is changing or saving the branch's files."""
    return branch.busy.locked() or branch.saving.locked()


def left_out_note(checkpoint: Checkpoint | None) -> str | None:
    """Return a sentence that names what a checkpoint lacks, if it lacks anything."""
    if not checkpoint or not checkpoint.left_out:
        return None
    names = paths_named(checkpoint.left_out, _PATHS_NAMED)
    return f"Too big for a checkpoint, so missing after a fork or an undo: {names}."


def missing_note(branch: Branch) -> str | None:
    """Return what the files lack, if a fork or an undo has restored them since the last prompt."""
    for entry in reversed(branch.path):
        if isinstance(entry, MessageEntry) and entry.sources:  # a prompt, which had the note
            break
        if isinstance(entry, Leaf) and entry.parent_id:
            origin = branch.log.tree.entries[entry.parent_id]
            return left_out_note(EntryList([origin]).latest(Checkpoint))
    return None


async def _save_answer(branch: Branch) -> None:
    if base := branch.base:
        path = branch.path
        workspace = branch.workspace or open_workspace(branch, base, folder_of(branch, path), path)
        await lost_files.report(branch, workspace)
    if answer := _unsaved_answer(branch):
        try:
            await _save(branch, answer)
        except Problem:  # it may be the first to notice that a pod is gone
            if not await lost_files.report(branch, workspace_of(branch)):
                raise
            await _save(branch, answer)


async def _save(branch: Branch, answer: str | None, *, thorough: bool = False) -> Checkpoint:
    """Take a checkpoint, and record it if it belongs to an answer or the files have changed."""
    before = branch.path.latest(Checkpoint) or Checkpoint(answer=None, files=None)
    saved = await workspace_of(branch).checkpoint(thorough=thorough)
    same = saved or before  # folders that were never filled have not changed
    if answer:
        is_start = saved.is_start if saved else before.files is None
        is_whole = not (saved and saved.left_out)
        unchanged = is_whole and _is_as_at_snapshot(branch, same.files, is_start=is_start)
        with suppress(Problem):  # that costs this answer its diff, but not its checkpoint
            branch.record(await _changes(branch, answer, is_unchanged=unchanged))
    # Masked here too, because this object is compared with a stored one, and returned.
    left_out = tuple(map(branch.secrets.mask, same.left_out))
    checkpoint = Checkpoint(answer=answer, files=same.files, left_out=left_out)
    if answer or checkpoint.files != before.files:
        branch.record(checkpoint)
        await branch.commit()
    if answer and checkpoint.left_out != before.left_out and (note := left_out_note(checkpoint)):
        branch.notify(Note(note))
    return checkpoint


async def _changes(branch: Branch, answer: str, *, is_unchanged: bool) -> AnswerChanges:
    """Return the record of what the answer changed, from a new snapshot if one is needed."""
    before = branch.path.latest(AnswerChanges)
    tree, total = (before.tree, before.total) if before else (None, _NOTHING)
    if is_unchanged:
        return AnswerChanges(answer=answer, tree=tree, change=_NOTHING, total=total)
    await workspace_of(branch).fill()  # it may have been evicted since a process changed it
    now = await workspace_of(branch).snapshot(tree, pushes_of(branch))
    return AnswerChanges(answer=answer, tree=now.tree, change=now.change, total=now.total)


def pushes_of(branch: Branch) -> Pushes:
    """Return the whole session's pushes, because a fork shares commits that its parent may push."""
    packed = branch.log.tree.everything.records(CommitPacked).values()
    return Pushes(
        commits=tuple({commit for each in packed for commit in each.new}),
        branches=tuple({each.git_branch for each in packed}),
    )


def _is_as_at_snapshot(branch: Branch, checkpoint: str | None, *, is_start: bool) -> bool:
    """Return whether a checkpoint is the one for which the latest snapshot was taken."""
    snapshot = branch.path.latest(AnswerChanges)
    if snapshot is None or (is_start and snapshot.tree is None):
        return is_start
    checkpoints = reversed(branch.path.records(Checkpoint).values())
    then = next((each for each in checkpoints if each.answer == snapshot.answer), None)
    return then is not None and then.files == checkpoint


def _unsaved_answer(branch: Branch) -> str | None:
    for entry in reversed(branch.path):
        if isinstance(entry, MessageEntry | Leaf) or Checkpoint.is_kind_of(entry):
            break
        if Answer.is_kind_of(entry):
            return entry.id
    return None
