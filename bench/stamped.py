"""The tests' Slack and model, with a note of when each thing happened."""

import asyncio
import json
from collections import defaultdict
from time import perf_counter

from aiohttp import web

from tests.standins.model import ModelStandin, Request, Say
from tests.standins.slack import SlackStandin
from tests.standins.slack.api import WebApi


class Slack(SlackStandin):
    def __init__(self) -> None:
        super().__init__()
        self._api = _StampedApi(self)
        self.calls = self._api.calls
        self.rate_limited = 0
        self.edited_at: list[float] = []
        self.frames: dict[str, list[tuple[float, str]]] = defaultdict(list)
        """For each thread, every text that the bot has shown there, and when."""

    def shown_at(self, thread: str, words: str) -> float | None:
        return next((at for at, text in self.frames[thread] if words in text), None)

    def working(self) -> int:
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
    """A piece of a reply. The model waits for any event, and this one takes a set time."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self.ended_at = 0.0

    async def wait(self) -> bool:
        await asyncio.sleep(self._seconds)
        self.ended_at = perf_counter()
        return True


def streamed(text: str, *, after: Pause, per_second: int) -> Say:
    """An answer at about so many characters a second, in the stand-in's deltas of eight."""
    size, beat = per_second // 20, Pause(1 / 20)
    pieces = (text[start : start + size] for start in range(0, len(text), size))
    return Say(after, *(each for piece in pieces for each in (piece, beat)))
