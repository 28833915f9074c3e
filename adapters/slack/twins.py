"""Completes a live message from the other events that Slack sends about it.

A mention comes twice, and `app_mention` has been seen without the files that `message` holds.
The previews of a message's links come later, as a change to it.
"""

from collections.abc import Callable
from dataclasses import replace

import anyio
from cachetools import LRUCache

from adapters.slack.api import Json
from adapters.slack.markup import outward_links
from adapters.slack.payloads import Message
from adapters.slack.visible import Posted, read_forwards

PATIENCE = 1
PREVIEW_SECONDS = 2


class Twins:
    """The chat layer keeps the first copy that it gets, so that one must be complete."""

    def __init__(self) -> None:
        self._messages = LRUCache[tuple[str, str], Message](200)
        self._previews = LRUCache[tuple[str, str], tuple[Posted, ...]](200)
        self._arrival = anyio.Event()

    def note(self, message: Message) -> None:
        if message.to_bot and not message.echo:
            self._messages[message.place.channel, message.ts] = message
            self._wake()

    def note_previews(self, body: Json) -> None:
        match body.get("event"):
            case {"subtype": "message_changed", "channel": channel, "message": message}:
                if message.get("attachments") and not message.get("bot_id"):
                    self._previews[channel, message["ts"]] = read_forwards(message)
                    self._wake()

    async def fuller(self, message: Message, arrived: float) -> Message:
        """The waits count from `arrived`, so those of a thread's queued messages do not add up."""
        key = message.place.channel, message.ts
        if message.echo and not (message.files or message.forwards):
            await self._wait(lambda: key in self._messages, arrived + PATIENCE)
            message = self._messages.get(key, message)
        links = len(outward_links(message.markup, message.place))

        def shown() -> tuple[Posted, ...]:
            return max(message.forwards, self._previews.get(key, ()), key=len)

        await self._wait(lambda: len(shown()) >= links, arrived + PREVIEW_SECONDS)
        return replace(message, forwards=shown())

    def _wake(self) -> None:
        self._arrival.set()
        self._arrival = anyio.Event()

    async def _wait(self, has_come: Callable[[], bool], deadline: float) -> None:
        with anyio.CancelScope(deadline=deadline):
            while not has_come():
                await self._arrival.wait()
