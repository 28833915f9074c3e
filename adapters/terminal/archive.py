"""Keeps what Slack or Discord would: the threads, their posts and their files."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import TypeAdapter

from adapters.terminal.posts import Post, Thread
from bot.chat.incoming import Place
from bot.chat.platform import Refused
from bot.render.page import Page

FOLDER = "terminal"  # in the data folder
_PAGE = TypeAdapter(Page)
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS threads (
    id TEXT PRIMARY KEY, channel TEXT, number INTEGER, parent TEXT, title TEXT
);
CREATE TABLE IF NOT EXISTS posts (
    id TEXT PRIMARY KEY, channel TEXT, thread TEXT, page TEXT, author TEXT, received INTEGER
);
CREATE INDEX IF NOT EXISTS posts_by_thread ON posts (channel, thread);
"""


class Archive:
    """One channel of it. Its statements are quicker than a hop to a thread, so none awaits."""

    def __init__(self, folder: Path, channel: str) -> None:
        self.channel = channel
        self._folder = folder
        self._file = folder / "posts.db"
        with self._reporting():
            folder.mkdir(mode=0o700, exist_ok=True)
            self._database = sqlite3.connect(self._file, isolation_level=None)
            self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def threads(self) -> list[Thread]:
        """Oldest first."""
        query = "SELECT id, number, parent, title FROM threads WHERE channel = ? ORDER BY number"
        return [Thread(*row) for row in self._run(query, self.channel)]

    def posts(self, thread: str) -> list[Post]:
        """Oldest first."""
        return self._posts("channel = ? AND thread = ? ORDER BY rowid", self.channel, thread)

    def find(self, post: str) -> Post | None:
        return next(iter(self._posts("id = ?", post)), None)

    def save(self, post: Post) -> None:
        """A post that is there already keeps its place among the others."""
        self._run(
            "INSERT INTO posts VALUES (?1, ?2, ?3, ?4, ?5, ?6) "
            "ON CONFLICT (id) DO UPDATE SET thread = ?3, page = ?4, received = ?6",
            *(post.id, self.channel, post.thread, _PAGE.dump_json(post.page)),
            *(post.author, post.received),
        )

    def remove(self, post: str) -> None:
        self._run("DELETE FROM posts WHERE id = ?", post)

    def open_thread(self, thread: str, parent: str, title: str) -> None:
        """Unless it is open already."""
        self._run(
            "INSERT OR IGNORE INTO threads "
            "SELECT ?1, ?2, coalesce(max(number), 0) + 1, ?3, ?4 FROM threads WHERE channel = ?2",
            *(thread, self.channel, parent, title),
        )

    def rename(self, thread: str, title: str) -> None:
        self._run("UPDATE threads SET title = ? WHERE id = ?", title, thread)

    def keep_file(self, thread: str, post: str, name: str, data: bytes) -> Path:
        path = self._folder / thread / post / Path(name).name
        with self._reporting():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return path

    def clear(self, thread: str) -> None:
        self._run("DELETE FROM posts WHERE channel = ? AND thread = ?", self.channel, thread)
        self._run("DELETE FROM threads WHERE id = ?", thread)
        self._run("VACUUM")  # a row that once moved between pages may have left a copy
        self._run("PRAGMA wal_checkpoint(TRUNCATE)")  # or the journal would keep the text

    def _posts(self, condition: str, *values: object) -> list[Post]:
        query = f"SELECT id, thread, page, author, received FROM posts WHERE {condition}"
        return [
            Post(post, thread, _PAGE.validate_json(page), author, bool(received))
            for post, thread, page, author, received in self._run(query, *values)
        ]

    def _run(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with self._reporting():
            return self._database.execute(statement, values).fetchall()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            is_damaged = not isinstance(error, sqlite3.OperationalError)
            remedy = " Move it aside. `forkbot export` still has every session." * is_damaged
            raise Refused(f"The threads in {self._file} cannot be kept: {error}.{remedy}") from None
        except OSError as error:
            raise Refused(f"The threads in {self._file} cannot be kept: {error}.") from None


def forget(folder: Path, place: Place) -> None:
    """Delete a thread, with its posts and its files."""
    assert place.thread
    shutil.rmtree(folder / place.thread, ignore_errors=True)
    with closing(Archive(folder, place.channel)) as archive:
        archive.clear(place.thread)
