"""Hands live payloads to the chat layer, keeping the order within each thread."""

import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from itertools import repeat

import anyio
from cachetools import LRUCache

from adapters.slack.api import Json, not_in_channel_message
from adapters.slack.directory import BotIdentity
from adapters.slack.incoming import EphemeralReplies, PayloadTranslator
from adapters.slack.markup import external_links
from adapters.slack.message_content import MessageContent, parse_forwards
from adapters.slack.outgoing import SlackDialect
from adapters.slack.payloads import (
    ButtonPayload,
    MessagePayload,
    SlackPayload,
    SlashCommandPayload,
    parse_app_post,
)
from bot.chat.events import UserEvent
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited, Receive
from bot.chat.rate_limits import KeyedLock, retry
from bot.render.posts import plain_pages

log = logging.getLogger(__name__)

DUPLICATE_SECONDS = 1
"""How long an `app_mention` waits for the `message` event that it duplicates."""
PREVIEW_SECONDS = 2
"""How long a message waits for the previews of its links."""

CONFIRM_SECONDS = 30.0
"""How long to try to confirm an author's access before the payload is declined."""
HOLD_SECONDS = 900.0
"""How long to hold a payload that can be neither confirmed nor declined."""
PAUSE_SECONDS = 2.0
"""The pause between two tries during an outage."""
STOP_SECONDS = 3.0
"""How long a click on Stop waits for earlier messages, which may be waiting for a transcript."""

_UNCONFIRMED = "I did not act on that: Slack would not confirm your access. {remedy}"
_TRY_AGAIN = _UNCONFIRMED.format(remedy="If it was for me, please try again.")


class SlackIntake:
    """Queues each thread's payloads, translates them in turn, and passes the events on."""

    def __init__(
        self,
        me: BotIdentity,
        translator: PayloadTranslator,
        ephemeral: EphemeralReplies,
        receive: Receive,
    ) -> None:
        self._me = me
        self._translator = translator
        self._ephemeral = ephemeral
        self._receive = receive
        self._assembler = MessageAssembler()
        self._locks = KeyedLock()

    def note_previews(self, body: Json) -> None:
        """Pass on the link previews in an event, which a message may be waiting for."""
        self._assembler.note_previews(body)

    async def handle(self, payload: SlackPayload) -> None:
        """Pass a payload to the chat layer, after the earlier ones of its thread.

        It never raises, because the connection must outlive any one payload.
        """
        channel, arrived = payload.place.channel, anyio.current_time()
        if isinstance(payload, MessagePayload) and not payload.is_edit:
            self._assembler.note(payload)  # before the lock, which its duplicate may be holding
        is_stop = isinstance(payload, ButtonPayload) and (payload.action or "").startswith("stop:")
        try:
            async with AsyncExitStack() as lock:
                with anyio.move_on_after(STOP_SECONDS if is_stop else None):
                    await lock.enter_async_context(self._locks[channel, _queue_of(payload)])
                event = await self._translate_with_retries(payload, arrived)
            # Nothing waits between the lock and this call, so the next payload cannot overtake.
            if event:
                await self._receive(event)
        except (PlatformRefused, PlatformUnavailable, RateLimited) as error:
            log.warning("Could not answer %s in %s: %s", payload.user, channel, error)
        except Exception:
            log.exception("Failed on a payload from %s in %s", payload.user, channel)

    async def handle_app_post(self, message: Json, shared: bool | None) -> None:
        """Pass on a message from a watched channel if another app posted it. It never raises."""
        channel = message["channel"]
        try:
            if (post := parse_app_post(message, channel, self._me)) is None:
                return
            translate = partial(self._translator.app_post_event, post, shared)
            async with self._locks[channel, "apps"]:
                event = await retry(translate, repeat(PAUSE_SECONDS), within=HOLD_SECONDS)
            if event:
                await self._receive(event)
        except (PlatformRefused, PlatformUnavailable, RateLimited) as error:
            log.warning("Could not read an app's post in %s: %s", channel, error)
        except Exception:
            log.exception("Failed on an app's post in %s", channel)

    async def _translate_with_retries(
        self, payload: SlackPayload, arrived: float
    ) -> UserEvent | None:
        """Translate a payload, trying again for up to `HOLD_SECONDS` while Slack is down.

        A payload that can be neither confirmed nor declined would otherwise vanish without a word.
        """
        translate = partial(self._translate_or_decline, payload, arrived)
        time_left = arrived + HOLD_SECONDS - anyio.current_time()
        return await retry(translate, repeat(PAUSE_SECONDS), within=time_left)

    async def _translate_or_decline(
        self, payload: SlackPayload, arrived: float
    ) -> UserEvent | None:
        """Return a payload's event, or tell its author why the bot will not act on it."""
        if self._ephemeral.was_declined(payload):
            return None
        if isinstance(payload, MessagePayload) and not payload.is_edit:
            payload = await self._assembler.assemble(payload, arrived)
        try:
            if event := await self._translator.to_event(payload):
                return event
            name = "" if isinstance(payload, MessagePayload) else payload.channel_name
            reason = not_in_channel_message(payload.place.channel, name, self._me.name)
        except (PlatformRefused, PlatformUnavailable, RateLimited) as error:
            refused = isinstance(error, PlatformRefused)
            if not refused and anyio.current_time() < arrived + CONFIRM_SECONDS:
                raise
            log.warning("Could not check %s in %s: %s", payload.user, payload.place.channel, error)
            reason = _UNCONFIRMED.format(remedy=error) if refused else _TRY_AGAIN
        await self._ephemeral.decline(payload, plain_pages(reason, SlackDialect())[0])
        if isinstance(payload, MessagePayload):
            return self._translator.declined_event(payload)
        return None


def _queue_of(payload: SlackPayload) -> str:
    """Return the key that a payload shares with those that it must not overtake."""
    if isinstance(payload, SlashCommandPayload):
        return payload.id
    if isinstance(payload, MessagePayload) and payload.is_edit:
        return f"edits of {payload.ts}"  # a correction must not wait behind a slow message
    return payload.place.thread or payload.ts


class MessageAssembler:
    """Completes a live message from the other events that Slack sends about it.

    A mention comes twice, and `app_mention` has been seen without the files that `message` holds.
    The previews of a message's links come later, as a change to it. The chat layer keeps the first
    copy that it gets, so that copy must be complete.
    """

    def __init__(self) -> None:
        self._messages = LRUCache[tuple[str, str], MessagePayload](200)
        self._previews = LRUCache[tuple[str, str], tuple[MessageContent, ...]](200)
        self._arrival = anyio.Event()

    def note(self, message: MessagePayload) -> None:
        """Keep a mention that came as a `message` event, for its `app_mention` to use."""
        if message.to_bot and not message.is_app_mention:
            self._messages[message.place.channel, message.ts] = message
            self._wake()

    def note_previews(self, body: Json) -> None:
        """Keep the link previews that a `message_changed` event brings."""
        match body.get("event"):
            case {"subtype": "message_changed", "channel": channel, "message": message}:
                if message.get("attachments") and not message.get("bot_id"):
                    self._previews[channel, message["ts"]] = parse_forwards(message)
                    self._wake()

    async def assemble(self, message: MessagePayload, arrived: float) -> MessagePayload:
        """Return the message with its files and previews, waiting briefly for them.

        The waits count from `arrived`, so those of a thread's queued messages do not add up.
        """
        key = message.place.channel, message.ts
        if message.is_app_mention and not (message.files or message.forwards):
            await self._wait(lambda: key in self._messages, arrived + DUPLICATE_SECONDS)
            message = self._messages.get(key, message)
        links = len(external_links(message.markup, message.place))

        def shown() -> tuple[MessageContent, ...]:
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
