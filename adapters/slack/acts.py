"""Completes a payload with what it leaves out, whether it came live or from the history."""

from collections import deque
from functools import partial

from adapters.slack.api import Api, patiently
from adapters.slack.blocks import content
from adapters.slack.directory import Identity
from adapters.slack.markup import Opening, as_typed, read_opening, unnamed
from adapters.slack.payloads import Click, Message, Payload, Slash, is_direct
from adapters.slack.remarks import NAMES_AT_A_TIME, Remarks
from bot.chat.incoming import Clicked, Commanded, Incoming, Person, Said
from bot.render.page import Page


class Acts:
    def __init__(self, api: Api, me: Identity, remarks: Remarks) -> None:
        self._api = api
        self._me = me
        self._remarks = remarks
        self._directory = remarks.directory
        self._declined: deque[tuple[str, str]] = deque(maxlen=1000)

    async def is_shared(self, payload: Payload) -> bool | None:
        """None if the bot is not in the channel."""
        if isinstance(payload, Message) and payload.shared is not None:
            self._directory.note_shared(payload.place.channel, payload.shared)
            return payload.shared
        return await self._directory.is_shared(payload.place.channel)

    async def act(self, payload: Click | Slash, shared: bool) -> Incoming:
        place, author = payload.place, await self._directory.person(payload.user)
        whisper = partial(self._whisper, payload)
        if isinstance(payload, Slash):
            _, text = await self._typed(payload)
            return Commanded(
                place=place, author=author, shared=shared, whisper=whisper, id=payload.id, text=text
            )
        return Clicked(
            place=place,
            author=author,
            shared=shared,
            whisper=whisper,
            id=payload.id,
            post=payload.ts,
            action=payload.action,
        )

    async def said(self, message: Message, shared: bool) -> Said:
        author = await self._directory.person(message.user)
        opening, text = await self._typed(message)
        text, attachments = await self._remarks.with_files(text, message.files)
        return Said(
            place=message.place,
            author=author,
            shared=shared,
            whisper=partial(self._whisper, message),
            post=message.ts,
            text=text,
            to_bot=message.to_bot,
            direct=is_direct(message.place.channel),
            to_other=opening.to_other,
            reply_to=opening.reply_to,
            attachments=attachments,
            quotes=await self._remarks.quotes(message.forwards, message.place),
        )

    async def decline(self, payload: Payload, page: Page) -> None:
        """A response URL works where the bot is not, and while the Web API fails."""
        if isinstance(payload, Click) and payload.response_url:
            await self._respond(payload.response_url, page)
        else:
            await self._whisper(payload, page)
        self._declined.append(_identity(payload))

    def as_declined(self, message: Message) -> Said:
        author, whisper = Person(message.user, ""), partial(self._whisper, message)
        return Said(
            place=message.place,
            author=author,
            whisper=whisper,
            post=message.ts,
            text="",
            declined=True,
        )

    def was_declined(self, payload: Payload) -> bool:
        """Once its author is asked to send it again, no copy may count, live or fetched."""
        return _identity(payload) in self._declined

    async def _typed(self, payload: Message | Slash) -> tuple[Opening, str]:
        opening = read_opening(payload.markup, self._me.user, payload.place)
        names = await self._directory.names(unnamed(opening.rest)[:NAMES_AT_A_TIME])
        return opening, as_typed(opening.rest, names)

    async def _whisper(self, payload: Payload, page: Page) -> None:
        if isinstance(payload, Slash):
            await self._respond(payload.response_url, page)
            return
        # No thread for a top-level post: nobody is shown a thread that has no reply yet.
        where = {"channel": payload.place.channel, "thread_ts": payload.place.thread}
        arguments = where | content(page) | {"user": payload.user}
        await patiently(lambda: self._api.write("chat.postEphemeral", **arguments))

    async def _respond(self, url: str, page: Page) -> None:
        await patiently(lambda: self._api.respond(url, content(page)))


def _identity(payload: Payload) -> tuple[str, str]:
    return payload.place.channel, payload.ts if isinstance(payload, Message) else payload.id
