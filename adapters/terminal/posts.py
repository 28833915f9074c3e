"""The threads and posts of a channel, as plain data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
