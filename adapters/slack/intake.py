"""Completes a live message from the other events that Slack sends about it.

A mention comes twice, and `app_mention` has been seen without the files that `message` holds.
The previews of a message's links come later, as a change to it.

Hands live payloads to the chat layer, each thread's in order.
"""

import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace

import anyio
from cachetools import LRUCache

from adapters.slack.api import Json, absence
from adapters.slack.directory import Identity
from adapters.slack.incoming import EphemeralReplies, Translator
from adapters.slack.markup import outward_links
from adapters.slack.outgoing import SlackDialect
from adapters.slack.payloads import Click, Message, Payload, Slash
from adapters.slack.post_text import Posted, read_forwards
from bot.chat.events import UserEvent
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited, Receive
from bot.chat.rate_limits import KeyedLock
from bot.render.posts import plain_pages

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


log = logging.getLogger(__name__)

CONFIRM_SECONDS = 30.0
HOLD_SECONDS = 900.0
PAUSE_SECONDS = 2.0
STOP_SECONDS = 3.0  # for the messages before it, one of which may be waiting for a transcript

_UNCONFIRMED = "I did not act on that: Slack would not confirm your access. {remedy}"
_TRY_AGAIN = _UNCONFIRMED.format(remedy="If it was for me, please try again.")


class Intake:
    def __init__(
        self, me: Identity, translator: Translator, whispers: EphemeralReplies, receive: Receive
    ) -> None:
        self._me = me
        self._translator = translator
        self._whispers = whispers
        self._receive = receive
        self._twins = Twins()
        self._lanes = KeyedLock()

    def note_previews(self, body: Json) -> None:
        """Pass on the link previews in an event, which a message may be waiting for."""
        self._twins.note_previews(body)

    async def take(self, payload: Payload) -> None:
        """Never raises: the connection outlives any one payload."""
        channel, arrived = payload.place.channel, anyio.current_time()
        root = payload.id if isinstance(payload, Slash) else payload.place.thread or payload.ts
        if isinstance(payload, Message) and payload.is_edit:
            root = f"edits of {payload.ts}"  # a correction must not wait behind a slow message
        elif isinstance(payload, Message):
            self._twins.note(payload)  # before the lane, in which its twin may be waiting for it
        is_stop = isinstance(payload, Click) and (payload.action or "").startswith("stop:")
        try:
            async with AsyncExitStack() as turn:
                with anyio.move_on_after(STOP_SECONDS if is_stop else None):
                    await turn.enter_async_context(self._lanes[channel, root])
                act = await self._outlast_outage(payload, arrived)
            # Nothing waits between the lane and this call, so the next in line cannot overtake it.
            if act:
                await self._receive(act)
        except (PlatformRefused, PlatformUnavailable, RateLimited) as error:
            log.warning("Could not answer %s in %s: %s", payload.user, channel, error)
        except Exception:
            log.exception("Failed on a payload from %s in %s", payload.user, channel)

    async def _outlast_outage(self, payload: Payload, arrived: float) -> UserEvent | None:
        """What can be neither confirmed nor declined is held, or it would vanish unremarked."""
        while not self._whispers.was_declined(payload):
            try:
                return await self._confirm(payload, arrived)
            except (PlatformUnavailable, RateLimited) as error:
                if anyio.current_time() > arrived + HOLD_SECONDS:
                    raise
                wait = error.seconds if isinstance(error, RateLimited) else PAUSE_SECONDS
            await anyio.sleep(wait)
        return None

    async def _confirm(self, payload: Payload, arrived: float) -> UserEvent | None:
        if isinstance(payload, Message) and not payload.is_edit:
            payload = await self._twins.fuller(payload, arrived)
        try:
            if act := await self._translator.act(payload):
                return act
            name = payload.channel_name if isinstance(payload, Slash | Click) else ""
            reason = absence(payload.place.channel, name, self._me.name)
        except (PlatformRefused, PlatformUnavailable, RateLimited) as error:
            refused = isinstance(error, PlatformRefused)
            if not refused and anyio.current_time() < arrived + CONFIRM_SECONDS:
                raise
            log.warning("Could not check %s in %s: %s", payload.user, payload.place.channel, error)
            reason = _UNCONFIRMED.format(remedy=error) if refused else _TRY_AGAIN
        await self._whispers.decline(payload, plain_pages(reason, SlackDialect())[0])
        return self._translator.as_declined(payload) if isinstance(payload, Message) else None
