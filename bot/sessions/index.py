"""A SQLite file that can be thrown away: whenever it proves unsound, a new one is filled.

Fills the SQLite mirror from the logs.

The SQLite mirror of the logs. It holds nothing that they lack, so it can always be rebuilt.
"""

import fcntl
import json
import logging
import os
import re
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from sqlite3 import Row
from typing import Generic, TypeVar

import aiosqlite
import anyio.to_thread
from aiosqlite import Connection

from bot.agent.messages import AssistantMessage, UserMessage
from bot.problem import Problem
from bot.sessions.entries import Custom, Entry, Label, MessageEntry, Record
from bot.sessions.log import read_entries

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


log = logging.getLogger(__name__)

GAP = "\u200b"
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_VERSION = 3  # an index of any other version is rebuilt
_TABLES = {
    "logs": "TABLE logs (session TEXT PRIMARY KEY, size INTEGER, updated TEXT)",
    "branches": """TABLE branches (session TEXT, branch TEXT, title TEXT, updated TEXT,
                                   PRIMARY KEY (session, branch))""",
    "records": "TABLE records (kind TEXT, key TEXT, session TEXT, branch TEXT, data TEXT)",
    "words": """VIRTUAL TABLE words USING fts5(text, session UNINDEXED, branch UNINDEXED,
                                               tokenize = porter)""",
}
_INDEXES = (
    "INDEX by_key ON records (kind, key)",
    "INDEX by_branch ON records (session, branch, kind, key)",
)
_BRANCH = """INSERT INTO branches VALUES (?, ?, ?, ?) ON CONFLICT (session, branch) DO UPDATE
             SET title = coalesce(excluded.title, title), updated = excluded.updated"""


def with_gaps(text: str) -> str:
    """In scripts that put no spaces between words, each character counts as one."""
    return _UNSPACED.sub(rf"{GAP}\g<0>{GAP}", text)


async def catch_up(db: Connection, path: Path) -> None:
    async with transaction(db):
        await _mirror(db, path)


async def catch_up_all(db: Connection, logs: Path) -> None:
    [(version,)] = await db.execute_fetchall("PRAGMA user_version")
    if version != _VERSION:
        await rebuild(db, logs)
        return
    rows = await db.execute_fetchall("SELECT session, size FROM logs")
    mirrored = {row[0]: row[1] for row in rows}
    sizes = _sizes(logs)
    if any(sizes.get(session, -1) < size for session, size in mirrored.items()):
        await rebuild(db, logs)  # a log was removed, or restored from a backup
        return
    for session, size in sizes.items():
        if size != mirrored.get(session):
            await catch_up(db, logs / f"{session}.jsonl")


async def rebuild(db: Connection, logs: Path) -> int:
    async with transaction(db):
        for name, definition in _TABLES.items():
            await db.execute(f"DROP TABLE IF EXISTS {name}")
            await db.execute(f"CREATE {definition}")
        for definition in _INDEXES:
            await db.execute(f"CREATE {definition}")
        await db.execute(f"PRAGMA user_version = {_VERSION}")
        sessions = _sizes(logs)
        for session in sessions:
            await _mirror(db, logs / f"{session}.jsonl")
    return len(sessions)


def _sizes(logs: Path) -> dict[str, int]:
    """By session. With thousands of them, pathlib would take most of the bot's start."""
    with os.scandir(logs) as files:
        found = [file for file in files if file.name.endswith(".jsonl") and file.is_file()]
        return dict(sorted((file.name[:-6], file.stat().st_size) for file in found))


async def _mirror(db: Connection, path: Path) -> None:
    session = path.stem
    query = "SELECT size, updated FROM logs WHERE session = ?"
    size, updated = next(iter(await db.execute_fetchall(query, (session,))), (0, ""))
    times: dict[str, str] = {}
    titles, records, words = {}, [], []
    try:
        for entry, end in read_entries(path, size):
            size = end
            updated = times[entry.branch] = entry.time.isoformat()
            match entry:
                case Label():
                    titles[entry.branch] = entry.label
                case Custom(key=str()):
                    data = json.dumps(entry.data)
                    records.append((entry.kind, entry.key, session, entry.branch, data))
            if text := _searchable(entry):
                words.append((with_gaps(text), session, entry.branch))
    except (Problem, OSError) as problem:
        log.warning("%s", problem)
    branches = [(session, name, titles.get(name), time) for name, time in times.items()]
    await db.executemany(_BRANCH, branches)
    await db.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?)", records)
    await db.executemany("INSERT INTO words VALUES (?, ?, ?)", words)
    await db.execute("INSERT OR REPLACE INTO logs VALUES (?, ?, ?)", (session, size, updated))


def _searchable(entry: Entry) -> str | None:
    """A prompt is found as it was said, by way of its sources, and not as the model got it."""
    match entry:
        case Label(label=text) | Custom(data={"text": str(text)}):
            return text
        case MessageEntry(message=AssistantMessage(text=text)):
            return text
        case MessageEntry(message=UserMessage(content=text)) if not entry.sources:
            return text
    return None


R = TypeVar("R", bound=Record)

_NOT_IN_A_PHRASE = re.compile(r'["\0\ud800-\udfff]')
_KEYED = "kind = ? AND key >= ? AND key < ? || char(1114111)"
_UNLESS = f"""FROM records AS found WHERE {_KEYED}
    AND NOT EXISTS (SELECT 1 FROM records WHERE kind = ? AND key = found.key)"""
_SEARCH = f"""
    WITH hits AS (
        SELECT data, words.session, words.branch, rank, snippet(words, 0, '', '', '…', 28) AS text
        FROM words CROSS JOIN records INDEXED BY by_branch USING (session, branch)
        WHERE words MATCH ? AND {_KEYED} ORDER BY rank LIMIT 5000
    )
    SELECT data, title, updated, text, min(rank) FROM hits JOIN branches USING (session, branch)
    GROUP BY session, branch ORDER BY min(rank), updated DESC LIMIT ?"""


@dataclass(frozen=True)
class Summary:
    id: str
    updated: datetime
    title: str
    branches: int


@dataclass(frozen=True)
class Hit(Generic[R]):
    record: R
    title: str
    updated: datetime
    excerpt: str


class Index:
    def __init__(self, database: Database, logs: Path) -> None:
        self._database = database
        self._logs = logs

    async def catch_up(self, path: Path) -> None:
        """Mirror what one log has gained."""
        await self._database.run(lambda db: catch_up(db, path))

    async def catch_up_all(self) -> None:
        await self._database.run(lambda db: catch_up_all(db, self._logs))

    async def rebuild(self) -> int:
        """Start over from the logs, in one transaction. Returns how many there are."""
        return await self._database.run(lambda db: rebuild(db, self._logs))

    async def scrub(self) -> None:
        """Remove from the index's files every byte of the sessions that it no longer holds."""
        await self._database.scrub()

    async def locate(self, kind: type[Record], key: str) -> tuple[str, str] | None:
        """The session and the branch that hold a record."""
        query = "SELECT session, branch FROM records WHERE kind = ? AND key = ?"
        rows = await self._rows(query, kind.kind, key)
        return next(((session, branch) for session, branch in rows), None)

    async def sessions_with(self, kind: type[Record], key: str) -> list[str]:
        query = "SELECT DISTINCT session FROM records WHERE kind = ? AND key = ?"
        return [session for (session,) in await self._rows(query, kind.kind, key)]

    async def has_any(self, kinds: Sequence[type[Record]], key: str) -> bool:
        query = f"SELECT 1 FROM records WHERE kind IN ({', '.join('?' * len(kinds))}) AND key = ?"
        return bool(await self._rows(query, *(kind.kind for kind in kinds), key))

    async def records(
        self, kind: type[R], prefix: str, *, unless: type[Record] | None = None
    ) -> list[R]:
        """Those whose key starts so, unless one of another kind has the same key. Oldest first."""
        query = f"SELECT data {_UNLESS} ORDER BY rowid"
        rows = await self._rows(query, kind.kind, prefix, prefix, unless and unless.kind)
        return [kind.model_validate_json(data) for (data,) in rows]

    async def holders(
        self, kind: type[Record], prefix: str, *, unless: type[Record]
    ) -> list[tuple[str, str]]:
        """The session and the branch of each of the same `records`, once."""
        query = f"SELECT session, branch {_UNLESS} ORDER BY rowid"
        rows = await self._rows(query, kind.kind, prefix, prefix, unless.kind)
        return [*dict.fromkeys((session, branch) for session, branch in rows)]

    async def latest(self, kind: type[R], prefix: str, most: int) -> list[R]:
        """Those whose key starts so, from the branches that were last written to."""
        query = (
            f"SELECT data FROM records JOIN branches USING (session, branch) WHERE {_KEYED} "
            "ORDER BY updated DESC LIMIT ?"
        )
        rows = await self._rows(query, kind.kind, prefix, prefix, most)
        return [kind.model_validate_json(data) for (data,) in rows]

    async def search(self, words: str, kind: type[R], prefix: str, most: int) -> list[Hit[R]]:
        """The best match in each branch that has a record whose key starts so. Best first."""
        if not (phrases := _phrases(words)):
            return []
        rows = await self._rows(_SEARCH, phrases, kind.kind, prefix, prefix, most)
        return [
            Hit(
                kind.model_validate_json(data),
                title or "",
                datetime.fromisoformat(updated),
                text.replace(GAP, ""),
            )
            for data, title, updated, text, _ in rows
        ]

    async def summaries(self, search: str = "") -> list[Summary]:
        """The sessions, latest first: all, or those where one message has all of some words."""
        phrases = _phrases(search)
        where = "WHERE session IN (SELECT session FROM words WHERE words MATCH ?)"
        query = f"""
            SELECT session, logs.updated, count(*), (
                SELECT title FROM branches WHERE session = logs.session AND title NOT NULL
                ORDER BY rowid LIMIT 1
            ) FROM logs JOIN branches USING (session) {where if phrases else ""}
            GROUP BY session ORDER BY logs.updated DESC"""
        rows = await self._rows(query, *filter(None, [phrases]))
        return [
            Summary(session, datetime.fromisoformat(updated), title or "", branches)
            for session, updated, branches, title in rows
        ]

    async def _rows(self, query: str, *values: object) -> Iterable[Row]:
        return await self._database.run(lambda db: db.execute_fetchall(query, values))


@asynccontextmanager
async def open_index(path: Path, logs: Path) -> AsyncIterator[Index]:
    """Open the mirror and bring it up to date."""
    database = Database(path, fill=lambda db: catch_up_all(db, logs))
    async with aclosing(database):
        await database.open()
        yield Index(database, logs)


def _phrases(search: str) -> str:
    """People's words, with nothing left that FTS5 would read as syntax."""
    words = with_gaps(_NOT_IN_A_PHRASE.sub("-", search)).split()
    return " ".join(f'"{word}"' for word in words)
