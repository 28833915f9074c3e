"""Fills the SQLite mirror from the logs."""

import json
import logging
import os
import re
from pathlib import Path

from aiosqlite import Connection

from bot.agent.messages import AssistantMessage, UserMessage
from bot.problem import Problem
from bot.sessions.database import transaction
from bot.sessions.entries import Custom, Entry, Label, MessageEntry
from bot.sessions.log import read_entries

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
