"""Stores what Slack or Discord would: the terminal's threads, their posts and their files.

The tables of posts.db and the JSON of a page are a stored format.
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
"""The thread id that stands for the channel's top level, where new threads begin."""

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


@dataclass(frozen=True)
class Post:
    """A message in the terminal, from the bot or from the person."""

    id: str
    thread: str
    page: Page
    author: str | None = None
    """None for the bot."""
    received: bool = False

    def button(self, kind: str) -> Button | None:
        """Return the post's button for a kind of action, such as "stop" or "fork"."""
        buttons = (each for each in self.page.buttons if each.action.startswith(f"{kind}:"))
        return next(buttons, None)


@dataclass(frozen=True)
class TerminalThread:
    """A thread. Its `parent` is the thread that it was forked from, or `LOBBY`."""

    id: str
    """The id of its first post."""
    number: int
    parent: str
    title: str


def as_tree(threads: Sequence[TerminalThread]) -> Iterator[tuple[str, TerminalThread]]:
    """Yield each thread with the lines that join it to its parent, the latest session first."""
    known = {thread.id for thread in threads}
    forks: dict[str, list[TerminalThread]] = {}
    for thread in threads:
        forks.setdefault(thread.parent if thread.parent in known else LOBBY, []).append(thread)

    def below(parent: TerminalThread, indent: str) -> Iterator[tuple[str, TerminalThread]]:
        for fork in forks.get(parent.id, []):
            joint, onward = ("└ ", "  ") if fork is forks[parent.id][-1] else ("├ ", "│ ")
            yield indent + joint, fork
            yield from below(fork, indent + onward)

    for root in reversed(forks.get(LOBBY, [])):
        yield "", root
        yield from below(root, "")


class PostStore:
    """One channel's threads and posts, in SQLite.

    Its statements are quicker than a hop to a worker thread, so no method is async.
    """

    def __init__(self, folder: Path, channel: str) -> None:
        self.channel = channel
        self._folder = folder
        self._file = folder / "posts.db"
        with self._translating_errors():
            folder.mkdir(mode=0o700, exist_ok=True)
            self._database = sqlite3.connect(self._file, isolation_level=None)
            self._database.executescript(_SCHEMA)

    def close(self) -> None:
        self._database.close()

    def threads(self) -> list[TerminalThread]:
        """Return the channel's threads, oldest first."""
        query = "SELECT id, number, parent, title FROM threads WHERE channel = ? ORDER BY number"
        return [TerminalThread(*row) for row in self._execute(query, self.channel)]

    def posts(self, thread: str) -> list[Post]:
        """Return a thread's posts, oldest first."""
        return self._posts("channel = ? AND thread = ? ORDER BY rowid", self.channel, thread)

    def find(self, post: str) -> Post | None:
        return next(iter(self._posts("id = ?", post)), None)

    def save(self, post: Post) -> None:
        """Insert or update a post. One that is there already keeps its place among the others."""
        self._execute(
            "INSERT INTO posts VALUES (?1, ?2, ?3, ?4, ?5, ?6) "
            "ON CONFLICT (id) DO UPDATE SET thread = ?3, page = ?4, received = ?6",
            *(post.id, self.channel, post.thread, _PAGE.dump_json(post.page)),
            *(post.author, post.received),
        )

    def remove(self, post: str) -> None:
        self._execute("DELETE FROM posts WHERE id = ?", post)

    def open_thread(self, thread: str, parent: str, title: str) -> None:
        """Add a thread with the next number, unless it exists already."""
        self._execute(
            "INSERT OR IGNORE INTO threads "
            "SELECT ?1, ?2, coalesce(max(number), 0) + 1, ?3, ?4 FROM threads WHERE channel = ?2",
            *(thread, self.channel, parent, title),
        )

    def rename(self, thread: str, title: str) -> None:
        self._execute("UPDATE threads SET title = ? WHERE id = ?", title, thread)

    def save_file(self, thread: str, post: str, name: str, data: bytes) -> Path:
        """Write a post's file to its thread's folder, and return its path."""
        path = self._folder / thread / post / Path(name).name
        with self._translating_errors():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        return path

    def clear(self, thread: str) -> None:
        """Delete a thread and its posts, leaving no trace of their text in the database."""
        self._execute("DELETE FROM posts WHERE channel = ? AND thread = ?", self.channel, thread)
        self._execute("DELETE FROM threads WHERE id = ?", thread)
        self._execute("VACUUM")  # a row that once moved between pages may have left a copy
        self._execute("PRAGMA wal_checkpoint(TRUNCATE)")  # or the journal would keep the text

    def _posts(self, condition: str, *values: object) -> list[Post]:
        query = f"SELECT id, thread, page, author, received FROM posts WHERE {condition}"
        return [
            Post(post, thread, _PAGE.validate_json(page), author, bool(received))
            for post, thread, page, author, received in self._execute(query, *values)
        ]

    def _execute(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with self._translating_errors():
            return self._database.execute(statement, values).fetchall()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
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


def delete_thread(folder: Path, place: Place) -> None:
    """Delete a thread, with its posts and its files."""
    assert place.thread
    shutil.rmtree(folder / place.thread, ignore_errors=True)
    with closing(PostStore(folder, place.channel)) as store:
        store.clear(place.thread)


@dataclass(frozen=True)
class PostShown:
    """A new post, or a new state of one."""

    post: Post


@dataclass(frozen=True)
class PostDeleted:
    post: Post


@dataclass(frozen=True)
class ThreadOpened:
    thread: str
    parent: str


@dataclass(frozen=True)
class ThreadRenamed:
    thread: str


ChannelChange = PostShown | PostDeleted | ThreadOpened | ThreadRenamed


class TerminalChannel:
    """The channel that the bot and the screen share. It stores each change, then announces it."""

    def __init__(self, store: PostStore) -> None:
        self.store = store
        self.listeners: list[Callable[[ChannelChange], object]] = []

    def show(self, post: Post) -> None:
        """Add a post, or replace the post with the same id."""
        self.store.save(post)
        self._announce(PostShown(post))

    def delete(self, post: Post) -> None:
        self.store.remove(post.id)
        self._announce(PostDeleted(post))

    def open_thread(self, first: Post, title: str) -> None:
        """Open a thread and move its first post there. The post's old thread becomes the parent."""
        if first.thread != first.id:
            self.store.open_thread(first.id, first.thread, title)
            self.store.save(replace(first, thread=first.id))
            self._announce(ThreadOpened(first.id, first.thread))

    def rename(self, thread: str, title: str) -> None:
        self.store.rename(thread, title)
        self._announce(ThreadRenamed(thread))

    def _announce(self, change: ChannelChange) -> None:
        for listener in self.listeners:
            listener(change)
