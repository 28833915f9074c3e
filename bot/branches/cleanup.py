"""Keeps memory and disk bounded: idle sandboxes stop, and idle folders are saved and removed."""

from pathlib import Path

import anyio

from bot.branches import attachments, files, lost_files
from bot.branches.branch import Branch, Branches
from bot.branches.eviction import evict_if_asleep, evict_oldest, try_if_idle
from bot.disk import erase
from bot.sessions.store import deleting_session
from bot.workspace.api import Workspaces

_ROOM_SECONDS = 1
_REPACK_SECONDS = 60
_LAST_SAVE_SECONDS = 8
_LAST_SYNC_SECONDS = 12


async def tidy_forever(branches: Branches) -> None:
    """Stop idle sandboxes, free folders that are idle, abandoned or in the way, and make spares."""
    active_seconds = branches.services.limits.idle_workspace_hours * 3600
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(branches.services.workspaces.maintain_spares, active_seconds)
        tasks.start_soon(branches.services.workspaces.remove_abandoned)
        tasks.start_soon(_tidy_idle_forever, branches)
        tasks.start_soon(_keep_room_forever, branches)
        tasks.start_soon(_repack_forever, branches.services.workspaces)


async def _tidy_idle_forever(branches: Branches) -> None:
    sandbox_seconds = branches.services.limits.idle_sandbox_minutes * 60
    folder_seconds = branches.services.limits.idle_workspace_hours * 3600
    passed_over: dict[tuple[str, str], float] = {}

    while True:
        await anyio.sleep(min(60, sandbox_seconds, folder_seconds))
        now = anyio.current_time()
        await _stop_idle(branches, now - sandbox_seconds)
        await _sync_idle(branches, sandbox_seconds)
        await branches.services.workspaces.remove_idle_checkouts(folder_seconds)
        idle = await branches.services.workspaces.idle_folders(folder_seconds)
        passed_over = {key: passed_over[key] for key in idle if passed_over.get(key, now) > now}
        for key in idle:
            is_due = key not in passed_over and key not in _folders_in_use(branches)
            if is_due and not await evict_if_asleep(branches, *key):
                passed_over[key] = now + folder_seconds


async def _keep_room_forever(branches: Branches) -> None:
    """Evict workspaces before the disk gets so low that a sandbox which writes is stopped."""
    while True:
        room = await branches.services.workspaces.disk_room()
        if room == "ample":
            await anyio.sleep(_ROOM_SECONDS)
        elif not await evict_oldest(branches, sparing_processes=room != "low"):
            await anyio.sleep(10 * _ROOM_SECONDS)


async def _repack_forever(workspaces: Workspaces) -> None:
    while True:
        await anyio.sleep(_REPACK_SECONDS)
        await workspaces.repack()


async def _stop_idle(branches: Branches, last_used: float) -> None:
    """Stop the sandboxes that are unused since `last_used`, too many, or of a deleted session."""
    awake = branches.awake
    idle = [each for each in awake if not files.is_in_use(each)]
    idle.sort(key=lambda each: (each.has_sandbox, awake[each]))
    surplus = len(idle) - branches.services.limits.idle_sandboxes
    for at, branch in enumerate(idle):
        is_due = at < surplus or awake.get(branch, last_used) < last_used
        if (is_due or not branch.log.path.exists()) and not files.is_in_use(branch):
            await files.close(branch)


def _folders_in_use(branches: Branches) -> set[tuple[str, str]]:
    awake = branches.awake
    return {(each.log.id, each.workspace.spec.folder) for each in awake if each.workspace}


async def _sync_idle(branches: Branches, seconds: float) -> None:
    await branches.services.workspaces.sync_idle_folders(seconds, _folders_in_use(branches))


async def close_all(branches: Branches) -> None:
    """End every sandbox and sync its files, so that they stay as they are through a reboot."""
    with anyio.move_on_after(_LAST_SAVE_SECONDS, shield=True):
        async with anyio.create_task_group() as saves:
            for session, folder in branches.services.workspaces.unsaved_folders():
                saves.start_soon(try_if_idle, _close_and_save, branches, session, folder)
    for branch in list(branches.awake):
        await files.close(branch)
    with anyio.move_on_after(_LAST_SYNC_SECONDS, shield=True):
        await _sync_idle(branches, 0)


async def _close_and_save(branch: Branch) -> bool:
    """Save what has changed since the last answer, as by a background process."""
    async with branch.locked_for_change():
        await files.close(branch)
        if await lost_files.describe(branch, files.workspace_of(branch)):
            return False  # nobody could be told now
        await files.save_present(branch, thorough=False)
    return True


async def delete(
    workspaces: Workspaces, data_dir: Path, start_of_id: str, log_size: int | None = None
) -> str:
    """Free all that a session does not share, and return its id. The index has yet to catch up.

    With `log_size`, the session stays unless its log still has that length.
    """
    with deleting_session(data_dir, start_of_id, log_size) as session:
        await workspaces.delete_session(session)
        await erase(attachments.folder_of(data_dir, session))
    return session


async def discard(branch: Branch) -> None:
    """Delete the session of a new branch that came to nothing."""
    await delete(branch.services.workspaces, branch.services.data_dir, branch.log.id)
    await branch.registry.index.catch_up_all()
