"""Tells a thread and its model what a power cut has cost their files.

A branch's workspace: which folder it is, what it starts from, its checkpoints and eviction.
"""

import logging
from collections.abc import Callable, Iterable, Reversible
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio

from bot.agent.messages import AssistantMessage
from bot.branches.branch import Branch
from bot.branches.grants import RefusalReporter, permit
from bot.branches.host_calls import attend
from bot.branches.records import (
    Accepted,
    Answer,
    Base,
    Changed,
    Checkpoint,
    Moved,
    Packed,
    PendingAttachments,
    ShellBegun,
)
from bot.branches.services import Services
from bot.branches.settings import RepoSettings
from bot.coding.calls import translate_call
from bot.notices import Announcement, Note, SettingUp
from bot.problem import Problem, explain
from bot.sessions.entries import BranchSummary, Entry, Leaf, MessageEntry
from bot.sessions.tree import EntryList
from bot.workspace.checkpoints import Folders
from bot.workspace.diffs import Changes, Pushes, Size
from bot.workspace.git.mirror import Start
from bot.workspace.git.remote import public_url
from bot.workspace.remedies import paths_named
from bot.workspace.workspace import Workspace
from bot.workspace.workspaces import idle_folders


async def recover(branch: Branch, folders: Folders) -> None:
    """Restore the folders if a power cut may have damaged them, and report any loss."""
    if report := await loss_report(branch, folders):
        with branch.log.together():
            branch.accept(Accepted(speaker=None, text=report, background=True, belongs_to="files"))
            _expect_attachments_again(branch)
            branch.notify(Announcement(report))
        await branch.commit()
    folders.forget_recovery()


async def loss_report(branch: Branch, folders: Folders) -> str | None:
    """Restore the folders if need be, and describe the loss that nobody has been told of."""
    recovery = await folders.recover()
    if recovery is None:
        return None
    saved, unsaved = _split_at_checkpoint(branch)
    if not (recovery.salvaged or any(map(_may_change_files, unsaved))):
        return None
    checkpoint, answer = saved.latest(Checkpoint), saved.latest(Answer)
    point = f"answer {answer.number}" if answer else "the start"
    if checkpoint and checkpoint.answer is None:
        point = f"a checkpoint after {point}"
    report = (
        f"forkbot's machine lost power or crashed, so the files are back as they were at {point}. "
        "Later changes and commits are no longer in place."
    )
    if recovery.salvaged:
        report += (
            f" The changed files that had reached the disk are in `{recovery.folder}`, and may be "
            f"incomplete: {paths_named(recovery.salvaged)}."
        )
    return report


def _split_at_checkpoint(branch: Branch) -> tuple[EntryList, EntryList]:
    """Return the branch's path up to its latest checkpoint, and the rest."""
    path = [*branch.path]
    end = max((at for at, entry in enumerate(path, 1) if Checkpoint.is_kind_of(entry)), default=0)
    return EntryList(path[:end]), EntryList(path[end:])


def _may_change_files(entry: Entry) -> bool:
    match entry:
        case MessageEntry(message=AssistantMessage(tool_calls=calls)):
            return any(translate_call(call).name != "read" for call in calls)
        case _:
            return isinstance(entry, BranchSummary) or ShellBegun.is_kind_of(entry)


def _expect_attachments_again(branch: Branch) -> None:
    """Those that were put in the home folder after the checkpoint are gone from it."""
    saved, unsaved = _split_at_checkpoint(branch)
    records = [saved.latest(PendingAttachments), *unsaved.records(PendingAttachments).values()]
    if files := {file.path: file for due in records if due for file in due.files}:
        branch.record(PendingAttachments(files=tuple(files.values())))


log = logging.getLogger(__name__)

_NOTHING = Size(files=0, added=0, removed=0)
_PATHS_NAMED = 10


def folder_of(branch: Branch, path: Reversible[Entry]) -> str:
    """An undo restores into a new folder, so that the old one is whole until that has worked."""
    folders = {moved.leaf: moved.folder for moved in branch.own(Moved).values()}
    return next((folders[entry.id] for entry in reversed(path) if entry.id in folders), branch.name)


def url_of(branch: Branch, base: Base) -> str:
    """With its password, unless the settings have since given the name to another repository."""
    repo = branch.repo
    return repo.url if repo and public_url(repo.url) == base.url else base.url


def open_workspace(branch: Branch, base: Base, folder: str, path: Iterable[Entry]) -> Workspace:
    """If the folder is not there, it is filled as it was at the end of the path."""
    services, origin = branch.services, EntryList(path).latest(Checkpoint)
    name = branch.target.repo or ""
    repo = branch.repo or RepoSettings(url=base.url)
    outfit = replace(
        repo.outfit(name, services.variables),
        permit=partial(permit, branch, base),
        on_refusal=RefusalReporter(branch).report,
        lend=services.operator.mounts,
        attend=partial(attend, branch, url_of(branch, base)),
    )
    start = Start(base.commit, base.git_branch)
    workspace = services.workspaces.open(
        branch.log.id, folder, url_of(branch, base), start, origin.files if origin else None, outfit
    )
    workspace.folders.evict_another = partial(evict_oldest, services)
    workspace.tell = lambda text: branch.notify(Note(text))
    workspace.show_setup = lambda output: branch.notify(SettingUp(output))
    return workspace


def workspace_of(branch: Branch) -> Workspace:
    if branch.workspace is None:
        path, base = branch.path, branch.base
        assert base, "only a branch that has run has files"
        branch.workspace = open_workspace(branch, base, folder_of(branch, path), path)
    branch.services.awake[branch] = anyio.current_time()
    return branch.workspace


async def close(branch: Branch) -> None:
    """End the sandbox's processes. The next tool call starts another."""
    workspace, branch.workspace = branch.workspace, None
    branch.services.awake.pop(branch, None)
    if workspace:
        with anyio.CancelScope(shield=True):
            await workspace.close()


async def save_answer(branch: Branch) -> None:
    """Save the files for the latest answer, unless that is done or the model has gone on.

    Whatever uses the files calls this first, so it is also where a power cut is noticed.
    """
    async with branch.saving:
        await _save_answer(branch)


async def save_present(branch: Branch) -> Checkpoint:
    """Stop the sandbox and save the files as they are now, before the folder is given up."""
    await close(branch)
    async with branch.saving:
        await _save_answer(branch)
        return await _save(branch, None)


def is_in_use(branch: Branch) -> bool:
    return branch.busy.locked() or branch.saving.locked()


async def evict(branch: Branch) -> bool:
    """Save the branch's folder and remove it.

    Returns False if it must stay: no checkpoint holds all of it, or its thread has yet to hear
    what a power cut did to it, or it is being saved.
    """
    async with branch.changing():
        if branch.saving.locked():  # its holder may be waiting for this eviction to make room
            return False
        async with branch.saving:
            await close(branch)
            try:
                folders = workspace_of(branch).folders
                if await loss_report(branch, folders):
                    return False
                await _save_answer(branch)
                present = await _save(branch, None)
                if not present.left_out:
                    await folders.remove()
                return not present.left_out
            finally:
                await close(branch)


async def evict_oldest(services: Services, *, sparing_processes: bool = False) -> bool:
    """Evict the folder that has been idle for longest. Returns False if none can go."""

    def may_go(branch: Branch) -> bool:
        saved, workspace = branch.path.latest(Checkpoint), branch.workspace
        is_spared = sparing_processes and workspace and workspace.has_background_processes
        return not (is_spared or (saved and saved.left_out))

    lock = services.making_room
    if lock.statistics().owner == anyio.get_current_task():  # an eviction's own save lacks room
        return False
    if lock.locked():  # what that one frees may be enough
        async with lock:
            return True
    async with lock:
        for session, folder in idle_folders(services.data_dir, 0):
            if await evict_if(may_go, services, session, folder):
                log.info("A workspace of session %s was evicted to make room.", session)
                return True
    return False


async def evict_if(
    may_go: Callable[[Branch], bool], services: Services, session: str, folder: str
) -> bool:
    """Evict a folder, if it is its branch's present one and nothing works in it."""
    try:
        session_log = await services.store.open(session)
        entries = session_log.tree.entries
        moves = session_log.tree.everything.records(Moved)
        owners = {moved.folder: entries[key].branch for key, moved in moves.items()}
        name = owners.get(folder, folder)
        if name not in session_log.tree.heads:
            return False
        branch = Branch.of(services, session_log, name)
        is_idle = folder_of(branch, branch.path) == folder and not is_in_use(branch)
        return is_idle and may_go(branch) and await evict(branch)
    except Exception as error:
        log.warning("An idle workspace of session %s stays: %s", session, explain(error))
        return False


def left_out_note(checkpoint: Checkpoint | None) -> str | None:
    if not checkpoint or not checkpoint.left_out:
        return None
    names = paths_named(checkpoint.left_out, _PATHS_NAMED)
    return f"Too big for a checkpoint, so missing after a fork or an undo: {names}."


def missing_note(branch: Branch) -> str | None:
    """If the branch has just been restored, by a fork or an undo: what it lacks."""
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
        await recover(branch, workspace.folders)
    if answer := _unsaved_answer(branch):
        await _save(branch, answer)


async def _save(branch: Branch, answer: str | None) -> Checkpoint:
    before = branch.path.latest(Checkpoint) or Checkpoint(answer=None, files=None)
    kept = await workspace_of(branch).save()
    if answer:
        with suppress(Problem):  # that costs this answer its diff, but not its checkpoint
            branch.record(await _changes(branch, answer, filled=kept is not None))
    same = kept or before  # folders that were never filled have not changed
    left_out = tuple(map(branch.secrets.mask, same.left_out))
    checkpoint = Checkpoint(answer=answer, files=same.files, left_out=left_out)
    if answer or checkpoint.files != before.files:
        branch.record(checkpoint)
        await branch.commit()
    if answer and checkpoint.left_out != before.left_out and (note := left_out_note(checkpoint)):
        branch.notify(Note(note))
    return checkpoint


async def _changes(branch: Branch, answer: str, *, filled: bool) -> Changed:
    before = branch.path.latest(Changed)
    tree, total = (before.tree, before.total) if before else (None, _NOTHING)
    if not filled:
        return Changed(answer=answer, tree=tree, change=_NOTHING, total=total)
    # Of the whole session, because a fork shares commits that its parent may push later.
    packed = branch.log.tree.everything.records(Packed).values()
    pushes = Pushes(
        commits=tuple({commit for each in packed for commit in each.new}),
        branches=tuple({each.git_branch for each in packed}),
    )
    now = await Changes(workspace_of(branch).folders).snapshot(tree, pushes)
    return Changed(answer=answer, tree=now.tree, change=now.change, total=now.total)


def _unsaved_answer(branch: Branch) -> str | None:
    for entry in reversed(branch.path):
        if isinstance(entry, MessageEntry | Leaf) or Checkpoint.is_kind_of(entry):
            break
        if Answer.is_kind_of(entry):
            return entry.id
    return None
