"""Reads what Slack keeps: a channel's messages and a thread's, in pages.

Which threads of a channel may have new replies, going by its history.

What was said while the bot was away.

Reads what was said in a thread before a message.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import dropwhile
from typing import Protocol

from adapters.slack.api import GONE, Api, Json, SlackRefused
from adapters.slack.directory import Identity
from adapters.slack.incoming import EphemeralReplies, Translator
from adapters.slack.markup import mentions
from adapters.slack.payloads import Message, is_direct, parse_reread, parse_stored
from adapters.slack.post_text import Posted, read_posted
from adapters.slack.settings import BULK_SHARES, MINUTE
from bot.chat.events import DeletionEvent, EditEvent, MessageEvent, Place
from bot.chat.platform import ChannelActivity
from bot.chat.rate_limits import Pace, retry_on_rate_limit

PAGES = 10
CHANNEL_PAGE = 500


class Read(Protocol):
    def __call__(self, method: str, **arguments: str) -> Awaitable[Json]: ...


@dataclass(frozen=True)
class History:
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
) -> History:
    """Read from the newest message backwards."""
    # Given `oldest` alone, Slack would start from that end.
    latest = timestamp(datetime.now(UTC) + timedelta(days=1))
    arguments = {"channel": channel, "latest": str(latest), "limit": str(CHANNEL_PAGE)}
    return await _pages(read, "conversations.history", arguments | _since(oldest), enough)


async def of_thread(read: Read, thread: Place, oldest: Decimal) -> History:
    """The root comes with it, however old."""
    return await _replies(read, thread, _since(oldest))


async def of_thread_before(read: Read, thread: Place, latest: str) -> History:
    return await _replies(read, thread, {"latest": latest})


async def of_message(read: Read, place: Place, ts: str) -> Json | None:
    """Return one message, or None if its thread no longer has it."""
    span = {"oldest": ts, "latest": ts, "inclusive": "true"}
    stretch = await _replies(read, Place(place.channel, place.thread or ts), span)
    return next((message for message in stretch.messages if message["ts"] == ts), None)


def _since(oldest: Decimal) -> dict[str, str]:
    return {"oldest": str(max(oldest, Decimal(0))), "inclusive": "true"}


async def _replies(read: Read, thread: Place, span: dict[str, str]) -> History:
    arguments = {"channel": thread.channel, "ts": thread.thread or "", "limit": "1000"}
    return await _pages(read, "conversations.replies", arguments | span, None)


async def _pages(
    read: Read, method: str, arguments: dict[str, str], enough: Enough | None
) -> History:
    messages: dict[Decimal, Json] = {}  # each page of a thread may repeat the root
    for count in range(1, PAGES + 1):
        page = await read(method, **arguments)
        messages |= {Decimal(message["ts"]): message for message in page["messages"]}
        cursor = next_cursor(page)
        if not cursor or (enough and enough(count, page["messages"])):
            break
        arguments = arguments | {"cursor": cursor}
    return History([messages[ts] for ts in sorted(messages)], whole=not cursor)


KNOWN_BEYOND = 20
"""How many of the bot's threads count although the history that was read does not reach them."""
OTHERS_THREADS = 100


@dataclass(frozen=True)
class ActiveThreads:
    """By `ts`, the one with the latest reply first."""

    own: list[str]
    others: list[str]
    """Those in which the bot has had no part."""


def stirred_threads(
    me: Identity, channel: str, stretch: History, start: Decimal, known: list[str]
) -> ActiveThreads:
    latest = _latest_replies(stretch)
    new = [ts for ts in sorted(latest, key=latest.__getitem__, reverse=True) if latest[ts] >= start]
    roots = (message for message in stretch.messages if message.get("latest_reply"))
    own = {*known, *(root["ts"] for root in roots if takes_part(me, channel, root))}
    seen = (Decimal(message["ts"]) for message in stretch.messages)
    reach = Decimal(0) if stretch.whole else min(seen, default=Decimal("Infinity"))
    beyond = [ts for ts in known if Decimal(ts) < reach and ts not in new]
    return ActiveThreads(
        own=[ts for ts in new if ts in own] + beyond[:KNOWN_BEYOND],
        others=[ts for ts in new if ts not in own][:OTHERS_THREADS],
    )


def takes_part(me: Identity, channel: str, root: Json) -> bool:
    return (
        is_direct(channel)
        or me.wrote(root.get("user"), root.get("bot_id"))
        or me.user in (root.get("reply_users") or ())
        or mentions(root.get("text") or "", me.user)
    )


def _latest_replies(stretch: History) -> dict[str, Decimal]:
    latest: dict[str, Decimal] = {}
    for message in stretch.messages:
        root = message.get("thread_ts") or message["ts"]
        if root != message["ts"]:  # also sent to the channel, so its root may be far older
            latest[root] = max(latest.get(root, Decimal(0)), Decimal(message["ts"]))
        elif message.get("latest_reply"):
            latest[root] = Decimal(message["latest_reply"])
    return latest


log = logging.getLogger(__name__)

LOOK_BACK_SECONDS = 7 * 24 * 3600
LOOK_BACK_PAGES = 3
CHANNEL_PAGES = 20


class Backlog:
    def __init__(
        self, api: Api, me: Identity, translator: Translator, whispers: EphemeralReplies
    ) -> None:
        self._api = api
        self._me = me
        self._translator = translator
        self._whispers = whispers
        self._paces = {method: Pace(share, MINUTE) for method, share in BULK_SHARES.items()}
        self._others: dict[str, list[str]] = {}
        """By channel: the threads of its last sweep in which the bot had no part."""

    async def channels(self) -> list[str]:
        found: list[str] = []
        kinds = "public_channel,private_channel,mpim,im"
        arguments = {"types": kinds, "exclude_archived": "true", "limit": "999"}
        for _ in range(CHANNEL_PAGES):
            page = await self._read("users.conversations", **arguments)
            found += [each["id"] for each in page["channels"] if not each.get("is_user_deleted")]
            if not (cursor := next_cursor(page)):
                break
            arguments["cursor"] = cursor
        return found

    async def fetch_activity(
        self, channel: str, since: datetime, known: Sequence[Place]
    ) -> ChannelActivity:
        start, roots = timestamp(since), [place.thread for place in known if place.thread]
        with _unless_gone():
            stretch = await self._look_back(channel, start, roots)
            stirred = stirred_threads(self._me, channel, stretch, start, roots)
            self._others[channel] = stirred.others
            threads = [Place(channel, ts) for ts in stirred.own + stirred.others]
            new = [m for m in self._new(channel, stretch, start) if m.place.thread is None]
            if (new or threads) and (shared := await self._is_shared(channel)) is not None:
                return ChannelActivity(await self._complete(new, shared), threads)
        return ChannelActivity([], [])

    async def fetch_messages(self, thread: Place, since: datetime) -> list[MessageEvent]:
        start = timestamp(since)
        with _unless_gone():
            stretch = await of_thread(self._read, thread, start)
            if not stretch.whole:
                log.warning("Thread %s has more new replies than are fetched", thread.thread)
            new = self._new(thread.channel, stretch, start)
            if self._is_others(thread, stretch):
                new = list(dropwhile(lambda message: not message.to_bot, new))
            if new and (shared := await self._is_shared(thread.channel)) is not None:
                return await self._complete(new, shared)
        return []

    async def fetch_message(self, place: Place, post: str) -> EditEvent | DeletionEvent | None:
        try:
            stored = await of_message(self._read, place, post)
        except SlackRefused as refusal:
            if refusal.code != "thread_not_found":
                raise
            stored = None
        if stored is None or stored.get("subtype") == "tombstone":
            return DeletionEvent(place, post)
        message = parse_reread(stored, place.channel, self._me.user)
        if message is None or (shared := await self._is_shared(place.channel)) is None:
            return None
        [said] = await self._complete([message], shared)
        return EditEvent(**vars(said))

    async def _look_back(self, channel: str, start: Decimal, roots: list[str]) -> History:
        """Slack lists a thread by the time of its root, however new its replies are."""

        def passes_start(messages: list[Json]) -> bool:
            return any(Decimal(message["ts"]) < start for message in messages)

        stretch = await of_channel(
            self._read,
            channel,
            min([start - LOOK_BACK_SECONDS, *map(Decimal, roots)]),
            lambda pages, last: pages >= LOOK_BACK_PAGES and passes_start(last),
        )
        if not (stretch.whole or passes_start(stretch.messages)):
            log.warning("Channel %s has more new messages than are fetched", channel)
        return stretch

    def _is_others(self, thread: Place, stretch: History) -> bool:
        """The bot may have joined in since the sweep."""
        return thread.thread in self._others.get(thread.channel, ()) and not any(
            takes_part(self._me, thread.channel, message)
            for message in stretch.messages
            if message["ts"] == thread.thread
        )

    def _new(self, channel: str, stretch: History, start: Decimal) -> list[Message]:
        recent = (each for each in stretch.messages if Decimal(each["ts"]) >= start)
        parsed = (parse_stored(each, channel, self._me.user) for each in recent)
        return [each for each in parsed if each and not self._whispers.was_declined(each)]

    async def _is_shared(self, channel: str) -> bool | None:
        """None for an archived channel, whose history Slack still gives."""
        info = (await self._read("conversations.info", channel=channel))["channel"]
        return None if info.get("is_archived") else bool(info.get("is_ext_shared"))

    async def _complete(self, messages: Iterable[Message], shared: bool) -> list[MessageEvent]:
        return [
            await retry_on_rate_limit(partial(self._translator.said, each, shared))
            for each in messages
        ]

    async def _read(self, method: str, **arguments: str) -> Json:
        return await self._paces[method].make(
            partial(self._api.read_patiently, method, **arguments)
        )


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except SlackRefused as refusal:
        if refusal.code not in GONE:
            raise


# Any other subtype is a notice: a join, a new topic, the tombstone of a deleted root.
_WRITTEN = ("", "bot_message", "file_share", "me_message", "thread_broadcast")


async def discussion(api: Api, me: Identity, said: MessageEvent, most: int) -> list[Posted]:
    """What someone forwarded follows their message, under the name of its own author."""
    if said.place.thread is None:
        return []
    thread = await _earlier(api, me, said.place, said.post, most)
    seen = {posted.ts for posted in thread}
    messages = []
    for posted in thread:
        messages.append(posted)
        for forward in posted.forwards:
            if forward.ts not in seen and not me.wrote(forward.user, forward.bot):
                seen.add(forward.ts)
                messages.append(forward)
    return messages


async def _earlier(api: Api, me: Identity, place: Place, before: str, most: int) -> list[Posted]:
    """The root and the latest `most` replies, oldest first, of those that others wrote."""
    try:
        stretch = await of_thread_before(api.read_patiently, place, before)
    except SlackRefused as refusal:
        if refusal.code != "thread_not_found":
            raise
        return []
    written = [
        message
        for message in stretch.messages
        # If the end was not reached, replies from the middle would pass for the latest.
        if (stretch.whole or message["ts"] == place.thread)
        and Decimal(message["ts"]) < Decimal(before)
        and (message.get("subtype") or "") in _WRITTEN
        and not me.wrote(message.get("user"), message.get("bot_id"))
    ]
    first = len(written) - most
    return [read_posted(m) for n, m in enumerate(written) if n >= first or m["ts"] == place.thread]
