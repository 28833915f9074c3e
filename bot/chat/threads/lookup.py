"""Finds the branch of a thread, and the thread of a branch."""

from weakref import WeakValueDictionary

import anyio

from bot.branches.branch import Branch
from bot.branches.records import Accepted
from bot.chat.desk import Desk
from bot.chat.incoming import Place
from bot.chat.jobs.duties import Duty
from bot.chat.jobs.jobs import Opening
from bot.chat.lanes import Lanes
from bot.chat.records import Bound, Obeyed, address
from bot.chat.threads.thread import Thread


class Threads:
    """A thread stays in memory only while something is at work on it."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._live: WeakValueDictionary[Place, Thread] = WeakValueDictionary()
        self._opening = Lanes()
        self._expected: dict[Place, anyio.Event] = {}

    async def find(self, place: Place) -> Thread | None:
        """A reply can overtake the call that opens its thread, so this waits for that call."""
        if place.thread is None:
            return None
        if opened := self._expected.get(place):
            await opened.wait()
        if thread := self._live.get(place):
            if thread.branch.log.path.exists():
                return thread
            del self._live[place]  # `forkbot delete` has been at work
        async with self.opening_in(place.channel):
            return self._live.get(place) or await self._load(place)

    async def that_took(self, origin: str) -> Thread | None:
        """Return the thread that has obeyed or overheard a message."""
        index = self._desk.services.store.index
        found = await index.locate(Obeyed, origin) or await index.locate(Accepted, origin)
        return await self._open(*found) if found else None

    def of(self, branch: Branch) -> Thread | None:
        if (bound := branch.own_entries.latest(Bound)) is None:
            return None
        if (thread := self._live.get(bound.place)) is None:
            thread = self._live[bound.place] = Thread(self._desk, branch, bound)
        return thread

    def opening_in(self, channel: str) -> anyio.Lock:
        """Held while a thread whose id is not yet known is being opened."""
        return self._opening[channel]

    def expect(self, duty: Duty[Opening]) -> None:
        if place := _foreseen(duty):
            self._expected[place] = anyio.Event()

    def stop_expecting(self, duty: Duty[Opening]) -> None:
        if (place := _foreseen(duty)) and (opened := self._expected.pop(place, None)):
            opened.set()

    def in_memory(self) -> list[Thread]:
        return list(self._live.values())

    async def _load(self, place: Place) -> Thread | None:
        key = address(self._desk.platform.name, place.channel, place.thread)
        found = await self._desk.services.store.index.locate(Bound, key)
        return await self._open(*found) if found else None

    async def _open(self, session: str, name: str) -> Thread | None:
        services = self._desk.services
        return self.of(Branch.of(services, await services.store.open(session), name))


def _foreseen(duty: Duty[Opening]) -> Place | None:
    """A thread takes its id from the post that it hangs from."""
    place = duty.asker.place
    return None if duty.job.first else Place(place.channel, place.thread or duty.asker.post)
