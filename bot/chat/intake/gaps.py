"""Since when a platform's messages may have been missed, and where that is made up for."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio

from bot.chat.desk import Desk
from bot.chat.incoming import Place, Said
from bot.chat.intake.inbox import Inbox

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Gap:
    since: datetime
    read: set[Place] = field(default_factory=set)
    """The threads, and the channels with all their threads, that have been read since then."""
    reread: set[str] = field(default_factory=set)
    """The branches whose unfinished work has been checked for edits since then."""

    def is_open_in(self, thread: Place) -> bool:
        return thread.thread is not None and self.read.isdisjoint({thread, Place(thread.channel)})


class Gaps:
    """Each connection opens a gap, which takes the place of any that is still open."""

    def __init__(self, desk: Desk, inbox: Inbox) -> None:
        self.open: Gap | None = None
        self._desk = desk
        self._inbox = inbox
        self._opened = anyio.Event()
        self._in_hand: list[datetime] = []

    def connected(self) -> None:
        now, since = datetime.now(UTC), self._inbox.since
        if since is None:
            self._advance_to(now)
            return
        oldest = now - timedelta(hours=self._desk.services.limits.backfill_hours)
        if since < oldest < now:
            log.warning("Messages from before %s UTC are not fetched.", f"{oldest:%F %R}")
        if oldest < now:
            self.open = Gap(max(since, oldest))
            self._opened.set()
            self._opened = anyio.Event()

    async def wait_for_another(self, known: Gap | None) -> None:
        while self.open in (None, known):
            await self._opened.wait()

    async def missed(self, thread: Place) -> list[Said]:
        """What must be dealt with before a thread's next message. The caller has its turn there."""
        gap = self.open
        if not (gap and gap.is_open_in(thread)):
            return []
        said = await self._desk.outbox.read(partial(self._desk.platform.missed, thread, gap.since))
        gap.read.add(thread)
        return said

    @contextmanager
    def in_hand(self) -> Iterator[None]:
        """If a crash cuts the block off, the next gap reaches back to its start."""
        self._in_hand.append(began := datetime.now(UTC))
        try:
            yield
        finally:
            self._in_hand.remove(began)

    def advance(self) -> None:
        """With no gap open: the next one need not reach back past what is heard and dealt with."""
        if heard := self._desk.platform.heard_at:
            self._advance_to(min([heard, *self._in_hand]))

    def _advance_to(self, heard: datetime) -> None:
        self._inbox.advance(heard)
        if not self._desk.closed:
            self._desk.tasks.start_soon(self._inbox.sync)
