"""The SQLite mirror of the logs. It holds nothing that they lack, so it can always be rebuilt."""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from sqlite3 import Row
from typing import Generic, TypeVar

from bot.sessions import mirroring
from bot.sessions.database import Database
from bot.sessions.entries import Record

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
        await self._database.run(lambda db: mirroring.catch_up(db, path))

    async def catch_up_all(self) -> None:
        await self._database.run(lambda db: mirroring.catch_up_all(db, self._logs))

    async def rebuild(self) -> int:
        """Start over from the logs, in one transaction. Returns how many there are."""
        return await self._database.run(lambda db: mirroring.rebuild(db, self._logs))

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
                text.replace(mirroring.GAP, ""),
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
    database = Database(path, fill=lambda db: mirroring.catch_up_all(db, logs))
    async with aclosing(database):
        await database.open()
        yield Index(database, logs)


def _phrases(search: str) -> str:
    """People's words, with nothing left that FTS5 would read as syntax."""
    words = mirroring.with_gaps(_NOT_IN_A_PHRASE.sub("-", search)).split()
    return " ".join(f'"{word}"' for word in words)
