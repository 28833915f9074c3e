"""A SQLite file that can be thrown away: whenever it proves unsound, a new one is filled."""

import fcntl
import os
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import aiosqlite
import anyio.to_thread
from aiosqlite import Connection

from bot.problem import Problem

T = TypeVar("T")

_WAIT_SECONDS = 60
_EMPTY_JOURNAL = "PRAGMA wal_checkpoint(TRUNCATE)"


class Database:
    def __init__(self, path: Path, fill: Callable[[Connection], Awaitable[None]]) -> None:
        """`fill` brings a newly opened file up to date, from empty if need be."""
        self._path = path
        self._fill = fill
        self._db: Connection | None = None
        self._lock = anyio.Lock()  # tasks share one connection, and so one transaction

    async def open(self) -> None:
        await self.run(lambda db: db.commit())

    async def run(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        async with self._lock:
            try:
                try:
                    return await work(self._db or await self._connect(afresh=False))
                except sqlite3.DatabaseError as error:
                    if not _is_damage(error):
                        raise
                await self.aclose()
                return await work(await self._connect(afresh=True))
            except sqlite3.DatabaseError as error:
                raise Problem(
                    f"{self._path} cannot be used: {error}. Check its disk, or delete the file: "
                    "it is rebuilt from the sessions."
                ) from error

    async def scrub(self) -> None:
        """Rewrite the file and empty its journal, both of which keep the bytes of deleted rows."""
        await self.run(lambda db: db.execute_fetchall("VACUUM"))
        deadline = anyio.current_time() + _WAIT_SECONDS
        while anyio.current_time() < deadline:
            [(is_busy, _, _)] = await self.run(lambda db: db.execute_fetchall(_EMPTY_JOURNAL))
            if not is_busy:
                return
            await anyio.sleep(0.05)  # SQLite waits for readers, but not for another checkpoint
        raise Problem(
            f"Another program keeps reading {self._path}, so its journal may still hold deleted "
            "text. Close that program, then run `forkbot reindex`."
        )

    async def aclose(self) -> None:
        db, self._db = self._db, None
        if db:
            with anyio.CancelScope(shield=True):
                await db.close()

    async def _connect(self, *, afresh: bool) -> Connection:
        try:
            # SQLite does not wait for its turn when two processes switch a new file to WAL.
            async with _one_process_in(self._path.parent):
                if afresh or not self._path.exists():
                    for suffix in ("", "-wal", "-shm"):  # another process may still use the old
                        Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                db = self._db = await aiosqlite.connect(
                    self._path, isolation_level=None, timeout=_WAIT_SECONDS
                )
                await db.execute_fetchall("PRAGMA journal_mode = WAL")
            await db.execute("PRAGMA synchronous = NORMAL")
            await self._fill(db)
        except BaseException:
            await self.aclose()
            raise
        return db


@asynccontextmanager
async def transaction(db: Connection) -> AsyncIterator[None]:
    try:
        await db.execute("BEGIN IMMEDIATE")
        yield
        await db.commit()
    except BaseException:
        with anyio.CancelScope(shield=True):
            await db.rollback()
        raise


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@asynccontextmanager
async def _one_process_in(folder: Path) -> AsyncIterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        await anyio.to_thread.run_sync(fcntl.flock, descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
