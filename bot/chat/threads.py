"""Finds the branch of a thread, and opens threads for new branches."""

from collections.abc import Awaitable, Callable
from functools import partial
from weakref import WeakValueDictionary

import anyio

from bot.branches.branch import Branch
from bot.chat.agenda import SHUT_DOWN
from bot.chat.desk import Desk
from bot.chat.incoming import Act, Commanded, Place, Said
from bot.chat.lanes import Lanes
from bot.chat.limits import Urgency
from bot.chat.platform import RateLimited
from bot.chat.records import Bound, address
from bot.chat.thread import Thread
from bot.render.page import Page
from bot.render.phrases import duration
from bot.sessions.entries import new_id
from bot.sessions.tree import latest

_NOTICEABLE = 10  # seconds
_CUT_OFF = "forkbot was shut down before it could open a thread. Ask again once it is back."


class Threads:
    """A thread stays in memory only while something is at work on it."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._live: WeakValueDictionary[Place, Thread] = WeakValueDictionary()
        self._opening = Lanes()

    async def find(self, place: Place) -> Thread | None:
        if place.thread is None:
            return None
        if thread := self._live.get(place):
            if thread.branch.log.path.exists():
                return thread
            del self._live[place]  # `forkbot delete` has been at work
        async with self._opening[place.channel]:  # a reply can overtake the call that opens it
            return self._live.get(place) or await self._load(place)

    async def of(self, branch: Branch) -> Thread | None:
        bound = latest(branch.own_entries, Bound)
        return await self.find(bound.place) if bound else None

    async def open_for(self, said: Said | Commanded, branch: Branch, title: str) -> Thread:
        """Bind a new session to the thread that it was asked for in, or else to a new one."""
        if isinstance(said, Commanded):
            first = self._desk.outbox.pages(self._desk.quote(said))[0]
            return await self.open_beside(said, branch, title, first)
        if said.place.thread:
            return await self._bind(branch, said.place, said)
        opening = partial(self._desk.platform.thread_under, said.place, said.post, title)
        return await self._open(branch, said, opening)

    async def open_beside(self, act: Act, branch: Branch, title: str, first: Page) -> Thread:
        """Bind a branch to a new thread that starts with a post of the bot's."""
        platform = self._desk.platform
        opening = partial(platform.thread_beside, act.place, title, first, act.author, new_id())
        await self._desk.outbox.scheduler.turn("post", Place(act.place.channel), Urgency.FINAL)
        return await self._open(branch, act, opening)

    def wind_down(self) -> None:
        for thread in list(self._live.values()):
            thread.stop(SHUT_DOWN)

    async def _open(
        self, branch: Branch, act: Act, opening: Callable[[], Awaitable[Place]]
    ) -> Thread:
        async def attempt() -> Thread:
            try:
                async with self._opening[act.place.channel]:
                    return await self._bind(branch, await opening(), act)
            except RateLimited as limited:
                self._announce_delay(act, limited.seconds)
                raise

        self._announce_delay(
            act, self._desk.outbox.scheduler.delay("thread", act.place, Urgency.FINAL)
        )
        try:
            return await self._desk.outbox.send("thread", act.place, attempt)
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(2, shield=True):
                await self._desk.whisper(act, _CUT_OFF)
            raise

    def _announce_delay(self, act: Act, seconds: float) -> None:
        if seconds < _NOTICEABLE:
            return
        name = self._desk.platform.name.capitalize()
        text = (
            f"{name} is holding back new threads for about {duration(seconds)}. "
            "I have kept this, and will open the thread then."
        )
        self._desk.later(act, partial(self._desk.whisper, act, text))

    async def _bind(self, branch: Branch, place: Place, act: Act) -> Thread:
        bound = Bound(platform=self._desk.platform.name, place=place, opener=act.author.id)
        branch.record(bound)
        thread = self._live[place] = Thread(self._desk, branch, bound)
        thread.meet(act.author, addressed=True)
        await branch.commit()
        return thread

    async def _load(self, place: Place) -> Thread | None:
        services = self._desk.services
        key = address(self._desk.platform.name, place.channel, place.thread)
        found = await services.store.index.locate(Bound, key)
        if found is None:
            return None
        session, name = found
        branch = Branch.of(services, await services.store.open(session), name)
        [bound] = branch.own(Bound).values()
        return self._live.setdefault(place, Thread(self._desk, branch, bound))
