"""Frees disk space: saves a branch's folder in a checkpoint, and then removes the folder.

The branch's next use restores it.
"""

import logging
from collections.abc import Awaitable, Callable

from bot.branches import files, lost_files
from bot.branches.branch import Branch, Branches
from bot.branches.records import Checkpoint, FolderSwitched
from bot.problem import explain

log = logging.getLogger(__name__)


async def evict(branch: Branch) -> bool:
    """Save the branch's folder and remove it.

    Returns False if it must stay: no checkpoint holds all of it, or its thread has yet to be told
    of a loss of its files, or it is being saved.
    """
    async with branch.locked_for_change():
        if branch.saving.locked():  # its holder may be waiting for this eviction to make room
            return False
        async with branch.saving:
            await files.close(branch)
            try:
                workspace = files.workspace_of(branch)
                if await lost_files.describe(branch, workspace):
                    return False
                present = await files.save_present_locked(branch)
                if not present.left_out:
                    await workspace.remove()
                return not present.left_out
            finally:
                await files.close(branch)


async def make_room_for(branch: Branch) -> bool:
    """Evict another folder, because the branch's own operation found the disk full."""
    branches = branch.registry
    if branch is branches.being_evicted:  # it would wait for the eviction that waits for it
        return False
    return await evict_oldest(branches)


async def evict_oldest(branches: Branches, *, sparing_processes: bool = False) -> bool:
    """Discard a spare, or evict the folder that is idle for longest. False means none can go."""

    async def may_go(branch: Branch) -> bool:
        saved, workspace = branch.path.latest(Checkpoint), branch.workspace
        is_spared = sparing_processes and workspace and await workspace.has_background_processes()
        return not (is_spared or (saved and saved.left_out))

    async def evict_for_room(branch: Branch) -> bool:
        if not await may_go(branch) or files.is_in_use(branch):
            return False
        branches.being_evicted = branch
        try:
            return await evict(branch)
        finally:
            branches.being_evicted = None

    lock = branches.making_room
    if lock.locked():  # what that eviction frees may be enough
        async with lock:
            return True
    async with lock:
        if await branches.services.workspaces.discard_spare():
            return True
        for session, folder in await branches.services.workspaces.idle_folders(0):
            if await try_if_idle(evict_for_room, branches, session, folder):
                log.info("A workspace of session %s was evicted to make room.", session)
                return True
    return False


async def evict_if_asleep(branches: Branches, session: str, folder: str) -> bool:
    """Evict a folder unless its branch may have a sandbox running. Returns whether it went."""

    async def evict_asleep(branch: Branch) -> bool:
        return branch not in branches.awake and await evict(branch)

    return await try_if_idle(evict_asleep, branches, session, folder)


async def try_if_idle(
    attempt: Callable[[Branch], Awaitable[bool]], branches: Branches, session: str, folder: str
) -> bool:
    """Make the attempt if the folder is its branch's present one, and nothing works in it."""
    try:
        session_log = await branches.services.store.open(session)
        entries = session_log.tree.entries
        moves = session_log.tree.everything.records(FolderSwitched)
        owners = {moved.folder: entries[key].branch for key, moved in moves.items()}
        name = owners.get(folder, folder)
        if name not in session_log.tree.heads:
            return False
        branch = branches.of(session_log, name)
        is_idle = files.folder_of(branch, branch.path) == folder and not files.is_in_use(branch)
        return is_idle and await attempt(branch)
    except Exception as error:
        log.warning("An idle workspace of session %s was not saved: %s", session, explain(error))
        return False
