"""Extends the tests' Slack and model to record when each thing happened, and paces replies."""

import asyncio
import json
from collections import defaultdict
from time import perf_counter

from aiohttp import web

from tests.standins.model import ModelStandin, Request, Say
from tests.standins.slack import SlackStandin
from tests.standins.slack.api import WebApi

_PIECES_A_SECOND = 20


class Slack(SlackStandin):
    """A Slack that records when the bot showed each text."""

    def __init__(self) -> None:
        super().__init__()
        self._api = _StampedApi(self)
        self.calls = self._api.calls
        self.rate_limited = 0
        self.edited_at: list[float] = []
        self.frames: dict[str, list[tuple[float, str]]] = defaultdict(list)
        """For each thread, every text that the bot has shown there, and when."""

    def shown_at(self, thread: str, words: str, *, after: float = 0) -> float | None:
        """Return the first moment when a thread showed some words, or None if it has not yet."""
        return next((at for at, text in self.frames[thread] if at > after and words in text), None)

    def add_askers(self, count: int) -> list[tuple[str, str]]:
        """Add so many people and as many channels, and return each person with a channel."""
        return [(self.add_user(f"Person{number}"), self.add_channel()) for number in range(count)]

    def working(self) -> int:
        """Return how many posts say that their run is still going on."""
        return sum("Stop" in post.buttons and not post.deleted for post in self.all_posts)


class _StampedApi(WebApi):
    async def call(self, request: web.Request) -> web.Response:
        response = await super().call(request)
        now, slack, method = perf_counter(), self._slack, request.match_info["method"]
        slack.rate_limited += response.status == 429
        if method in ("chat.postMessage", "chat.update") and (
            post := slack.workspace.find(json.loads(response.text).get("ts"))
        ):
            slack.frames[post.thread].append((now, post.text))
            if method == "chat.update":
                slack.edited_at.append(now)
        return response


class Model(ModelStandin):
    """A model server that records when each request arrived."""

    def __init__(self) -> None:
        super().__init__()
        self.asked_at: list[float] = []
        """When each of `requests` had arrived whole. Those for titles are not among them."""

    def _decide(self, request: Request, http: web.Request, content: bytes) -> object:
        now = perf_counter()
        reply = super()._decide(request, http, content)
        if len(self.requests) > len(self.asked_at):
            self.asked_at.append(now)
        return reply


class Pause(asyncio.Event):
    """Delays a reply by a set time. It is an event because the stand-in waits for any event."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self.ended_at = 0.0

    async def wait(self) -> bool:
        await asyncio.sleep(self._seconds)
        self.ended_at = perf_counter()
        return True


class _PauseUntil(asyncio.Event):
    """Delays a reply until a set moment, so that one late piece makes no other late."""

    def __init__(self, moment: float) -> None:
        super().__init__()
        self._moment = moment

    async def wait(self) -> bool:
        await asyncio.sleep(self._moment - perf_counter())
        return True


def timed(text: str, first: float, last: float) -> Say:
    """Return a reply whose first and last pieces come so many seconds from now."""
    now, beats = perf_counter(), round((last - first) * _PIECES_A_SECOND)
    pieces: list[asyncio.Event | str] = []
    for beat in range(beats + 1):
        start, end = (len(text) * each // (beats + 1) for each in (beat, beat + 1))
        pieces += [_PauseUntil(now + first + beat / _PIECES_A_SECOND), text[start:end]]
    return Say(*pieces)


def streamed(text: str, *, after: Pause, per_second: int) -> Say:
    """Return a reply of about so many characters a second, in the stand-in's deltas of eight."""
    size, beat = per_second // _PIECES_A_SECOND, Pause(1 / _PIECES_A_SECOND)
    pieces = (text[start : start + size] for start in range(0, len(text), size))
    return Say(after, *(each for piece in pieces for each in (piece, beat)))
