"""The log's account of some live posts, from which a restart takes them over.

What some live posts show, and what must change next for them to show other pages.

Posts that are edited in place until they show the end of something.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Protocol

import anyio

from bot.branches.branch import Branch
from bot.chat.events import Place
from bot.chat.platform import CallKind, PlatformRefused, PlatformUnavailable, RateLimited, Urgency
from bot.chat.records import Posted, Sending
from bot.chat.sender import Sender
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


@dataclass(frozen=True)
class Change:
    call: CallKind
    index: int
    page: Page
    is_final: bool
    """It was drawn after the subject had ended, so it lacks at most what is added since."""


@dataclass(frozen=True)
class _Shown:
    post: str
    page: Page
    is_final: bool = False


class ShownPosts:
    def __init__(self, post_log: PostLog) -> None:
        self.outdated: list[str] = []
        """The posts that have been given up, and are yet to be deleted."""
        self._post_log = post_log
        self._shown: list[_Shown] = []

    def __len__(self) -> int:
        return len(self._shown)

    def take_over(self, earlier: Earlier) -> None:
        self._shown = [_Shown(post, Page("", mention=who)) for post, who in earlier.shown.items()]
        self.outdated = earlier.outdated

    def post_at(self, index: int) -> str:
        return self._shown[index].post

    def is_final(self, index: int) -> bool:
        return index < len(self._shown) and self._shown[index].is_final

    def next_to_change(self, pages: list[Page]) -> int | None:
        """The first page that differs from what is shown. Additions to a final one come last."""
        differing = [
            index
            for index, (shown, page) in enumerate(zip(self._shown, pages, strict=False))
            if shown.page is not page and shown.page != page
        ]
        differing += range(len(self._shown), len(pages))
        return min(differing, key=self.is_final, default=None)

    def would_miss_mention(self, index: int, page: Page) -> bool:
        """An edit notifies nobody."""
        is_edit = index < len(self._shown)
        return bool(is_edit and page.mention and not self._shown[index].page.mention)

    def apply(self, change: Change, post: str) -> None:
        shown = _Shown(post, change.page, change.is_final)
        if change.call == "edit":
            self._shown[change.index] = shown
        else:
            self._shown.append(shown)

    def retire(self, index: int) -> None:
        """Give up the posts from here on. Later pages follow, or they would be out of order."""
        for shown in self._shown[index:]:
            self.outdated.append(shown.post)
            self._post_log.outdated(shown.post)
        del self._shown[index:]


log = logging.getLogger(__name__)

_RETRY = 1.0  # seconds
_FIRST_PAUSE = 0.3  # before a post with nothing to show, which an answer may soon make needless
_LONGEST_HOLD = 60.0  # likewise, while the posts already up need all the edits that there are
_TICK = 5.0  # a running step shows its age, which changes without any event
_LONGEST_WAIT_TO_EDIT = 10.0  # past this, final text goes out as a new post
_TRIES_TO_EDIT = 3  # likewise


class Subject(Protocol):
    @property
    def urgency(self) -> Urgency:
        """The most urgent thing that it has to show: its end, some text, or only progress."""

    def pages(self) -> list[Page]: ...


class LivePosts:
    """The one owner of some posts. Their subject changes at will, and `deliver` catches up."""

    def __init__(self, sender: Sender, place: Place, subject: Subject, post_log: PostLog) -> None:
        self._sender = sender
        self._place = place
        self._subject = subject
        self._post_log = post_log
        self._shown = ShownPosts(post_log)
        self._urgency_shown = Urgency.PROGRESS
        self._end_shown = False
        self._failed_edits = 0
        self._pausing = self._edit_is_late = False
        self._patience = anyio.current_time() + _LONGEST_HOLD
        self._finished = False
        self._changed = anyio.Event()
        self._waiting = (Urgency.FINAL, anyio.CancelScope())  # the latest wait for a turn

    def changed(self) -> None:
        self._changed.set()
        urgency, wait = self._waiting
        has_text = self._pausing and self._subject.urgency != Urgency.PROGRESS
        if has_text or (urgency > Urgency.FINAL and self._call_urgency() < urgency):
            wait.cancel()

    def finish(self) -> None:
        """The subject will not change again."""
        self._finished = True
        self.changed()

    async def take_over(self) -> None:
        """Make the posts of an earlier process these."""
        earlier = self._post_log.earlier()
        if earlier.unsure:
            page, key, tried = earlier.unsure
            post = await self._sender.post(self._place, page, key, tried)
            self._post_log.posted(key, post)
            earlier.shown[post] = page.mention
        self._shown.take_over(earlier)

    async def deliver(self) -> None:
        """Returns once all is shown. Raises `PlatformRefused` if the thread takes no posts."""
        try:
            await self._keep_up()
        finally:
            self._sender.unfinished.discard(self)

    async def _keep_up(self) -> None:
        while True:
            self._changed = anyio.Event()
            if change := self._next_change():
                await self._send(change.call)
            elif self._shown.outdated:
                await self._delete(self._shown.outdated.pop(0))
            elif self._finished:
                return
            else:
                with anyio.move_on_after(_TICK):
                    await self._changed.wait()

    def _call_urgency(self) -> Urgency:
        urgency = self._subject.urgency
        if urgency == Urgency.FINAL:  # what is added to an end, such as a diff's size, can wait
            return Urgency.FIRST_TEXT if self._end_shown else Urgency.FINAL
        if not self._shown or urgency < self._urgency_shown:
            return Urgency.FIRST_TEXT
        return Urgency.PROGRESS

    def _next_change(self) -> Change | None:
        shown, pages = self._shown, self._subject.pages()
        shown.retire(len(pages))
        index, has_ended = shown.next_to_change(pages), self._subject.urgency == Urgency.FINAL
        self._end_shown = has_ended and (index is None or shown.is_final(index))
        if index is None:
            return None
        if shown.would_miss_mention(index, pages[index]) or self._out_of_edits():
            shown.retire(index)
        return Change("edit" if index < len(shown) else "post", index, pages[index], has_ended)

    def _out_of_edits(self) -> bool:
        if self._call_urgency() != Urgency.FINAL:
            return False
        delay = partial(self._sender.scheduler.delay, place=self._place, urgency=Urgency.FINAL)
        waited = _LONGEST_WAIT_TO_EDIT if self._edit_is_late else 0
        return delay("edit") + waited > delay("post") + _LONGEST_WAIT_TO_EDIT

    async def _send(self, call: CallKind) -> None:
        urgency = self._call_urgency()
        with anyio.CancelScope() as wait:  # left early when there is something more urgent to show
            self._waiting = (urgency, wait)
            if urgency == Urgency.PROGRESS:
                await anyio.sleep(self._sender.platform.frame_seconds)
            elif self._is_placeholder():
                await self._hold_back()
            elif urgency == Urgency.FINAL and call == "edit":
                wait.deadline = anyio.current_time() + _LONGEST_WAIT_TO_EDIT
            await self._sender.scheduler.turn(call, self._place, urgency)
        self._edit_is_late = wait.cancelled_caught and urgency == Urgency.FINAL
        change = None if wait.cancelled_caught else self._next_change()
        if change and change.call == call:
            self._urgency_shown = self._subject.urgency
            if call == "edit":
                await self._edit(change)
            else:
                await self._post(change)

    def _is_placeholder(self) -> bool:
        return not self._shown and self._subject.urgency != Urgency.FINAL

    async def _hold_back(self) -> None:
        """Each post of work in progress will need an edit for its end."""
        if self._subject.urgency == Urgency.PROGRESS:
            self._pausing = True
            try:
                await anyio.sleep(_FIRST_PAUSE)
            finally:
                self._pausing = False
        unfinished = self._sender.unfinished
        while (
            len(unfinished) >= self._sender.edits_at_hand and anyio.current_time() < self._patience
        ):
            await anyio.sleep(_RETRY)
        unfinished.add(self)

    async def _post(self, change: Change) -> None:
        page = change.page
        key = self._post_log.sending(page)
        attempt = partial(self._sender.platform.post, self._place, page, key)
        try:
            post = await self._sender.send_once("post", self._place, attempt, has_turn=True)
        except PlatformRefused:
            if not self._shown.outdated:
                raise
            post = self._shown.outdated.pop(0)  # it would be left saying that it is working
            await self._sender.edit(self._place, post, page)
        self._shown.apply(change, post)
        self._post_log.posted(key, post)

    async def _edit(self, change: Change) -> None:
        """One try only: by the next one there may be a newer frame."""
        post = self._shown.post_at(change.index)
        try:
            with self._sender.counting("edit"):
                await self._sender.platform.edit(self._place, post, change.page)
            self._shown.apply(change, post)
            self._failed_edits = 0
        except RateLimited as limited:
            self._sender.scheduler.pause("edit", self._place, limited.seconds)
        except PlatformUnavailable as error:
            log.warning("An edit failed: %s", error)
            self._failed_edits += 1
            if self._subject.urgency == Urgency.FINAL and self._failed_edits >= _TRIES_TO_EDIT:
                self._shown.retire(change.index)
            await anyio.sleep(_RETRY)
        except (
            PlatformRefused
        ) as refusal:  # the post is gone or too old, or the page needs a new one
            log.info("An edit was refused, so a new post follows: %s", refusal)
            self._shown.retire(change.index)

    async def _delete(self, post: str) -> None:
        try:
            await self._sender.delete(self._place, post)
        except PlatformRefused as refusal:
            log.warning("An outdated post could not be deleted: %s", refusal)
