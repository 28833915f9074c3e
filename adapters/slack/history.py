"""Reads Slack's history: the messages that the bot missed, and what led up to a message."""

import logging
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import dropwhile
from typing import Protocol

from adapters.slack.api import GONE_ERRORS, Json, SlackApi, SlackRefused
from adapters.slack.directory import BotIdentity
from adapters.slack.incoming import EphemeralReplies, PayloadTranslator
from adapters.slack.limits import BACKFILL_SHARES, MINUTE
from adapters.slack.markup import mentions
from adapters.slack.message_content import MessageContent, parse_content
from adapters.slack.payloads import (
    MessagePayload,
    is_direct,
    parse_app_post,
    parse_fetched,
    parse_fetched_edit,
)
from bot.chat.events import AppPostEvent, DeletionEvent, EditEvent, MessageEvent, Place
from bot.chat.platform import ChannelActivity
from bot.chat.rate_limits import Throttle, retry_on_rate_limit

log = logging.getLogger(__name__)

MAX_PAGES = 10  # of one channel or thread
CHANNEL_PAGE_SIZE = 500

StopPaging = Callable[[int, list[Json]], bool]
"""Says whether to stop, given the number of pages read and the messages of the last one."""

MAX_OLD_THREADS = 20
"""How many of the bot's threads count although the history that was read does not reach them."""
MAX_OTHER_THREADS = 100
"""How many threads in which the bot has no part are searched for a mention."""

LOOK_BACK_SECONDS = 7 * 24 * 3600
LOOK_BACK_PAGES = 3
MAX_CHANNEL_LIST_PAGES = 20

# Any other subtype is a notice: a join, a new topic, the tombstone of a deleted root.
_WRITTEN_SUBTYPES = ("", "bot_message", "file_share", "me_message", "thread_broadcast")


class ReadMethod(Protocol):
    """Calls a method of the Web API, as `SlackApi.read` does."""

    def __call__(self, method: str, **arguments: str) -> Awaitable[Json]: ...


@dataclass(frozen=True)
class FetchedMessages:
    """The messages of a channel or a thread, from at most `MAX_PAGES` pages."""

    messages: list[Json]
    """Oldest first."""
    is_complete: bool
    """False if pages were left unread."""


@dataclass(frozen=True)
class ActiveThreads:
    """The `ts` of threads that may have new replies, the one with the latest reply first."""

    own: list[str]
    """The threads in which the bot takes part."""
    others: list[str]


class SlackHistory:
    """Fetches what the bot missed while it was away, within a share of the rate limits.

    The public methods are those of `Platform`.
    """

    def __init__(
        self,
        api: SlackApi,
        me: BotIdentity,
        translator: PayloadTranslator,
        ephemeral: EphemeralReplies,
        watched: Container[str],
    ) -> None:
        self._api = api
        self._me = me
        self._translator = translator
        self._ephemeral = ephemeral
        self._watched = watched
        self._throttles = {
            method: Throttle(share, MINUTE) for method, share in BACKFILL_SHARES.items()
        }
        self._other_threads: dict[str, list[str]] = {}
        """By channel, the threads without the bot that the last `fetch_activity` found."""

    async def channels(self) -> list[str]:
        found: list[str] = []
        kinds = "public_channel,private_channel,mpim,im"
        arguments = {"types": kinds, "exclude_archived": "true", "limit": "999"}
        for _ in range(MAX_CHANNEL_LIST_PAGES):
            page = await self._read("users.conversations", **arguments)
            found += [each["id"] for each in page["channels"] if not each.get("is_user_deleted")]
            if not (cursor := _next_cursor(page)):
                break
            arguments["cursor"] = cursor
        return found

    async def fetch_activity(
        self, channel: str, since: datetime, known: Sequence[Place]
    ) -> ChannelActivity:
        start, roots = timestamp(since), [place.thread for place in known if place.thread]
        with _ignoring_deleted_places():
            fetched = await self._look_back(channel, start, roots)
            active = _active_threads(self._me, channel, fetched, start, roots)
            self._other_threads[channel] = active.others
            threads = [Place(channel, ts) for ts in active.own + active.others]
            new = [m for m in self._parse_since(channel, fetched, start) if m.place.thread is None]
            is_watched = channel in self._watched
            has_news = new or threads or is_watched
            if has_news and (shared := await self._is_shared(channel)) is not None:
                posts = await self._app_posts(channel, fetched, start, shared) if is_watched else ()
                return ChannelActivity(await self._to_events(new, shared), threads, posts)
        return ChannelActivity([], [])

    async def fetch_messages(self, thread: Place, since: datetime) -> list[MessageEvent]:
        start = timestamp(since)
        with _ignoring_deleted_places():
            fetched = await read_thread(self._read, thread, start)
            if not fetched.is_complete:
                log.warning("Thread %s has more new replies than are fetched", thread.thread)
            new = self._parse_since(thread.channel, fetched, start)
            if self._is_other_thread(thread, fetched):
                new = list(dropwhile(lambda message: not message.to_bot, new))
            if new and (shared := await self._is_shared(thread.channel)) is not None:
                return await self._to_events(new, shared)
        return []

    async def fetch_message(self, place: Place, post: str) -> EditEvent | DeletionEvent | None:
        try:
            found = await _read_message(self._read, place, post)
        except SlackRefused as refusal:
            if refusal.code != "thread_not_found":
                raise
            found = None
        if found is None or found.get("subtype") == "tombstone":
            return DeletionEvent(place, post)
        message = parse_fetched_edit(found, place.channel, self._me.user)
        if message is None or (shared := await self._is_shared(place.channel)) is None:
            return None
        [event] = await self._to_events([message], shared)
        return EditEvent(**vars(event))

    async def _look_back(self, channel: str, start: Decimal, roots: list[str]) -> FetchedMessages:
        """Read a channel to well before `start`, to find old threads that have new replies.

        Slack lists a thread by the time of its root, however new its replies are.
        """

        def passes_start(messages: list[Json]) -> bool:
            return any(Decimal(message["ts"]) < start for message in messages)

        fetched = await read_channel(
            self._read,
            channel,
            min([start - LOOK_BACK_SECONDS, *map(Decimal, roots)]),
            lambda pages, last: pages >= LOOK_BACK_PAGES and passes_start(last),
        )
        if not (fetched.is_complete or passes_start(fetched.messages)):
            log.warning("Channel %s has more new messages than are fetched", channel)
        return fetched

    def _is_other_thread(self, thread: Place, fetched: FetchedMessages) -> bool:
        """Return whether the bot has no part in a thread, even since `fetch_activity` looked."""
        return thread.thread in self._other_threads.get(thread.channel, ()) and not any(
            _bot_takes_part(self._me, thread.channel, message)
            for message in fetched.messages
            if message["ts"] == thread.thread
        )

    def _parse_since(
        self, channel: str, fetched: FetchedMessages, start: Decimal
    ) -> list[MessagePayload]:
        """Return the messages since `start` that concern the bot, and that it has not declined."""
        recent = (each for each in fetched.messages if Decimal(each["ts"]) >= start)
        parsed = (parse_fetched(each, channel, self._me.user) for each in recent)
        return [each for each in parsed if each and not self._ephemeral.was_declined(each)]

    async def _app_posts(
        self, channel: str, fetched: FetchedMessages, start: Decimal, shared: bool
    ) -> list[AppPostEvent]:
        recent = (each for each in fetched.messages if Decimal(each["ts"]) >= start)
        posts = filter(None, (parse_app_post(each, channel, self._me) for each in recent))
        events = [await self._translator.app_post_event(post, shared) for post in posts]
        return [event for event in events if event]

    async def _is_shared(self, channel: str) -> bool | None:
        """Return whether another organisation is in the channel.

        Returns None for an archived channel, whose history Slack still gives.
        """
        info = (await self._read("conversations.info", channel=channel))["channel"]
        return None if info.get("is_archived") else bool(info.get("is_ext_shared"))

    async def _to_events(
        self, messages: Iterable[MessagePayload], shared: bool
    ) -> list[MessageEvent]:
        return [
            await retry_on_rate_limit(partial(self._translator.message_event, each, shared))
            for each in messages
        ]

    async def _read(self, method: str, **arguments: str) -> Json:
        return await self._throttles[method].call(
            partial(self._api.read_with_retries, method, **arguments)
        )


def _active_threads(
    me: BotIdentity, channel: str, fetched: FetchedMessages, start: Decimal, known: list[str]
) -> ActiveThreads:
    """Find the threads that may have replies since `start`, going by the channel's history.

    `known` are the threads that the chat layer knows as the bot's own.
    """
    latest = _latest_replies(fetched)
    new = [ts for ts in sorted(latest, key=latest.__getitem__, reverse=True) if latest[ts] >= start]
    roots = (message for message in fetched.messages if message.get("latest_reply"))
    own = {*known, *(root["ts"] for root in roots if _bot_takes_part(me, channel, root))}
    seen = (Decimal(message["ts"]) for message in fetched.messages)
    reach = Decimal(0) if fetched.is_complete else min(seen, default=Decimal("Infinity"))
    old = [ts for ts in known if Decimal(ts) < reach and ts not in new]
    return ActiveThreads(
        own=[ts for ts in new if ts in own] + old[:MAX_OLD_THREADS],
        others=[ts for ts in new if ts not in own][:MAX_OTHER_THREADS],
    )


def _bot_takes_part(me: BotIdentity, channel: str, root: Json) -> bool:
    return (
        is_direct(channel)
        or me.wrote(root.get("user"), root.get("bot_id"))
        or me.user in (root.get("reply_users") or ())
        or mentions(root.get("text") or "", me.user)
    )


def _latest_replies(fetched: FetchedMessages) -> dict[str, Decimal]:
    """Return the time of each thread's latest reply, by the `ts` of its root."""
    latest: dict[str, Decimal] = {}
    for message in fetched.messages:
        root = message.get("thread_ts") or message["ts"]
        if root != message["ts"]:  # also sent to the channel, so its root may be far older
            latest[root] = max(latest.get(root, Decimal(0)), Decimal(message["ts"]))
        elif message.get("latest_reply"):
            latest[root] = Decimal(message["latest_reply"])
    return latest


@contextmanager
def _ignoring_deleted_places() -> Iterator[None]:
    try:
        yield
    except SlackRefused as refusal:
        if refusal.code not in GONE_ERRORS:
            raise


async def read_discussion(
    api: SlackApi, me: BotIdentity, event: MessageEvent, most: int
) -> list[MessageContent]:
    """Return the earlier messages of an event's thread, oldest first.

    What someone forwarded follows their message, under the name of its own author.
    """
    if event.place.thread is None:
        return []
    thread = await _earlier_in_thread(api, me, event.place, event.post, most)
    seen = {content.ts for content in thread}
    messages = []
    for content in thread:
        messages.append(content)
        for forward in content.forwards:
            if forward.ts not in seen and not me.wrote(forward.user, forward.bot):
                seen.add(forward.ts)
                messages.append(forward)
    return messages


async def _earlier_in_thread(
    api: SlackApi, me: BotIdentity, place: Place, before: str, most: int
) -> list[MessageContent]:
    """Return the root and the latest `most` replies, oldest first, without the bot's own."""
    try:
        fetched = await _read_thread_before(api.read_with_retries, place, before)
    except SlackRefused as refusal:
        if refusal.code != "thread_not_found":
            raise
        return []
    written = [
        message
        for message in fetched.messages
        # If the end was not reached, replies from the middle would pass for the latest.
        if (fetched.is_complete or message["ts"] == place.thread)
        and Decimal(message["ts"]) < Decimal(before)
        and (message.get("subtype") or "") in _WRITTEN_SUBTYPES
        and not me.wrote(message.get("user"), message.get("bot_id"))
    ]
    first = len(written) - most
    return [
        parse_content(m) for n, m in enumerate(written) if n >= first or m["ts"] == place.thread
    ]


def timestamp(time: datetime) -> Decimal:
    """Return a time as a Slack `ts`."""
    return Decimal(f"{time.timestamp():.6f}")


async def read_channel(
    read: ReadMethod, channel: str, oldest: Decimal, should_stop: StopPaging | None = None
) -> FetchedMessages:
    """Read a channel from its newest message back to `oldest`."""
    # Given `oldest` alone, Slack would start from that end.
    latest = timestamp(datetime.now(UTC) + timedelta(days=1))
    arguments = {"channel": channel, "latest": str(latest), "limit": str(CHANNEL_PAGE_SIZE)}
    return await _read_pages(read, "conversations.history", arguments | _since(oldest), should_stop)


async def read_thread(read: ReadMethod, thread: Place, oldest: Decimal) -> FetchedMessages:
    """Read a thread's replies since `oldest`. The root comes with them, however old it is."""
    return await _read_replies(read, thread, _since(oldest))


async def _read_thread_before(read: ReadMethod, thread: Place, latest: str) -> FetchedMessages:
    return await _read_replies(read, thread, {"latest": latest})


async def _read_message(read: ReadMethod, place: Place, ts: str) -> Json | None:
    """Return one message, or None if its thread no longer has it."""
    span = {"oldest": ts, "latest": ts, "inclusive": "true"}
    fetched = await _read_replies(read, Place(place.channel, place.thread or ts), span)
    return next((message for message in fetched.messages if message["ts"] == ts), None)


def _since(oldest: Decimal) -> dict[str, str]:
    return {"oldest": str(max(oldest, Decimal(0))), "inclusive": "true"}


async def _read_replies(read: ReadMethod, thread: Place, span: dict[str, str]) -> FetchedMessages:
    arguments = {"channel": thread.channel, "ts": thread.thread or "", "limit": "1000"}
    return await _read_pages(read, "conversations.replies", arguments | span, None)


async def _read_pages(
    read: ReadMethod, method: str, arguments: dict[str, str], should_stop: StopPaging | None
) -> FetchedMessages:
    messages: dict[Decimal, Json] = {}  # each page of a thread may repeat the root
    for count in range(1, MAX_PAGES + 1):
        page = await read(method, **arguments)
        messages |= {Decimal(message["ts"]): message for message in page["messages"]}
        cursor = _next_cursor(page)
        if not cursor or (should_stop and should_stop(count, page["messages"])):
            break
        arguments = arguments | {"cursor": cursor}
    return FetchedMessages([messages[ts] for ts in sorted(messages)], is_complete=not cursor)


def _next_cursor(page: Json) -> str:
    return (page.get("response_metadata") or {}).get("next_cursor") or ""
