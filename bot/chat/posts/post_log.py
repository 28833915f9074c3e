"""The log's account of some live posts, from which a restart takes them over."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from bot.branches.branch import Branch
from bot.chat.records import Posted, Sending
from bot.problem import Problem
from bot.render.page import Page
from bot.sessions.entries import Record, new_id


@dataclass
class Earlier:
    shown: dict[str, str | None] = field(default_factory=dict)
    """The posts in order, each with whom it mentions. What else they say is not known."""
    outdated: list[str] = field(default_factory=list)
    unsure: tuple[Page, str, datetime] | None = None
    """A page that may or may not have been posted, with its key and the time of the try."""


@dataclass(frozen=True)
class PostLog:
    branch: Branch
    name: str
    start_sync: Callable[[], None] = lambda: None
    """Has the log written to the disk meanwhile, so that a power cut does not orphan a post."""

    def sending(self, page: Page) -> str:
        """Returns the post's key."""
        key = self._record(Sending(run=self.name, page=page))
        self.start_sync()
        return key

    def posted(self, key: str, post: str) -> None:
        self._record(Posted(run=self.name, post=post, sending=key))

    def outdated(self, post: str) -> None:
        self._record(Posted(run=self.name, post=post, outdated=True))

    def earlier(self) -> Earlier:
        branch, found = self.branch, Earlier()
        tries = {key: each for key, each in branch.own(Sending).items() if each.run == self.name}
        posts = [each for each in branch.own(Posted).values() if each.run == self.name]
        for each in posts:
            found.shown.pop(each.post, None)
            found.outdated = [post for post in found.outdated if post != each.post]
            if each.outdated:
                found.outdated.append(each.post)
            else:
                sent = tries.get(each.sending or "")
                found.shown[each.post] = sent.page.mention if sent else None
        last = next(reversed(tries), None)
        if last and all(each.sending != last for each in posts):
            found.unsure = (tries[last].page, last, branch.log.tree.entries[last].time)
        return found

    def _record(self, record: Record) -> str:
        """On a full disk the post matters more, since it says that the disk is full."""
        with suppress(Problem):
            return self.branch.record(record)
        return new_id()
