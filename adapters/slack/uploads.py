"""Posts files. Nothing shows before the last of three steps, so only that one could double."""

from collections.abc import Awaitable, Callable
from datetime import datetime

from cachetools import LRUCache

from adapters.slack import history
from adapters.slack.api import Api
from adapters.slack.directory import Identity
from adapters.slack.failures import SlackRefused
from adapters.slack.posting import CLOCK_SKEW, require_thread
from bot.chat.incoming import Place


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
