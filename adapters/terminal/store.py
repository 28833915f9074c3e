"""The threads and posts of a channel, as plain data.

Keeps what Slack or Discord would: the threads, their posts and their files.

The channel that the bot and the screen share. Each change is stored, then announced.
"""

import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from bot.chat.events import Place
from bot.chat.platform import PlatformRefused
from bot.render.page import Button, Page

LOBBY = ""
"""In place of a thread's id, the channel's top level, where new threads are begun."""


@dataclass(frozen=True)
class Post:
    id: str
    thread: str
    page: Page
    author: str | None = None
    """None for the bot."""
    received: bool = False

    def button(self, kind: str) -> Button | None:
        buttons = (each for each in self.page.buttons if each.action.startswith(f"{kind}:"))
        return next(buttons, None)


@dataclass(frozen=True)
class Thread:
    id: str
    """That of its first post."""
    number: int
    parent: str
    title: str


def as_tree(threads: Sequence[Thread]) -> Iterator[tuple[str, Thread]]:
    """Each after the lines that join it to its parent. The latest session comes first."""
    known = {thread.id for thread in threads}
    forks: dict[str, list[Thread]] = {}
    for thread in threads:
        forks.setdefault(thread.parent if thread.parent in known else LOBBY, []).append(thread)

    def below(parent: Thread, indent: str) -> Iterator[tuple[str, Thread]]:
        for fork in forks.get(parent.id, []):
            joint, onward = ("└ ", "  ") if fork is forks[parent.id][-1] else ("├ ", "│ ")
            yield indent + joint, fork
            yield from below(fork, indent + onward)

    for root in reversed(forks.get(LOBBY, [])):
        yield "", root
        yield from below(root, "")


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
            raise PlatformRefused(
                f"The threads in {self._file} cannot be kept: {error}.{remedy}"
            ) from None
        except OSError as error:
            raise PlatformRefused(f"The threads in {self._file} cannot be kept: {error}.") from None


def forget(folder: Path, place: Place) -> None:
    """Delete a thread, with its posts and its files."""
    assert place.thread
    shutil.rmtree(folder / place.thread, ignore_errors=True)
    with closing(Archive(folder, place.channel)) as archive:
        archive.clear(place.thread)


@dataclass(frozen=True)
class Posted:
    """A new post, or a new state of one."""

    post: Post


@dataclass(frozen=True)
class Deleted:
    post: Post


@dataclass(frozen=True)
class Opened:
    thread: str
    parent: str


@dataclass(frozen=True)
class Renamed:
    thread: str


Change = Posted | Deleted | Opened | Renamed


class Channel:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.listeners: list[Callable[[Change], object]] = []

    def show(self, post: Post) -> None:
        self.archive.save(post)
        self._announce(Posted(post))

    def delete(self, post: Post) -> None:
        self.archive.remove(post.id)
        self._announce(Deleted(post))

    def open_thread(self, first: Post, title: str) -> None:
        """The first post moves there, from the thread that thereby becomes the parent."""
        if first.thread != first.id:
            self.archive.open_thread(first.id, first.thread, title)
            self.archive.save(replace(first, thread=first.id))
            self._announce(Opened(first.id, first.thread))

    def rename(self, thread: str, title: str) -> None:
        self.archive.rename(thread, title)
        self._announce(Renamed(thread))

    def _announce(self, change: Change) -> None:
        for listener in self.listeners:
            listener(change)
