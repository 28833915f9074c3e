"""Posts messages and files once each, and only in the thread that they were meant for."""

import hashlib
import logging
from collections import deque
from datetime import datetime, timedelta

from cachetools import LRUCache

from adapters.slack import history
from adapters.slack.api import THREAD_GONE, Json, SlackApi, SlackRefused, with_retries
from adapters.slack.directory import BotIdentity
from adapters.slack.markup import has_titled_link
from adapters.slack.outgoing import content, marker_of
from bot.chat.events import Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.render.page import Page

log = logging.getLogger(__name__)

CLOCK_SKEW = timedelta(minutes=5)
_CACHE_SIZE = 2000


class SlackPosts:
    """Makes, edits and deletes the bot's posts.

    Each post carries a hidden marker that is made from its key. A later try looks for that marker
    before it posts again.
    """

    def __init__(self, api: SlackApi, me: BotIdentity) -> None:
        self._api = api
        self._me = me
        self._markers = LRUCache[tuple[str, str], str](_CACHE_SIZE)
        self._maybe_deleted: deque[Place] = deque(maxlen=_CACHE_SIZE)

    def mark_maybe_deleted(self, thread: Place) -> None:
        """Note that a thread may have been deleted, so that the next post there checks first."""
        if thread not in self._maybe_deleted:
            self._maybe_deleted.append(thread)

    async def post(
        self,
        place: Place,
        page: Page,
        key: str,
        tried: datetime | None,
        follower: str | None = None,
    ) -> str:
        """Post a page unless an earlier try did, and return the post's `ts`."""
        marker = f"forkbot-{hashlib.sha256(key.encode()).hexdigest()[:32]}"
        ts = await self._find_earlier_try(place, marker, tried) if tried else None
        ts = ts or await self._send(place, content(page, marker, follower))
        self._markers[place.channel, ts] = marker
        return ts

    async def edit(self, place: Place, post: str, page: Page) -> None:
        """Replace a post's content.

        The marker stays, in case of a crash before the post's id is on disk.
        """
        if has_titled_link(page.text):
            raise PlatformRefused("An edit cannot turn off the preview of a titled link.")
        arguments = content(page, self._markers.get((place.channel, post)))
        await self._api.write("chat.update", channel=place.channel, ts=post, **arguments)

    async def delete(self, channel: str, post: str) -> None:
        await self._api.write_ignoring("message_not_found", "chat.delete", channel=channel, ts=post)

    async def mark_received(self, channel: str, post: str) -> None:
        await self._api.write_ignoring(
            "already_reacted", "reactions.add", channel=channel, timestamp=post, name="eyes"
        )

    async def _send(self, place: Place, message: Json) -> str:
        if place in self._maybe_deleted:
            await _require_thread(self._api, place)
        response = await self._api.write(
            "chat.postMessage",
            channel=place.channel,
            thread_ts=place.thread,
            unfurl_links=False,
            unfurl_media=False,
            **message,
        )
        # Slack puts a reply to a deleted message in the channel, and this is the only sign of it.
        if place.thread and "message" in response and not response["message"].get("thread_ts"):
            self.mark_maybe_deleted(place)
            await self._delete_stray(place.channel, response["ts"])
            raise SlackRefused(THREAD_GONE, "thread_not_found")
        return str(response["ts"])

    async def _find_earlier_try(self, place: Place, marker: str, tried: datetime) -> str | None:
        """Return the `ts` of the post with this marker, if an earlier try made one.

        If the thread is gone, delete any such post that landed in the channel, and raise.
        """
        try:
            return await self._find(place, marker, tried)
        except SlackRefused as refusal:
            if refusal.code != "thread_not_found":
                log.warning("Could not look for an earlier try at a post: %s", refusal)
                return None  # a second post is better than none
        self.mark_maybe_deleted(place)
        if stray := await self._find(Place(place.channel), marker, tried):
            await self._delete_stray(place.channel, stray)
        raise SlackRefused(THREAD_GONE, "thread_not_found")

    async def _find(self, place: Place, marker: str, tried: datetime) -> str | None:
        read = self._api.read_with_retries
        oldest = history.timestamp(tried - CLOCK_SKEW)
        if place.thread:
            fetched = await history.read_thread(read, place, oldest)
        else:
            fetched = await history.read_channel(read, place.channel, oldest)
        for message in fetched.messages:
            if marker_of(message) == marker and self._me.wrote(
                message.get("user"), message.get("bot_id")
            ):
                return str(message["ts"])
        return None

    async def _delete_stray(self, channel: str, ts: str) -> None:
        """Delete a reply that Slack put in the channel because its thread was gone."""
        try:
            await with_retries(lambda: self.delete(channel, ts))
        except RateLimited as error:
            # A 429 would tell the caller that nothing was posted, and no next try would look.
            raise PlatformUnavailable(f"chat.delete was {error}") from None


class SlackUploads:
    """Posts files.

    An upload has three steps. Nothing shows before the last, so only that step could double a file.
    """

    def __init__(self, api: SlackApi, me: BotIdentity) -> None:
        self._api = api
        self._me = me
        self._unfinished = LRUCache[str, str | None](200)
        """The unfinished uploads by key, with the file's id once the last step may have worked."""

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None
    ) -> None:
        """Post a file, unless an earlier try with the same key did."""
        if key not in self._unfinished:  # so any earlier try was made before a restart
            if tried and await self._is_in_thread(place, name, len(data), tried):
                return
            self._unfinished[key] = None
        # Slack's answer does not say where a file landed, so a stray one could not be undone.
        await _require_thread(self._api, place)
        earlier = self._unfinished.get(key)
        if not (earlier and await self._share_again(place, name, earlier)):
            file = self._unfinished[key] = await self._send(name, data)
            await self._share(place, name, file)
        self._unfinished.pop(key, None)

    async def _is_in_thread(self, place: Place, name: str, size: int, tried: datetime) -> bool:
        """Return whether the bot has posted a file of this title and size since `tried`."""
        oldest = history.timestamp(tried - CLOCK_SKEW)
        try:
            fetched = await history.read_thread(self._api.read_with_retries, place, oldest)
        except SlackRefused:
            return False  # a second file is better than none
        return any(
            (file.get("title"), file.get("size")) == (name, size)
            for message in fetched.messages
            if self._me.wrote(message.get("user"), message.get("bot_id"))
            for file in message.get("files", ())
        )

    async def _send(self, name: str, data: bytes) -> str:
        """Send a file's bytes to Slack, which does not show it yet, and return its id."""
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
        """Repeat the last step of an upload, and return whether the file is now posted.

        Slack completes an upload only once, and discards one that waits too long.
        """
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


async def _require_thread(api: SlackApi, place: Place) -> None:
    """Raise if Slack says that the thread is gone."""
    if place.thread is None:
        return
    try:
        await api.read_with_retries(
            "conversations.replies", channel=place.channel, ts=place.thread, limit="1"
        )
    except SlackRefused as refusal:
        if refusal.code == "thread_not_found":
            raise SlackRefused(THREAD_GONE, refusal.code) from None
