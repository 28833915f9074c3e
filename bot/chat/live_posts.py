"""Live posts: posts that are edited in place while a run, a race or a push goes on.

`LivePosts` compares the pages of a `Subject` with what is posted, and sends one difference at a
time. `PostLog` records each post, so that a restart can take the posts over.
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

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_FIRST_PAUSE_SECONDS = 0.3  # a quick answer makes a first post with only progress needless
_LONGEST_HOLD_SECONDS = 20.0  # for a first post, while other posts need all the allowed edits
_REDRAW_SECONDS = 5.0  # a running step shows its age, which changes without any event
_EDIT_WAIT_SECONDS = 10.0  # past this, final text goes out as a new post
_MOST_EDIT_TRIES = 3  # after this many failed edits, final text goes out as a new post


class Subject(Protocol):
    """What live posts show. It may change at any time."""

    @property
    def urgency(self) -> Urgency:
        """The most urgent thing that it has to show: its end, some text, or only progress."""

    def pages(self) -> list[Page]:
        """Return what the posts should show now, with a page for each post."""


@dataclass
class _EarlierPosts:
    """What the log says about the posts that an earlier process made."""

    shown: dict[str, str | None] = field(default_factory=dict)
    """The posts in order, each with the person it mentions. Their text is not known."""
    outdated: list[str] = field(default_factory=list)
    unconfirmed: tuple[Page, str, datetime] | None = None
    """A page that may or may not have been posted, with its key and the time of the try."""


@dataclass(frozen=True)
class PostLog:
    """Records the live posts of one run or job in its branch's log."""

    branch: Branch
    name: str
    start_sync: Callable[[], None] = lambda: None
    """Starts flushing the log to the disk, so that a power cut does not orphan a post."""

    def record_sending(self, page: Page) -> str:
        """Record that a page is about to be posted, and return the post's key."""
        key = self._record(Sending(run=self.name, page=page))
        self.start_sync()
        return key

    def record_posted(self, key: str, post: str) -> None:
        self._record(Posted(run=self.name, post=post, sending=key))

    def record_outdated(self, post: str) -> None:
        self._record(Posted(run=self.name, post=post, outdated=True))

    def earlier_posts(self) -> _EarlierPosts:
        branch, found = self.branch, _EarlierPosts()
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
            found.unconfirmed = (tries[last].page, last, branch.log.tree.entries[last].time)
        return found

    def _record(self, record: Record) -> str:
        """Append a record if possible. On a full disk, the post that says so must still go out."""
        with suppress(Problem):
            return self.branch.record(record)
        return new_id()


@dataclass(frozen=True)
class _Change:
    """The next call to make: a new post, or an edit of the post at `index`."""

    call: CallKind
    index: int
    page: Page
    is_final: bool
    """Whether the page was rendered after the subject ended. Later changes only add to it."""


@dataclass(frozen=True)
class _ShownPost:
    post: str
    page: Page
    is_final: bool = False


class _ShownPosts:
    """The posts that are up, in order, each with the page that it shows."""

    def __init__(self, post_log: PostLog) -> None:
        self.outdated: list[str] = []
        """The posts that are retired, and are yet to be deleted."""
        self._post_log = post_log
        self._shown: list[_ShownPost] = []

    def __len__(self) -> int:
        return len(self._shown)

    def take_over(self, earlier: _EarlierPosts, *, as_final: bool) -> None:
        self._shown = [
            _ShownPost(post, Page("", mention=who), as_final) for post, who in earlier.shown.items()
        ]
        self.outdated = earlier.outdated

    def post_at(self, index: int) -> str:
        return self._shown[index].post

    def is_final(self, index: int) -> bool:
        return index < len(self._shown) and self._shown[index].is_final

    def next_to_change(self, pages: list[Page]) -> int | None:
        """Return the index of the first page that differs. Posts already final come last."""
        differing = [
            index
            for index, (shown, page) in enumerate(zip(self._shown, pages, strict=False))
            if shown.page is not page and shown.page != page
        ]
        differing += range(len(self._shown), len(pages))
        return min(differing, key=self.is_final, default=None)

    def would_miss_mention(self, index: int, page: Page) -> bool:
        """Return whether an edit would add a mention. Only a new post notifies the person."""
        is_edit = index < len(self._shown)
        return bool(is_edit and page.mention and not self._shown[index].page.mention)

    def apply(self, change: _Change, post: str) -> None:
        shown = _ShownPost(post, change.page, change.is_final)
        if change.call == "edit":
            self._shown[change.index] = shown
        else:
            self._shown.append(shown)

    def retire(self, index: int) -> None:
        """Mark the post at `index` for deletion, and all later ones so that the order holds."""
        for shown in self._shown[index:]:
            self.outdated.append(shown.post)
            self._post_log.record_outdated(shown.post)
        del self._shown[index:]


class LivePosts:
    """Keeps some posts in step with a subject, without ever making the subject wait."""

    def __init__(self, sender: Sender, place: Place, subject: Subject, post_log: PostLog) -> None:
        self._sender = sender
        self._place = place
        self._subject = subject
        self._post_log = post_log
        self._shown = _ShownPosts(post_log)
        self._urgency_shown = Urgency.PROGRESS
        self._end_shown = False
        self._failed_edits = 0
        self._pausing = self._edit_is_late = self._amends = False
        self._began = anyio.current_time()
        self._finished = False
        self._changed = anyio.Event()
        self._waiting = (Urgency.FINAL, anyio.CancelScope())  # the latest wait for a turn

    def changed(self) -> None:
        """Note that the subject has changed, and end a wait that it has made too slow."""
        self._changed.set()
        urgency, wait = self._waiting
        has_text = self._pausing and self._subject.urgency != Urgency.PROGRESS
        if has_text or (urgency > Urgency.FINAL and self._call_urgency() < urgency):
            wait.cancel()

    def finish(self) -> None:
        """Note that the subject will not change again."""
        self._finished = True
        self.changed()

    async def take_over(self, *, as_final: bool = False) -> None:
        """Go on with the posts that an earlier process or job made for the same subject.

        With `as_final` they show its end already, so their edits are not urgent.
        """
        self._amends = as_final
        earlier = self._post_log.earlier_posts()
        if earlier.unconfirmed:
            page, key, tried = earlier.unconfirmed
            post = await self._sender.post(self._place, page, key, tried)
            self._post_log.record_posted(key, post)
            earlier.shown[post] = page.mention
        self._shown.take_over(earlier, as_final=as_final)

    async def deliver(self) -> None:
        """Post and edit until the subject has finished and all of it is shown.

        Raises `PlatformRefused` if the thread takes no posts.
        """
        try:
            await self._send_changes()
        finally:
            self._sender.unfinished.discard(self)

    async def _send_changes(self) -> None:
        while True:
            self._changed = anyio.Event()
            change = self._next_change()
            if self._end_shown:
                self._sender.unfinished.discard(self)
            # An outdated post still offers Stop, so it goes before any addition to the end.
            if self._shown.outdated and (self._end_shown or not change):
                await self._delete(self._shown.outdated.pop(0))
            elif change:
                await self._send(change.call)
            elif self._finished:
                return
            else:
                with anyio.move_on_after(_REDRAW_SECONDS):
                    await self._changed.wait()

    def _call_urgency(self) -> Urgency:
        urgency = self._subject.urgency
        if urgency == Urgency.FINAL and not self._end_shown:
            return Urgency.FINAL
        if not self._shown:
            return Urgency.FIRST_SIGN if self._sender.is_silent(self._place) else Urgency.FIRST_TEXT
        if self._amends and not self._finished:
            return Urgency.PROGRESS
        # That is the model's first text, or an addition to the end, such as a diff's size.
        is_news = self._end_shown or urgency < self._urgency_shown
        if is_news and not self._sender.is_short_of_edits:
            return Urgency.FIRST_TEXT
        return Urgency.PROGRESS

    def _next_change(self) -> _Change | None:
        """Render the subject, retire the posts that cannot stay, and return the next change."""
        shown, pages = self._shown, self._subject.pages()
        shown.retire(len(pages))
        index, has_ended = shown.next_to_change(pages), self._subject.urgency == Urgency.FINAL
        self._end_shown = has_ended and (index is None or shown.is_final(index))
        if index is None:
            return None
        if shown.would_miss_mention(index, pages[index]) or self._new_post_is_sooner():
            shown.retire(index)
        return _Change("edit" if index < len(shown) else "post", index, pages[index], has_ended)

    def _new_post_is_sooner(self) -> bool:
        """Return whether final text would wait much longer for an edit than for a new post."""
        if self._call_urgency() != Urgency.FINAL:
            return False
        delay = partial(self._sender.scheduler.delay, place=self._place, urgency=Urgency.FINAL)
        waited = _EDIT_WAIT_SECONDS if self._edit_is_late else 0
        return delay("edit") + waited > delay("post") + _EDIT_WAIT_SECONDS

    async def _send(self, call: CallKind) -> None:
        """Wait for a turn, then send the newest change if it still needs this kind of call."""
        urgency = self._call_urgency()
        with anyio.CancelScope() as wait:  # left early when there is something more urgent to show
            self._waiting = (urgency, wait)
            if urgency == Urgency.PROGRESS:
                await anyio.sleep(self._sender.platform.frame_seconds)
            elif self._is_placeholder():
                await self._hold_back()
                urgency = self._call_urgency()
                self._waiting = (urgency, wait)
                if urgency == Urgency.FIRST_SIGN:  # look again soon, as the receipt may come first
                    wait.deadline = anyio.current_time() + _RETRY_SECONDS
            elif urgency == Urgency.FINAL and call == "edit":
                wait.deadline = anyio.current_time() + _EDIT_WAIT_SECONDS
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
        """Return whether the next post is the first, and shows work that is still going on."""
        return not self._shown and self._subject.urgency != Urgency.FINAL

    async def _hold_back(self) -> None:
        """Delay a placeholder, because each one costs an edit later to show its end.

        In a silent thread it is delayed only for a moment, since it may be the only sign possible.
        """
        sender = self._sender
        sender.unfinished.discard(self)  # it may have waited for a turn before
        if self._subject.urgency == Urgency.PROGRESS:
            self._pausing = True
            try:
                await anyio.sleep_until(self._began + _FIRST_PAUSE_SECONDS)
            finally:
                self._pausing = False
        while (
            sender.is_short_of_edits
            and not sender.is_silent(self._place)
            and anyio.current_time() < self._began + _LONGEST_HOLD_SECONDS
        ):
            await anyio.sleep(_RETRY_SECONDS)
        sender.unfinished.add(self)

    async def _post(self, change: _Change) -> None:
        page = change.page
        key = self._post_log.record_sending(page)
        attempt = partial(self._sender.platform.post, self._place, page, key)
        try:
            post = await self._sender.send_once("post", self._place, attempt, has_turn=True)
        except PlatformRefused:
            if not self._shown.outdated:
                raise
            # Reuse the retired post, or it would be left saying that the work is going on.
            post = self._shown.outdated.pop(0)
            await self._sender.edit(self._place, post, page)
        self._shown.apply(change, post)
        self._post_log.record_posted(key, post)

    async def _edit(self, change: _Change) -> None:
        """Try an edit once. By the time of a retry, there may be a newer page."""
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
            if self._subject.urgency == Urgency.FINAL and self._failed_edits >= _MOST_EDIT_TRIES:
                self._shown.retire(change.index)
            await anyio.sleep(_RETRY_SECONDS)
        except PlatformRefused as refusal:
            # The post is gone or too old, or this page needs a new post.
            log.info("An edit was refused, so a new post follows: %s", refusal)
            self._shown.retire(change.index)

    async def _delete(self, post: str) -> None:
        try:
            await self._sender.delete(self._place, post)
        except PlatformRefused as refusal:
            log.warning("An outdated post could not be deleted: %s", refusal)
