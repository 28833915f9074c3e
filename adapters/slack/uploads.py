"""Posts files. Nothing shows before the last of three steps, so only that one could double."""

from cachetools import LRUCache

from adapters.slack.api import Api
from adapters.slack.failures import SlackRefused
from adapters.slack.posting import require_thread
from bot.chat.incoming import Place


class Uploads:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._sent = LRUCache[str, str](200)
        """By key: the id of each file whose last step may or may not have worked."""

    async def upload(self, place: Place, name: str, data: bytes, key: str) -> None:
        # Slack's answer does not say where a file landed, so a stray one could not be undone.
        await require_thread(self._api, place)
        if not (key in self._sent and await self._share_again(place, name, self._sent[key])):
            file = self._sent[key] = await self._send(name, data)
            await self._share(place, name, file)
        self._sent.pop(key, None)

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
