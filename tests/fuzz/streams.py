"""The SSE reader, and a provider of each format on top of it."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable, Iterable

import httpx

from bot.agent.events import Error, Retry
from bot.agent.messages import AssistantMessage, UserMessage
from bot.agent.signal import CancelSignal
from bot.providers.catalog import Catalog
from bot.providers.history import sendable
from bot.providers.http import read_events
from bot.providers.settings import WIRES, ProviderSettings
from bot.providers.wire import ModelCapabilities, ModelRequest
from bot.sessions.entries import ENTRY, MessageEntry
from tests.fuzz.cutting import cut_up
from tests.fuzz.replies import REPLIES

EVENT_SEEDS = [b"event: a\r\ndata: 1\r\ndata: 2\r\n\r\n: ping\n\nerror: 3\n", b'{\n"error": 1}']
EVENT_WORDS = [b"data", b"data:", b"error:", b":", b"\r", b"\n", b"\r\n", b"\xef\xbb\xbf", b"{"]
REPLY_SEEDS = {
    api: ["\n".join(map(json.dumps, chunks)).encode() for chunks in replies]
    for api, replies in REPLIES.items()
}
REPLY_WORDS = [
    *b'null true 0 -1 1.5 1e999 NaN "" "a" [] {} [1] ["a"] [{}] {"a":1} "\\ud800" [DONE]'.split(),
    b"9" * 30,
    b"[" * 150 + b"]" * 150,
]
_PROMPT = UserMessage(content="Go.")


async def _arriving(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece


def events_in(pieces: Iterable[bytes]) -> list[bytes]:
    async def read() -> list[bytes]:
        return [event async for event in read_events(_arriving(pieces))]

    return asyncio.run(read())


def check_events(data: bytes) -> None:
    """Neither the cuts nor the kind of line end matter, and an event holds what was put in it."""
    events = events_in([data])
    assert events_in(cut_up(data)) == events
    assert events_in(data[at : at + 1] for at in range(len(data))) == events
    lines = re.split(rb"\r\n|\r|\n", data)
    assert events_in([b"\n".join(lines)]) == events
    framed = b"".join(b"data: %b\r\n" % line for line in lines) + b"\r\n"
    assert events_in(cut_up(framed)) == ([b"\n".join(lines)] if any(lines) else [])


def first_attempt(api: str, pieces: Iterable[bytes]) -> list[object]:
    """Return what a provider yields in its first attempt. No socket is opened."""

    async def ask() -> list[object]:
        transport = httpx.MockTransport(lambda _: httpx.Response(200, content=_arriving(pieces)))
        client = httpx.AsyncClient(transport=transport, trust_env=False)
        table = ProviderSettings.model_validate({"api": api, "base_url": "http://model.test/v1"})
        provider = Catalog({"test": table}, {}, client).find("test/model").provider
        stream = provider.stream_response(
            model="model", system="", messages=[_PROMPT], tools=[], signal=CancelSignal()
        )
        items: list[object] = []
        async for item in stream:
            items.append(item)
            if isinstance(item, Retry):
                await stream.aclose()
        return items

    return asyncio.run(ask())


def reply_check(api: str) -> Callable[[bytes], None]:
    def check(data: bytes) -> None:
        """With each line as an event: nothing is raised, and a reply can be kept and sent back."""
        stream = b"".join(b"data: %b\n\n" % line for line in data.split(b"\n"))
        items = first_attempt(api, [stream])
        assert _without_chance(first_attempt(api, cut_up(stream))) == _without_chance(items)
        assert isinstance(items[-1], AssistantMessage | Error | Retry)
        for reply in (item for item in items if isinstance(item, AssistantMessage)):
            entry = MessageEntry(message=reply)
            assert ENTRY.validate_json(entry.model_dump_json()) == entry
            wire = WIRES[api]
            to = ModelCapabilities("test", api, "model", wire.rules("model"))
            body = wire.body(ModelRequest("model", "", sendable([_PROMPT, reply, _PROMPT], to)))
            json.dumps(body, allow_nan=False, ensure_ascii=False).encode()

    return check


def _without_chance(items: list[object]) -> str:
    """A call that came with no id gets a random one, and a retry's wait is random too."""
    return re.sub(r"id='[0-9a-f]{9}'|delay_seconds=[\d.e-]+", "", repr(items))
