"""A mention comes twice, and `app_mention` has been seen without the files that `message` holds."""

import anyio
from cachetools import LRUCache

from adapters.slack.payloads import Message

PATIENCE = 1


class Twins:
    """The chat layer keeps the first copy that it gets, so that one must be complete."""

    def __init__(self) -> None:
        self._messages = LRUCache[tuple[str, str], Message](200)
        self._arrival = anyio.Event()

    def note(self, message: Message) -> None:
        if message.to_bot and not message.echo:
            self._messages[message.place.channel, message.ts] = message
            self._arrival.set()
            self._arrival = anyio.Event()

    async def fuller(self, message: Message) -> Message:
        if not message.echo or message.files or message.forwards:
            return message
        key = message.place.channel, message.ts
        with anyio.move_on_after(PATIENCE):
            while key not in self._messages:
                await self._arrival.wait()
        return self._messages.get(key, message)
