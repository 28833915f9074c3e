"""Reads what Slack keeps: a channel's messages and a thread's, in pages."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Protocol

from adapters.slack.api import Json
from bot.chat.incoming import Place

PAGES = 10
CHANNEL_PAGE = 500


class Read(Protocol):
    def __call__(self, method: str, **arguments: str) -> Awaitable[Json]: ...


@dataclass(frozen=True)
class Stretch:
    messages: list[Json]
    """Oldest first."""
    whole: bool
    """False if pages were left unread."""


Enough = Callable[[int, list[Json]], bool]
"""Given the number of pages read and the last of them, whether to stop."""


def timestamp(time: datetime) -> Decimal:
    return Decimal(f"{time.timestamp():.6f}")


def next_cursor(page: Json) -> str:
    return (page.get("response_metadata") or {}).get("next_cursor") or ""


async def of_channel(
    read: Read, channel: str, oldest: Decimal, enough: Enough | None = None
) -> Stretch:
    """Read from the newest message backwards."""
    # Given `oldest` alone, Slack would start from that end.
    latest = timestamp(datetime.now(UTC) + timedelta(days=1))
    arguments = {"channel": channel, "latest": str(latest), "limit": str(CHANNEL_PAGE)}
    return await _pages(read, "conversations.history", arguments | _since(oldest), enough)


async def of_thread(read: Read, thread: Place, oldest: Decimal) -> Stretch:
    """The root comes with it, however old."""
    return await _replies(read, thread, _since(oldest))


async def of_thread_before(read: Read, thread: Place, latest: str) -> Stretch:
    return await _replies(read, thread, {"latest": latest})


async def of_message(read: Read, place: Place, ts: str) -> Json | None:
    """Return one message, or None if its thread no longer has it."""
    span = {"oldest": ts, "latest": ts, "inclusive": "true"}
    stretch = await _replies(read, Place(place.channel, place.thread or ts), span)
    return next((message for message in stretch.messages if message["ts"] == ts), None)


def _since(oldest: Decimal) -> dict[str, str]:
    return {"oldest": str(max(oldest, Decimal(0))), "inclusive": "true"}


async def _replies(read: Read, thread: Place, span: dict[str, str]) -> Stretch:
    arguments = {"channel": thread.channel, "ts": thread.thread or "", "limit": "1000"}
    return await _pages(read, "conversations.replies", arguments | span, None)


async def _pages(
    read: Read, method: str, arguments: dict[str, str], enough: Enough | None
) -> Stretch:
    messages: dict[Decimal, Json] = {}  # each page of a thread may repeat the root
    for count in range(1, PAGES + 1):
        page = await read(method, **arguments)
        messages |= {Decimal(message["ts"]): message for message in page["messages"]}
        cursor = next_cursor(page)
        if not cursor or (enough and enough(count, page["messages"])):
            break
        arguments = arguments | {"cursor": cursor}
    return Stretch([messages[ts] for ts in sorted(messages)], whole=not cursor)
