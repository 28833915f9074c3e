"""Posts that appear once, and only in the thread that they were meant for.

Posts files. Nothing shows before the last of three steps, so only that one could double.
"""

import hashlib
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from cachetools import LRUCache

from adapters.slack import history
from adapters.slack.api import THREAD_GONE, Api, Json, SlackRefused, with_retries
from adapters.slack.directory import Identity
from adapters.slack.markup import has_titled_link
from adapters.slack.outgoing import content, mark_of
from bot.chat.events import Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.render.page import Page

log = logging.getLogger(__name__)

CLOCK_SKEW = timedelta(minutes=5)
REMEMBERED = 2000


class Posting:
    def __init__(self, api: Api, identity: Callable[[], Awaitable[Identity]]) -> None:
        self._api = api
        self._identity = identity
        self._marks = LRUCache[tuple[str, str], str](REMEMBERED)
        self._doubted: deque[Place] = deque(maxlen=REMEMBERED)

    def doubt(self, thread: Place) -> None:
        """It may have been deleted, so check before posting there."""
        if thread not in self._doubted:
            self._doubted.append(thread)

    async def post(
        self,
        place: Place,
        page: Page,
        key: str,
        tried: datetime | None,
        follower: str | None = None,
    ) -> str:
        mark = f"forkbot-{hashlib.sha256(key.encode()).hexdigest()[:32]}"
        ts = await self._earlier(place, mark, tried) if tried else None
        ts = ts or await self._send(place, content(page, mark, follower))
        self._marks[place.channel, ts] = mark
        return ts

    async def edit(self, place: Place, post: str, page: Page) -> None:
        """The mark stays, for a crash that comes before the post's id is on disk."""
        if has_titled_link(page.text):
            raise PlatformRefused("An edit cannot turn off the preview of a titled link.")
        arguments = content(page, self._marks.get((place.channel, post)))
        await self._api.write("chat.update", channel=place.channel, ts=post, **arguments)

    async def delete(self, channel: str, post: str) -> None:
        await self._api.write_unless("message_not_found", "chat.delete", channel=channel, ts=post)

    async def mark_received(self, channel: str, post: str) -> None:
        await self._api.write_unless(
            "already_reacted", "reactions.add", channel=channel, timestamp=post, name="eyes"
        )

    async def _send(self, place: Place, message: Json) -> str:
        if place in self._doubted:
            await require_thread(self._api, place)
        answer = await self._api.write(
            "chat.postMessage",
            channel=place.channel,
            thread_ts=place.thread,
            unfurl_links=False,
            unfurl_media=False,
            **message,
        )
        # Slack puts a reply to a deleted message in the channel, and this is the only sign of it.
        if place.thread and "message" in answer and not answer["message"].get("thread_ts"):
            self.doubt(place)
            await self._withdraw(place.channel, answer["ts"])
            raise SlackRefused(THREAD_GONE, "thread_not_found")
        return str(answer["ts"])

    async def _earlier(self, place: Place, mark: str, tried: datetime) -> str | None:
        try:
            return await self._find(place, mark, tried)
        except SlackRefused as refusal:
            if refusal.code != "thread_not_found":
                log.warning("Could not look for an earlier try at a post: %s", refusal)
                return None  # a second post is better than none
        self.doubt(place)
        if stray := await self._find(Place(place.channel), mark, tried):
            await self._withdraw(place.channel, stray)
        raise SlackRefused(THREAD_GONE, "thread_not_found")

    async def _find(self, place: Place, mark: str, tried: datetime) -> str | None:
        me, read = await self._identity(), self._api.read_patiently
        oldest = history.timestamp(tried - CLOCK_SKEW)
        if place.thread:
            stretch = await history.of_thread(read, place, oldest)
        else:
            stretch = await history.of_channel(read, place.channel, oldest)
        for message in stretch.messages:
            if mark_of(message) == mark and me.wrote(message.get("user"), message.get("bot_id")):
                return str(message["ts"])
        return None

    async def _withdraw(self, channel: str, ts: str) -> None:
        try:
            await with_retries(lambda: self.delete(channel, ts))
        except RateLimited as error:
            # A 429 would tell the caller that nothing was posted, and no next try would look.
            raise PlatformUnavailable(f"chat.delete was {error}") from None


async def require_thread(api: Api, place: Place) -> None:
    """Raises if Slack says that the thread is gone."""
    if place.thread is None:
        return
    try:
        await api.read_patiently(
            "conversations.replies", channel=place.channel, ts=place.thread, limit="1"
        )
    except SlackRefused as refusal:
        if refusal.code == "thread_not_found":
            raise SlackRefused(THREAD_GONE, refusal.code) from None


class Uploads:
    def __init__(self, api: Api, identity: Callable[[], Awaitable[Identity]]) -> None:
        self._api = api
        self._identity = identity
        self._sent = LRUCache[str, str | None](200)
        """The unfinished uploads by key, with the file's id once the last step may have worked."""

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None
    ) -> None:
        if key not in self._sent:  # so any earlier try was made before a restart
            if tried and await self._is_in_thread(place, name, len(data), tried):
                return
            self._sent[key] = None
        # Slack's answer does not say where a file landed, so a stray one could not be undone.
        await require_thread(self._api, place)
        earlier = self._sent.get(key)
        if not (earlier and await self._share_again(place, name, earlier)):
            file = self._sent[key] = await self._send(name, data)
            await self._share(place, name, file)
        self._sent.pop(key, None)

    async def _is_in_thread(self, place: Place, name: str, size: int, tried: datetime) -> bool:
        """Return whether the bot has posted a file of this title and size since `tried`."""
        me, oldest = await self._identity(), history.timestamp(tried - CLOCK_SKEW)
        try:
            stretch = await history.of_thread(self._api.read_patiently, place, oldest)
        except SlackRefused:
            return False  # a second file is better than none
        return any(
            (file.get("title"), file.get("size")) == (name, size)
            for message in stretch.messages
            if me.wrote(message.get("user"), message.get("bot_id"))
            for file in message.get("files", ())
        )

    async def _send(self, name: str, data: bytes) -> str:
        # With a `snippet_type`, Slack would take only 1 MB.
        slot = await self._api.read(
            "files.getUploadURLExternal", filename=name, length=str(len(data))
        )
        await self._api.transfer(slot["upload_url"], data)
        return str(slot["file_id"])

    async def _share(self, place: Place, name: str, file: str) -> None:
        await self._api.write(
            "files.completeUploadExternal",
            files=[{"id": file, "title": name}],
            channel_id=place.channel,
            thread_ts=place.thread,
        )

    async def _share_again(self, place: Place, name: str, file: str) -> bool:
        """Slack completes an upload only once, and discards one that waits too long."""
        try:
            await self._share(place, name, file)
        except SlackRefused:
            return await self._exists(file)
        return True

    async def _exists(self, file: str) -> bool:
        try:
            await self._api.read("files.info", file=file)
        except SlackRefused:
            return False
        return True
