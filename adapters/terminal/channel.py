"""The channel that the bot and the screen share. Each change is stored, then announced."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from adapters.terminal.archive import Archive
from adapters.terminal.posts import Post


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
