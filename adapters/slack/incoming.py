"""Completes messages with their authors, names and files, for the chat layer to quote.

Answers that only the author of a payload sees.

Completes a payload with what it leaves out, whether it came live or from the history.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import anyio
from cachetools import LRUCache

from adapters.slack.api import Api, with_retries
from adapters.slack.directory import Directory, Identity
from adapters.slack.downloads import Downloads
from adapters.slack.markup import Opening, as_typed, read_opening, unnamed
from adapters.slack.outgoing import content
from adapters.slack.payloads import Click, Message, Payload, Slash, is_direct
from adapters.slack.post_text import File, Posted
from bot.chat.events import (
    Attachment,
    ButtonEvent,
    EditEvent,
    MessageEvent,
    Person,
    Place,
    QuotedMessage,
    SlashCommandEvent,
    UserEvent,
)
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.render.page import Page

NAMES_AT_A_TIME = 20  # each may cost a call, from the budget that checks on authors need
LOOK_UP_SECONDS = 5
TRANSCRIPT_SECONDS = 20


class Remarks:
    def __init__(self, api: Api, me: Identity, directory: Directory) -> None:
        self._me = me
        self._directory = directory
        self._downloads = Downloads(api)

    async def complete(self, messages: Sequence[Posted]) -> list[QuotedMessage]:
        if not messages:
            return []
        authors = await self._authors(messages)
        names = {f"@{person.id}": person.name for person in authors.values()}
        mentioned = unnamed("\n".join(posted.markup for posted in reversed(messages)))
        with anyio.move_on_after(LOOK_UP_SECONDS):
            unknown = [target for target in mentioned if target not in names]
            names |= await self._directory.names(unknown[:NAMES_AT_A_TIME])
        remarks = []
        deadline = anyio.current_time() + LOOK_UP_SECONDS
        for posted in messages:
            text = as_typed(posted.markup, names)
            text, files = await self.with_files(text, posted.files, deadline)
            if text or files:
                author = _author(posted, authors)
                time = datetime.fromtimestamp(float(posted.ts), UTC)
                remarks.append(
                    QuotedMessage(
                        post=posted.ts, author=author, time=time, text=text, attachments=files
                    )
                )
        return remarks

    async def quotes(self, forwards: Iterable[Posted], place: Place) -> tuple[QuotedMessage, ...]:
        quoted = [each for each in forwards if not (self._is_own(each) and each.is_in(place))]
        return tuple(await self.complete(quoted))

    async def with_files(
        self, text: str, files: Iterable[File], deadline: float | None = None
    ) -> tuple[str, tuple[Attachment, ...]]:
        """Return the text and the attachments of a message that has these files.

        A clip's transcript joins the text. So does the link to a file that another service keeps.
        """
        attachments = []
        transcribed_by = deadline or anyio.current_time() + TRANSCRIPT_SECONDS
        deadline = deadline or anyio.current_time() + LOOK_UP_SECONDS
        for file in files:
            with anyio.CancelScope(deadline=deadline):
                file = await self._downloads.complete(file)
            if file.transcript:
                words = await self._downloads.transcript(file, transcribed_by)
                text = f"{text}\n[transcript of {file.name}]\n{words}".strip()
            if not (file.external and file.url):
                fetch = partial(self._downloads.fetch, file)
                attachments.append(Attachment(file.name, file.size, fetch))
            elif file.url not in text:
                text = f"{text}\n{file.name} ({file.url})".strip()
        return text, tuple(attachments)

    def _is_own(self, posted: Posted) -> bool:
        return self._me.wrote(posted.user, posted.bot)

    async def _authors(self, messages: Sequence[Posted]) -> dict[str, Person]:
        """By id, as far as Slack says in time who they are."""
        found = {}

        async def look_up(key: str, bot: bool) -> None:
            with suppress(PlatformRefused, PlatformUnavailable, RateLimited):
                found[key] = await (self._directory.app if bot else self._directory.person)(key)

        wanted = {(_author_id(m), bool(m.bot)) for m in messages if not (m.bot and m.name)}
        with anyio.move_on_after(LOOK_UP_SECONDS):
            async with anyio.create_task_group() as tasks:
                for key, bot in wanted:
                    if key:
                        tasks.start_soon(look_up, key, bot)
        return found


def _author_id(posted: Posted) -> str:
    # An app can post with a person's token, and must not be taken for that person.
    return posted.bot or posted.user


def _author(posted: Posted, known: Mapping[str, Person]) -> Person:
    key = _author_id(posted)
    # One webhook can sign each post with another name.
    if (person := known.get(key)) and not (posted.name and (posted.bot or person.name == key)):
        return person
    return Person(key, posted.name or key or "someone", bot=bool(posted.bot))


class EphemeralReplies:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._declined = LRUCache[tuple[str, str], bool](1000)

    async def reply_ephemeral(self, payload: Payload, page: Page) -> None:
        if isinstance(payload, Slash):
            await self._respond(payload.response_url, page)
            return
        # No thread for a top-level post: nobody is shown a thread that has no reply yet.
        where = {"channel": payload.place.channel, "thread_ts": payload.place.thread}
        arguments = where | content(page) | {"user": payload.user}
        await with_retries(lambda: self._api.write("chat.postEphemeral", **arguments))

    async def decline(self, payload: Payload, page: Page) -> None:
        """A response URL works where the bot is not, and while the Web API fails."""
        if isinstance(payload, Click) and payload.response_url:
            await self._respond(payload.response_url, page)
        else:
            await self.reply_ephemeral(payload, page)
        self._declined[_identity(payload)] = True

    def was_declined(self, payload: Payload) -> bool:
        """Once its author is asked to send it again, no copy may count, live or fetched."""
        return _identity(payload) in self._declined

    async def _respond(self, url: str, page: Page) -> None:
        await with_retries(lambda: self._api.respond(url, content(page)))


def _identity(payload: Payload) -> tuple[str, str]:
    return payload.place.channel, payload.ts if isinstance(payload, Message) else payload.id


class Translator:
    def __init__(
        self, me: Identity, directory: Directory, remarks: Remarks, whispers: EphemeralReplies
    ) -> None:
        self._me = me
        self._directory = directory
        self._remarks = remarks
        self._whispers = whispers

    async def act(self, payload: Payload) -> UserEvent | None:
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

    async def said(self, message: Message, shared: bool) -> MessageEvent:
        author = await self._directory.person(message.user)
        opening, text = await self._typed(message)
        text, attachments = await self._remarks.with_files(text, message.files)
        return (EditEvent if message.is_edit else MessageEvent)(
            place=message.place,
            author=author,
            shared=shared,
            reply_ephemeral=partial(self._whispers.reply_ephemeral, message),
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

    def as_declined(self, message: Message) -> MessageEvent:
        return (EditEvent if message.is_edit else MessageEvent)(
            place=message.place,
            author=Person(message.user, ""),
            reply_ephemeral=partial(self._whispers.reply_ephemeral, message),
            post=message.ts,
            text="",
            declined=True,
            edited=message.edited,
        )

    async def _commanded(self, slash: Slash, shared: bool) -> SlashCommandEvent:
        author = await self._directory.person(slash.user)
        _, text = await self._typed(slash)
        return SlashCommandEvent(
            place=slash.place,
            author=author,
            shared=shared,
            reply_ephemeral=partial(self._whispers.reply_ephemeral, slash),
            id=slash.id,
            text=text,
        )

    async def _clicked(self, click: Click, shared: bool) -> ButtonEvent:
        return ButtonEvent(
            place=click.place,
            author=await self._directory.person(click.user),
            shared=shared,
            reply_ephemeral=partial(self._whispers.reply_ephemeral, click),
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
