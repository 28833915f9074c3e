"""Completes a payload with what it leaves out, whether it came live or from the history."""

from functools import partial

from adapters.slack.directory import Directory, Identity
from adapters.slack.markup import Opening, as_typed, read_opening, unnamed
from adapters.slack.payloads import Click, Message, Payload, Slash, is_direct
from adapters.slack.remarks import NAMES_AT_A_TIME, Remarks
from adapters.slack.whispers import Whispers
from bot.chat.incoming import Clicked, Commanded, Edited, Incoming, Person, Said


class Translator:
    def __init__(
        self, me: Identity, directory: Directory, remarks: Remarks, whispers: Whispers
    ) -> None:
        self._me = me
        self._directory = directory
        self._remarks = remarks
        self._whispers = whispers

    async def act(self, payload: Payload) -> Incoming | None:
        """None if the bot is not in the channel."""
        if (shared := await self._is_shared(payload)) is None:
            return None
        match payload:
            case Message():
                return await self.said(payload, shared)
            case Slash():
                return await self._commanded(payload, shared)
            case Click():
                return await self._clicked(payload, shared)

    async def said(self, message: Message, shared: bool) -> Said:
        author = await self._directory.person(message.user)
        opening, text = await self._typed(message)
        text, attachments = await self._remarks.with_files(text, message.files)
        return (Edited if message.is_edit else Said)(
            place=message.place,
            author=author,
            shared=shared,
            whisper=partial(self._whispers.whisper, message),
            post=message.ts,
            text=text,
            to_bot=message.to_bot,
            direct=is_direct(message.place.channel),
            to_other=opening.to_other,
            reply_to=opening.reply_to,
            attachments=attachments,
            quotes=await self._remarks.quotes(message.forwards, message.place),
            edited=message.edited,
        )

    def as_declined(self, message: Message) -> Said:
        return (Edited if message.is_edit else Said)(
            place=message.place,
            author=Person(message.user, ""),
            whisper=partial(self._whispers.whisper, message),
            post=message.ts,
            text="",
            declined=True,
            edited=message.edited,
        )

    async def _commanded(self, slash: Slash, shared: bool) -> Commanded:
        author = await self._directory.person(slash.user)
        _, text = await self._typed(slash)
        return Commanded(
            place=slash.place,
            author=author,
            shared=shared,
            whisper=partial(self._whispers.whisper, slash),
            id=slash.id,
            text=text,
        )

    async def _clicked(self, click: Click, shared: bool) -> Clicked:
        return Clicked(
            place=click.place,
            author=await self._directory.person(click.user),
            shared=shared,
            whisper=partial(self._whispers.whisper, click),
            id=click.id,
            post=click.ts,
            action=click.action,
        )

    async def _is_shared(self, payload: Payload) -> bool | None:
        if isinstance(payload, Message) and payload.shared is not None:
            self._directory.note_shared(payload.place.channel, payload.shared)
            return payload.shared
        return await self._directory.is_shared(payload.place.channel)

    async def _typed(self, payload: Message | Slash) -> tuple[Opening, str]:
        opening = read_opening(payload.markup, self._me.user, payload.place)
        names = await self._directory.names(unnamed(opening.rest)[:NAMES_AT_A_TIME])
        return opening, as_typed(opening.rest, names)
