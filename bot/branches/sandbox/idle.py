"""Keeps memory and disk bounded: idle sandboxes stop, and idle folders are saved and removed."""

import logging
from pathlib import Path

import anyio

from bot.branches.branch import Branch
from bot.branches.records import Moved
from bot.branches.sandbox import attachments, files
from bot.branches.services import Services
from bot.problem import explain
from bot.sessions.store import deleting
from bot.workspace.checkpoints.housekeeping import delete_session, idle_folders
from bot.workspace.host.erasing import erase

log = logging.getLogger(__name__)


async def tidy_forever(services: Services) -> None:
    sandbox_seconds = services.limits.idle_sandbox_minutes * 60
    folder_seconds = services.limits.idle_workspace_hours * 3600
    passed_over: dict[tuple[str, str], float] = {}
    while True:
        await anyio.sleep(min(60, sandbox_seconds, folder_seconds))
        now = anyio.current_time()
        await _stop_idle(services, now - sandbox_seconds)
        passed_over = {key: until for key, until in passed_over.items() if until > now}
        for key in idle_folders(services.data_dir, folder_seconds):
            if key not in passed_over and not await _try_to_evict(services, *key):
                passed_over[key] = now + folder_seconds


async def _stop_idle(services: Services, last_used: float) -> None:
    awake = services.awake
    idle = sorted((each for each in awake if not _in_use(each)), key=awake.__getitem__)
    surplus = len(idle) - services.limits.idle_sandboxes
    for at, branch in enumerate(idle):
        is_due = at < surplus or awake.get(branch, last_used) < last_used
        if (is_due or not branch.log.path.exists()) and not _in_use(branch):
            await files.close(branch)


async def evict(branch: Branch) -> bool:
    """Returns False if the folder must stay, because no checkpoint holds all of it."""
    async with branch.changing():
        present = await files.save_present(branch)
        if not present.left_out:
            await files.workspace_of(branch).folders.remove()
        await files.close(branch)
        return not present.left_out


async def close_all(services: Services) -> None:
    for branch in list(services.awake):
        await files.close(branch)


async def delete(data_dir: Path, start_of_id: str) -> str:
    """Free everything of a session, and return its id. The index has yet to catch up."""
    with deleting(data_dir, start_of_id) as session:
        await delete_session(data_dir, session)
        await erase(attachments.folder_of(data_dir, session))
    return session


async def discard(branch: Branch) -> None:
    """Of a new session that came to nothing."""
    await delete(branch.services.data_dir, branch.log.id)
    await branch.services.store.index.catch_up_all()


async def _try_to_evict(services: Services, session: str, folder: str) -> bool:
    try:
        session_log = await services.store.open(session)
        entries = session_log.tree.entries
        moves = session_log.tree.everything.records(Moved)
        owners = {moved.folder: entries[key].branch for key, moved in moves.items()}
        name = owners.get(folder, folder)
        if name not in session_log.tree.heads:
            return False
        branch = Branch.of(services, session_log, name)
        current = files.folder_of(branch, branch.path) == folder
        return (
            current and not _in_use(branch) and branch not in services.awake and await evict(branch)
        )
    except Exception as error:
        log.warning("An idle workspace of session %s stays: %s", session, explain(error))
        return False


def _in_use(branch: Branch) -> bool:
    return branch.busy.locked() or branch.saving.locked()
