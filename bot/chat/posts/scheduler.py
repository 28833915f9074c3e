"""Shares one platform's budget among all its threads."""

import math
from dataclasses import dataclass, field

import anyio

from bot.chat.incoming import Place
from bot.chat.limits import Call, Urgency
from bot.chat.posts.budget import Budget


@dataclass(eq=False)
class _Ticket:
    call: Call
    place: Place
    urgency: Urgency
    granted: anyio.Event = field(default_factory=anyio.Event)


class Scheduler:
    """The most urgent go first, and among those the longest waiting.

    It hands out turns, not frames. A post draws its frame once it has a turn, so none is stale.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._waiting: list[_Ticket] = []
        self._arrival = anyio.Event()

    def delay(self, call: Call, place: Place, urgency: Urgency) -> float:
        return self._budget.delay(call, place, urgency, anyio.current_time())

    def pause(self, call: Call, place: Place, seconds: float) -> None:
        self._budget.pause(call, place, anyio.current_time() + seconds)

    async def turn(self, call: Call, place: Place, urgency: Urgency) -> None:
        ticket = _Ticket(call, place, urgency)
        self._waiting.append(ticket)
        self._arrival.set()
        try:
            await ticket.granted.wait()
        finally:
            self._waiting.remove(ticket)

    async def run(self) -> None:
        while True:
            self._arrival = anyio.Event()
            with anyio.move_on_after(self._grant(anyio.current_time())):
                await self._arrival.wait()

    def _grant(self, now: float) -> float:
        """Returns the seconds until another ticket may be granted."""
        self._budget.forget_past(now)
        soonest = math.inf
        for ticket in sorted(self._waiting, key=lambda ticket: ticket.urgency):
            if ticket.granted.is_set():
                continue
            if delay := self._budget.delay(ticket.call, ticket.place, ticket.urgency, now):
                soonest = min(soonest, delay)
            else:
                self._budget.spend(ticket.call, ticket.place, now)
                ticket.granted.set()
        return soonest
