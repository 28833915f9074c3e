"""Completes a payload with what it leaves out, and hands it to the chat layer in order."""

import logging
from collections import deque
from functools import partial

from adapters.slack.api import Api, patiently
from adapters.slack.blocks import content
from adapters.slack.dialect import SlackDialect
from adapters.slack.directory import Identity
from adapters.slack.failures import INVITE
from adapters.slack.markup import as_typed, read_opening, unnamed
from adapters.slack.payloads import Click, Message, Payload, Slash
from adapters.slack.remarks import NAMES_AT_A_TIME, Remarks
from adapters.slack.twins import Twins
from bot.chat.incoming import Clicked, Commanded, Incoming, Said
from bot.chat.lanes import Lanes
from bot.chat.platform import RateLimited, Receive, Refused, Unavailable
from bot.render.page import Page
from bot.render.posts import plain_pages

log = logging.getLogger(__name__)


class Intake:
    def __init__(self, api: Api, me: Identity, remarks: Remarks, receive: Receive) -> None:
        self._api = api
        self._me = me
        self._receive = receive
        self._remarks = remarks
        self._directory = remarks.directory
        self._twins = Twins()
        self._lanes = Lanes()
        # A mention comes twice. Once its author is asked to send it again, no copy may count.
        self._declined: deque[tuple[str, str]] = deque(maxlen=1000)

    async def take(self, payload: Payload) -> None:
        """Never raises: the connection outlives any one payload."""
        channel = payload.place.channel
        key = payload.ts if isinstance(payload, Message) else payload.id
        root = key if isinstance(payload, Slash) else payload.place.thread or payload.ts
        if isinstance(payload, Message):
            self._twins.note(payload)  # before the lane, in which its twin may be waiting for it
        try:
            async with self._lanes[channel, root]:
                if (channel, key) in self._declined:
                    return
                outcome = await self._translate_or_explain(payload)
                if isinstance(outcome, Page):
                    self._declined.append((channel, key))
                    await self._decline(payload, outcome)
                else:
                    await self._receive(outcome)
        except (Refused, Unavailable, RateLimited) as error:
            log.warning("Could not answer %s in %s: %s", payload.user, channel, error)
        except Exception:
            log.exception("Failed on a payload from %s in %s", payload.user, channel)

    async def _translate_or_explain(self, payload: Payload) -> Incoming | Page:
        try:
            if (shared := await self._is_shared(payload)) is None:
                return _notice(INVITE.format(bot=self._me.name))
            return await self._translate(payload, shared)
        except (Refused, Unavailable, RateLimited) as error:
            log.warning("Could not check %s in %s: %s", payload.user, payload.place.channel, error)
            remedy = error if isinstance(error, Refused) else "If it was for me, please try again."
            return _notice(f"I did not act on that: Slack would not confirm your access. {remedy}")

    async def _is_shared(self, payload: Payload) -> bool | None:
        if isinstance(payload, Message) and payload.shared is not None:
            self._directory.note_shared(payload.place.channel, payload.shared)
            return payload.shared
        return await self._directory.is_shared(payload.place.channel)

    async def _translate(self, payload: Payload, shared: bool) -> Incoming:
        place, author = payload.place, await self._directory.person(payload.user)
        whisper = partial(self._whisper, payload)
        if isinstance(payload, Click):
            return Clicked(
                place=place,
                author=author,
                shared=shared,
                whisper=whisper,
                id=payload.id,
                post=payload.ts,
                action=payload.action,
            )
        opening = read_opening(payload.markup, self._me.user, place)
        names = await self._directory.names(unnamed(opening.rest)[:NAMES_AT_A_TIME])
        text = as_typed(opening.rest, names)
        if isinstance(payload, Slash):
            return Commanded(
                place=place, author=author, shared=shared, whisper=whisper, id=payload.id, text=text
            )
        message = await self._twins.fuller(payload)
        text, attachments = await self._remarks.with_files(text, message.files)
        return Said(
            place=place,
            author=author,
            shared=shared,
            whisper=whisper,
            post=payload.ts,
            text=text,
            to_bot=payload.to_bot,
            direct=place.channel.startswith("D"),  # how Slack's ids mark a direct conversation
            to_other=opening.to_other,
            reply_to=opening.reply_to,
            attachments=attachments,
            quotes=await self._remarks.quotes(message.forwards, place),
        )

    async def _whisper(self, payload: Payload, page: Page) -> None:
        if isinstance(payload, Slash):
            await self._respond(payload.response_url, page)
            return
        # No thread for a top-level post: nobody is shown a thread that has no reply yet.
        where = {"channel": payload.place.channel, "thread_ts": payload.place.thread}
        arguments = where | content(page) | {"user": payload.user}
        await patiently(lambda: self._api.write("chat.postEphemeral", **arguments))

    async def _decline(self, payload: Payload, page: Page) -> None:
        """A response URL works where the bot is not, and while the Web API fails."""
        if isinstance(payload, Click) and payload.response_url:
            await self._respond(payload.response_url, page)
        else:
            await self._whisper(payload, page)

    async def _respond(self, url: str, page: Page) -> None:
        await patiently(lambda: self._api.respond(url, content(page)))


def _notice(text: str) -> Page:
    return plain_pages(text, SlackDialect())[0]
