"""The SQLite index of all sessions, for finding records by key and messages by their words.

It holds nothing that the logs lack, so it is rebuilt from them whenever it is missing, damaged or
of another version.
"""

import fcntl
import json
import logging
import os
import re
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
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

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R", bound=Record)

_WAIT_SECONDS = 60
_GAP = "\u200b"  # a zero-width space, at which SQLite's tokeniser ends a word
_UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_NOT_IN_A_PHRASE = re.compile(r'["\0\ud800-\udfff]')

_SCHEMA_VERSION = 3  # an index of any other version is rebuilt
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
_INDEXED_SO_FAR = "SELECT * FROM logs WHERE session IN (SELECT value FROM json_each(?))"
_INSERT_RECORD = "INSERT INTO records VALUES (?, ?, ?, ?, ?)"
_INSERT_WORDS = "INSERT INTO words VALUES (?, ?, ?)"
_UPSERT_LOG = "INSERT OR REPLACE INTO logs VALUES (?, ?, ?)"
_UPSERT_BRANCH = """INSERT INTO branches VALUES (?, ?, ?, ?) ON CONFLICT (session, branch) DO UPDATE
    SET title = coalesce(excluded.title, title), updated = excluded.updated"""
# Its parameters are the kind, then the prefix twice. 1114111 is the highest code point.
_KEY_HAS_PREFIX = "kind = ? AND key >= ? AND key < ? || char(1114111)"
_UNMATCHED_RECORDS = f"""FROM records AS found WHERE {_KEY_HAS_PREFIX}
    AND NOT EXISTS (SELECT 1 FROM records WHERE kind = ? AND key = found.key)"""
_SEARCH = f"""
    WITH hits AS (
        SELECT data, words.session, words.branch, rank, snippet(words, 0, '', '', '…', 28) AS text
        FROM words CROSS JOIN records INDEXED BY by_branch USING (session, branch)
        WHERE words MATCH ? AND {_KEY_HAS_PREFIX} ORDER BY rank LIMIT 5000
    )
    SELECT data, title, updated, text, min(rank) FROM hits JOIN branches USING (session, branch)
    GROUP BY session, branch ORDER BY min(rank), updated DESC LIMIT ?"""
_EMPTY_JOURNAL = "PRAGMA wal_checkpoint(TRUNCATE)"


@dataclass(frozen=True)
class SessionSummary:
    """One session in a list of sessions."""

    id: str
    updated: datetime
    title: str
    branches: int


@dataclass(frozen=True)
class SearchHit(Generic[R]):
    """A branch that matched a search, with the record by which it was selected."""

    record: R
    title: str
    updated: datetime
    excerpt: str


class Index:
    """Answers queries across all sessions. It sees a log's entries after `catch_up`."""

    def __init__(self, database: "_Database", logs: Path) -> None:
        self._database = database
        self._logs = logs
        self._requests: dict[object, Path] = {}
        """The log of each call of `catch_up` that no transaction has covered yet."""

    async def catch_up(self, path: Path) -> None:
        """Index the entries that one log has gained. Calls that wait share one transaction."""
        request = object()

        async def catch_up_for_all(db: Connection) -> None:
            if request in self._requests:
                covered = dict(self._requests)
                await _catch_up(db, *dict.fromkeys(covered.values()))
                for each in covered:
                    self._requests.pop(each, None)

        self._requests[request] = path
        try:
            await self._database.run(catch_up_for_all)
        finally:
            self._requests.pop(request, None)

    async def catch_up_all(self) -> None:
        """Index the entries that any log has gained, or rebuild if a log has lost some."""
        await self._database.run(lambda db: _catch_up_all(db, self._logs))

    async def rebuild(self) -> int:
        """Rebuild the index from the logs in one transaction, and return how many there are."""
        return await self._database.run(lambda db: _rebuild(db, self._logs))

    async def scrub(self) -> None:
        """Remove from the index's files every byte of the sessions that it no longer holds."""
        await self._database.scrub()

    async def locate(self, kind: type[Record], key: str) -> tuple[str, str] | None:
        """Return the session and the branch that hold the record with this key, if one does."""
        query = "SELECT session, branch FROM records WHERE kind = ? AND key = ?"
        rows = await self._rows(query, kind.kind, key)
        return next(((session, branch) for session, branch in rows), None)

    async def sessions_with(self, kind: type[Record], key: str) -> list[str]:
        """Return the ids of the sessions that hold a record with this key."""
        query = "SELECT DISTINCT session FROM records WHERE kind = ? AND key = ?"
        return [session for (session,) in await self._rows(query, kind.kind, key)]

    async def has_any(self, kinds: Sequence[type[Record]], key: str) -> bool:
        """Return whether a record of one of these kinds has this key."""
        query = f"SELECT 1 FROM records WHERE kind IN ({', '.join('?' * len(kinds))}) AND key = ?"
        return bool(await self._rows(query, *(kind.kind for kind in kinds), key))

    async def records(
        self, kind: type[R], prefix: str, *, unless: type[Record] | None = None
    ) -> list[R]:
        """Return the records whose key starts with `prefix`, oldest first.

        A record is left out if one of the kind `unless` has the same key.
        """
        query = f"SELECT data {_UNMATCHED_RECORDS} ORDER BY rowid"
        rows = await self._rows(query, kind.kind, prefix, prefix, unless and unless.kind)
        return [kind.model_validate_json(data) for (data,) in rows]

    async def branches_with(
        self, kind: type[Record], prefix: str, *, unless: type[Record]
    ) -> list[tuple[str, str]]:
        """Return the session and the branch of each match of `records`, without repeats."""
        query = f"SELECT session, branch {_UNMATCHED_RECORDS} ORDER BY rowid"
        rows = await self._rows(query, kind.kind, prefix, prefix, unless.kind)
        return [*dict.fromkeys((session, branch) for session, branch in rows)]

    async def latest(self, kind: type[R], prefix: str, limit: int) -> list[R]:
        """Return the records whose key starts with `prefix`, most recently active branch first."""
        query = (
            "SELECT data FROM records JOIN branches USING (session, branch) "
            f"WHERE {_KEY_HAS_PREFIX} ORDER BY updated DESC LIMIT ?"
        )
        rows = await self._rows(query, kind.kind, prefix, prefix, limit)
        return [kind.model_validate_json(data) for (data,) in rows]

    async def search(
        self, words: str, kind: type[R], prefix: str, limit: int
    ) -> list[SearchHit[R]]:
        """Return each branch's best match for `words`, best first.

        Only branches that hold a record whose key starts with `prefix` are searched.
        """
        if not (phrases := _fts_query(words)):
            return []
        rows = await self._rows(_SEARCH, phrases, kind.kind, prefix, prefix, limit)
        return [
            SearchHit(
                kind.model_validate_json(data),
                title or "",
                datetime.fromisoformat(updated),
                text.replace(_GAP, ""),
            )
            for data, title, updated, text, _ in rows
        ]

    async def summaries(self, search: str = "") -> list[SessionSummary]:
        """Return the sessions, latest first.

        With `search`, return only those in which one message has all of its words.
        """
        phrases = _fts_query(search)
        where = "WHERE session IN (SELECT session FROM words WHERE words MATCH ?)"
        query = f"""
            SELECT session, logs.updated, count(*), (
                SELECT title FROM branches WHERE session = logs.session AND title NOT NULL
                ORDER BY rowid LIMIT 1
            ) FROM logs JOIN branches USING (session) {where if phrases else ""}
            GROUP BY session ORDER BY logs.updated DESC"""
        rows = await self._rows(query, *filter(None, [phrases]))
        return [
            SessionSummary(session, datetime.fromisoformat(updated), title or "", branches)
            for session, updated, branches, title in rows
        ]

    async def _rows(self, query: str, *values: object) -> Iterable[Row]:
        return await self._database.run(lambda db: db.execute_fetchall(query, values))


@asynccontextmanager
async def open_index(path: Path, logs: Path) -> AsyncIterator[Index]:
    """Open the index at `path`, and bring it up to date with the folder `logs`."""
    database = _Database(path, fill=lambda db: _catch_up_all(db, logs))
    async with aclosing(database):
        await database.open()
        yield Index(database, logs)


def _fts_query(search: str) -> str:
    """Quote each word of a person's search, so that FTS5 reads none of it as syntax."""
    words = _with_gaps(_NOT_IN_A_PHRASE.sub("-", search)).split()
    return " ".join(f'"{word}"' for word in words)


def _with_gaps(text: str) -> str:
    """Make each character a word of its own in scripts that put no spaces between words."""
    return _UNSPACED_SCRIPTS.sub(rf"{_GAP}\g<0>{_GAP}", text)


async def _catch_up(db: Connection, *paths: Path) -> None:
    async with _transaction(db):
        await _index_new_entries(db, *paths)


async def _catch_up_all(db: Connection, logs: Path) -> None:
    [(version,)] = await db.execute_fetchall("PRAGMA user_version")
    if version != _SCHEMA_VERSION:
        await _rebuild(db, logs)
        return
    rows = await db.execute_fetchall("SELECT session, size FROM logs")
    indexed = {row[0]: row[1] for row in rows}
    sizes = _log_sizes(logs)
    if any(sizes.get(session, -1) < size for session, size in indexed.items()):
        await _rebuild(db, logs)  # a log was removed, or restored from a backup
        return
    for session, size in sizes.items():
        if size != indexed.get(session):
            await _catch_up(db, logs / f"{session}.jsonl")


async def _rebuild(db: Connection, logs: Path) -> int:
    async with _transaction(db):
        for name, definition in _TABLES.items():
            await db.execute(f"DROP TABLE IF EXISTS {name}")
            await db.execute(f"CREATE {definition}")
        for definition in _INDEXES:
            await db.execute(f"CREATE {definition}")
        await db.execute(f"PRAGMA user_version = {_SCHEMA_VERSION}")
        sessions = _log_sizes(logs)
        for session in sessions:
            await _index_new_entries(db, logs / f"{session}.jsonl")
    return len(sessions)


def _log_sizes(logs: Path) -> dict[str, int]:
    """Return the size of each log by its session's id.

    With thousands of sessions, pathlib would take most of the bot's start-up time.
    """
    with os.scandir(logs) as files:
        found = [file for file in files if file.name.endswith(".jsonl") and file.is_file()]
        return dict(sorted((file.name[:-6], file.stat().st_size) for file in found))


async def _index_new_entries(db: Connection, *paths: Path) -> None:
    """Index some logs from where the last call stopped.

    Each statement runs once for all the logs, because it costs a trip to SQLite's thread.
    """
    found = await db.execute_fetchall(_INDEXED_SO_FAR, [json.dumps([path.stem for path in paths])])
    indexed = {session: (size, updated) for session, size, updated in found}
    rows = defaultdict(list)
    for path in paths:
        for statement, row in _new_rows(path, *indexed.get(path.stem, (0, ""))):
            rows[statement].append(row)
    for statement, values in rows.items():
        await db.executemany(statement, values)


def _new_rows(path: Path, size: int, updated: str) -> Iterator[tuple[str, tuple[object, ...]]]:
    """Yield each statement, with its values, that indexes a log beyond its first `size` bytes.

    A damaged log is indexed up to the damage.
    """
    session = path.stem
    times: dict[str, str] = {}
    titles = {}
    try:
        for entry, end in read_entries(path, size):
            size = end
            updated = times[entry.branch] = entry.time.isoformat()
            match entry:
                case Label():
                    titles[entry.branch] = entry.label
                case Custom(key=str()):
                    data = json.dumps(entry.data)
                    yield _INSERT_RECORD, (entry.kind, entry.key, session, entry.branch, data)
            if text := _searchable_text(entry):
                yield _INSERT_WORDS, (_with_gaps(text), session, entry.branch)
    except (Problem, OSError) as problem:
        log.warning("%s", problem)
    for name, time in times.items():
        yield _UPSERT_BRANCH, (session, name, titles.get(name), time)
    yield _UPSERT_LOG, (session, size, updated)


def _searchable_text(entry: Entry) -> str | None:
    """Return the text by which a search finds an entry, if it has any.

    A person's prompt is indexed from the record of what they typed. The message that gave it to the
    model, which has `sources`, is skipped.
    """
    match entry:
        case Label(label=text) | Custom(data={"text": str(text)}):
            return text
        case MessageEntry(message=AssistantMessage(text=text)):
            return text
        case MessageEntry(message=UserMessage(content=text)) if not entry.sources:
            return text
    return None


class _Database:
    """A connection to a SQLite file that is replaced with a new one when it proves damaged.

    `fill` brings a newly opened file up to date, from empty if need be.
    """

    def __init__(self, path: Path, fill: Callable[[Connection], Awaitable[None]]) -> None:
        self._path = path
        self._fill = fill
        self._db: Connection | None = None
        self._lock = anyio.Lock(fast_acquire=True)  # tasks share one connection and transaction

    async def open(self) -> None:
        await self.run(lambda db: db.commit())

    async def run(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Run `work` alone on the connection. If the file is damaged, replace it and run again."""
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
            async with _lock_folder(self._path.parent):
                if afresh or not self._path.exists():
                    for suffix in ("", "-wal", "-shm"):  # another process may hold the old files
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
async def _transaction(db: Connection) -> AsyncIterator[None]:
    try:
        await db.execute("BEGIN IMMEDIATE")
        yield
        await db.commit()
    except BaseException:
        with anyio.CancelScope(shield=True):
            await db.rollback()
        raise


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    """Return whether an error means that the file is corrupt or is no database."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@asynccontextmanager
async def _lock_folder(folder: Path) -> AsyncIterator[None]:
    """Hold an exclusive lock on a folder, waiting for any other process that has it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        await anyio.to_thread.run_sync(fcntl.flock, descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
