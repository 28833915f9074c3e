"""Answers that only the author of a payload sees."""

from cachetools import LRUCache

from adapters.slack.api import Api, patiently
from adapters.slack.outgoing import content
from adapters.slack.payloads import Click, Message, Payload, Slash
from bot.render.page import Page


class Whispers:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._declined = LRUCache[tuple[str, str], bool](1000)

    async def whisper(self, payload: Payload, page: Page) -> None:
        if isinstance(payload, Slash):
            await self._respond(payload.response_url, page)
            return
        # No thread for a top-level post: nobody is shown a thread that has no reply yet.
        where = {"channel": payload.place.channel, "thread_ts": payload.place.thread}
        arguments = where | content(page) | {"user": payload.user}
        await patiently(lambda: self._api.write("chat.postEphemeral", **arguments))

    async def decline(self, payload: Payload, page: Page) -> None:
        """A response URL works where the bot is not, and while the Web API fails."""
        if isinstance(payload, Click) and payload.response_url:
            await self._respond(payload.response_url, page)
        else:
            await self.whisper(payload, page)
        self._declined[_identity(payload)] = True

    def was_declined(self, payload: Payload) -> bool:
        """Once its author is asked to send it again, no copy may count, live or fetched."""
        return _identity(payload) in self._declined

    async def _respond(self, url: str, page: Page) -> None:
        await patiently(lambda: self._api.respond(url, content(page)))


def _identity(payload: Payload) -> tuple[str, str]:
    return payload.place.channel, payload.ts if isinstance(payload, Message) else payload.id
