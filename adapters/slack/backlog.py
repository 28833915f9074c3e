"""What was said while the bot was away."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import dropwhile

from adapters.slack import history
from adapters.slack.api import Api, Json
from adapters.slack.directory import Identity
from adapters.slack.failures import GONE, SlackRefused
from adapters.slack.history import Stretch, next_cursor, timestamp
from adapters.slack.incoming import Translator
from adapters.slack.limits import BULK_SHARES, MINUTE
from adapters.slack.payloads import Message, parse_reread, parse_stored
from adapters.slack.stirred import stirred_threads, takes_part
from adapters.slack.whispers import Whispers
from bot.chat.incoming import Deleted, Edited, Place, Said
from bot.chat.pacing import Pace, unhurried
from bot.chat.platform import Sweep

log = logging.getLogger(__name__)

LOOK_BACK_SECONDS = 7 * 24 * 3600
LOOK_BACK_PAGES = 3
CHANNEL_PAGES = 20


class Backlog:
    def __init__(self, api: Api, me: Identity, translator: Translator, whispers: Whispers) -> None:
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

    async def sweep(self, channel: str, since: datetime, known: Sequence[Place]) -> Sweep:
        start, roots = timestamp(since), [place.thread for place in known if place.thread]
        with _unless_gone():
            stretch = await self._look_back(channel, start, roots)
            stirred = stirred_threads(self._me, channel, stretch, start, roots)
            self._others[channel] = stirred.others
            threads = [Place(channel, ts) for ts in stirred.own + stirred.others]
            new = [m for m in self._new(channel, stretch, start) if m.place.thread is None]
            if (new or threads) and (shared := await self._is_shared(channel)) is not None:
                return Sweep(await self._complete(new, shared), threads)
        return Sweep([], [])

    async def missed(self, thread: Place, since: datetime) -> list[Said]:
        start = timestamp(since)
        with _unless_gone():
            stretch = await history.of_thread(self._read, thread, start)
            if not stretch.whole:
                log.warning("Thread %s has more new replies than are fetched", thread.thread)
            new = self._new(thread.channel, stretch, start)
            if self._is_others(thread, stretch):
                new = list(dropwhile(lambda message: not message.to_bot, new))
            if new and (shared := await self._is_shared(thread.channel)) is not None:
                return await self._complete(new, shared)
        return []

    async def reread(self, place: Place, post: str) -> Edited | Deleted | None:
        try:
            stored = await history.of_message(self._read, place, post)
        except SlackRefused as refusal:
            if refusal.code != "thread_not_found":
                raise
            stored = None
        if stored is None or stored.get("subtype") == "tombstone":
            return Deleted(place, post)
        message = parse_reread(stored, place.channel, self._me.user)
        if message is None or (shared := await self._is_shared(place.channel)) is None:
            return None
        [said] = await self._complete([message], shared)
        return Edited(**vars(said))

    async def _look_back(self, channel: str, start: Decimal, roots: list[str]) -> Stretch:
        """Slack lists a thread by the time of its root, however new its replies are."""

        def passes_start(messages: list[Json]) -> bool:
            return any(Decimal(message["ts"]) < start for message in messages)

        stretch = await history.of_channel(
            self._read,
            channel,
            min([start - LOOK_BACK_SECONDS, *map(Decimal, roots)]),
            lambda pages, last: pages >= LOOK_BACK_PAGES and passes_start(last),
        )
        if not (stretch.whole or passes_start(stretch.messages)):
            log.warning("Channel %s has more new messages than are fetched", channel)
        return stretch

    def _is_others(self, thread: Place, stretch: Stretch) -> bool:
        """The bot may have joined in since the sweep."""
        return thread.thread in self._others.get(thread.channel, ()) and not any(
            takes_part(self._me, thread.channel, message)
            for message in stretch.messages
            if message["ts"] == thread.thread
        )

    def _new(self, channel: str, stretch: Stretch, start: Decimal) -> list[Message]:
        recent = (each for each in stretch.messages if Decimal(each["ts"]) >= start)
        parsed = (parse_stored(each, channel, self._me.user) for each in recent)
        return [each for each in parsed if each and not self._whispers.was_declined(each)]

    async def _is_shared(self, channel: str) -> bool | None:
        """None for an archived channel, whose history Slack still gives."""
        info = (await self._read("conversations.info", channel=channel))["channel"]
        return None if info.get("is_archived") else bool(info.get("is_ext_shared"))

    async def _complete(self, messages: Iterable[Message], shared: bool) -> list[Said]:
        return [await unhurried(partial(self._translator.said, each, shared)) for each in messages]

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
