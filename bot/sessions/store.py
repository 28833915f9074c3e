"""Creates, opens and deletes the sessions of one data folder."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import anyio.to_thread

from bot.problem import Problem
from bot.sessions.entries import SessionInfo, new_id
from bot.sessions.index import Index, open_index
from bot.sessions.log import SessionLog, lock_for_writing


class SessionStore:
    """The sessions' logs and their index. All users of a session share one `SessionLog`."""

    def __init__(self, folder: Path, index: Index) -> None:
        self.index = index
        self._folder = folder
        self._open: WeakValueDictionary[str, SessionLog] = WeakValueDictionary()

    def create(self, first_branch: str) -> SessionLog:
        session = SessionLog(self._folder / f"{new_id()}.jsonl")
        session.append(first_branch, SessionInfo())
        self._open[session.id] = session
        return session

    async def open(self, session_id: str) -> SessionLog:
        """Return a session's log, up to date with its file, or raise `Problem` if it is gone."""
        if session := self._open.get(session_id):
            session.refresh()
            return session
        session = SessionLog(self._folder / f"{session_id}.jsonl")
        with suppress(FileNotFoundError):
            await anyio.to_thread.run_sync(session.refresh)
        if not session.tree.entries:
            raise Problem(
                f"The log of session {session_id} is gone. Restore it, or start a new thread."
            )
        return self._open.setdefault(session_id, session)

    async def commit(self, session: SessionLog) -> None:
        """Flush a session's new entries to the disk, then add them to the index."""
        await session.sync()
        await self.index.catch_up(session.path)

    def resolve(self, id_prefix: str) -> str:
        """Return the id of the only session that starts with `id_prefix`, or raise `Problem`."""
        return find_log(self._folder, id_prefix).stem


@asynccontextmanager
async def open_store(data_dir: Path) -> AsyncIterator[SessionStore]:
    """Open the store in a data folder, creating the folder and the index if they are missing."""
    folder = data_dir / "sessions"
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise Problem(f"{data_dir} cannot be used: {error.strerror}. Set `data_dir`.") from error
    async with open_index(data_dir / "index.db", folder) as index:
        yield SessionStore(folder, index)


@contextmanager
def deleting_session(data_dir: Path, id_prefix: str, size: int | None = None) -> Iterator[str]:
    """Yield a session's id and keep writers out during the block, then delete its log.

    It writes nothing and reads no entry, so it works on a full disk and on a damaged log. With
    `size`, it raises `Problem` unless the log still has that length.
    """
    path = find_log(data_dir / "sessions", id_prefix)
    with path.open("rb") as file:
        lock_for_writing(file, path.stem)
        if size not in (None, path.stat().st_size):
            raise Problem(f"Session {path.stem} has just been used, so it stays.")
        yield path.stem
        path.unlink()


def find_log(folder: Path, id_prefix: str) -> Path:
    """Return the log of the only session that starts with `id_prefix`, or raise `Problem`."""
    prefix = id_prefix.removesuffix(".jsonl")
    if prefix.isalnum() and os.path.isfile(whole := folder / f"{prefix}.jsonl"):  # noqa: PTH113
        return whole  # pruning would otherwise list all logs for each one that it deletes
    match [path for path in folder.glob("*.jsonl") if prefix and path.stem.startswith(prefix)]:
        case [only]:
            return only
        case []:
            raise Problem(f"There is no session `{id_prefix}`. See `forkbot sessions`.")
        case several:
            raise Problem(f"`{id_prefix}` starts {len(several)} sessions' ids. Give more.")
