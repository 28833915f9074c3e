"""A chat service and a model that take no time, so that all the time is the bot's own."""

import json
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import anyio
import httpx
from anyio.abc import TaskStatus

from adapters.slack.outgoing import SlackDialect
from bot.chat.events import MessageEvent, Person, Place, QuotedMessage
from bot.chat.platform import ChannelActivity, RateLimit, Receive
from bot.render.page import Page
from bot.render.text.blocks import Dialect
from bot.sessions.entries import new_id

WINDOW = 8000
TURNS_A_RUN = 4
_TEXT = "a line of the file\n" * 50


class InstantChat:
    name = "instant"
    dialect: Dialect = SlackDialect()
    limits: Sequence[RateLimit] = ()
    frame_seconds = 1.0
    start_hint = fork_hint = ""
    receive: Receive

    def __init__(self) -> None:
        self._show, self.shown = anyio.create_memory_object_stream[Page](math.inf)

    @property
    def last_alive_at(self) -> datetime:
        return datetime.now(UTC)

    async def listen(
        self,
        receive: Receive,
        connected: Callable[[], None] = lambda: None,
        *,
        task_status: TaskStatus[str],
    ) -> None:
        self.receive = receive
        connected()
        task_status.started("forkbot")
        await anyio.sleep_forever()

    async def channels(self) -> list[str]:
        return []

    async def fetch_activity(
        self, channel: str, since: datetime, known: Sequence[Place]
    ) -> ChannelActivity:
        return ChannelActivity((), ())

    async def fetch_messages(self, thread: Place, since: datetime) -> list[MessageEvent]:
        return []

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None = None) -> str:
        self._show.send_nowait(page)
        return new_id()

    async def edit(self, place: Place, post: str, page: Page) -> None:
        self._show.send_nowait(page)

    async def delete(self, place: Place, post: str) -> None:
        pass

    async def mark_received(self, place: Place, post: str) -> None:
        pass

    async def upload(self, place: Place, name: str, data: bytes, key: str) -> None:
        pass

    async def open_thread_under(self, place: Place, post: str, title: str) -> Place:
        return Place(place.channel, post)

    async def open_thread_beside(
        self,
        place: Place,
        title: str,
        first: Page,
        opener: Person,
        key: str,
        tried: datetime | None = None,
    ) -> Place:
        return Place(place.channel, new_id())

    async def discussion(self, said: MessageEvent, most: int) -> list[QuotedMessage]:
        return []

    async def rename(self, place: Place, title: str) -> None:
        pass

    async def is_private(self, place: Place) -> bool:
        return False

    async def is_shared(self, place: Place) -> bool:
        return False

    def link(self, place: Place, post: str | None = None) -> str:
        return "https://chat.example.com"


class InstantModel:
    """In each run it writes a file, reads it twice and answers. It speaks chat completions."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        """Of each turn's request, in tokens."""
        self.summaries = 0

    def __call__(self, request: httpx.Request) -> httpx.Response:
        size = len(request.content) // 4
        if size > WINDOW:
            return httpx.Response(400, json={"error": {"message": "maximum context length"}})
        choice = {
            "delta": self._delta(b'"tools":' in request.content, size),
            "finish_reason": "stop",
        }
        chunk = {"choices": [choice], "usage": {"prompt_tokens": size, "completion_tokens": 50}}
        return httpx.Response(200, text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

    def _delta(self, has_tools: bool, size: int) -> dict[str, object]:
        if not has_tools:
            self.summaries += 1
            return {"content": "The notes so far. " * 60}
        self.sizes.append(size)
        match len(self.sizes) % TURNS_A_RUN:
            case 0:
                return {"content": "It is done."}
            case 1:
                name, arguments = "write", {"path": "notes", "content": new_id() + _TEXT}
            case _:
                name, arguments = "read", {"path": "notes"}
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"tool_calls": [{"index": 0, "id": new_id(), "function": function}]}
