"""Turns parsed payloads into the chat layer's events, whether they came live or were fetched.

A payload holds only ids, so this looks up authors, names and files. It also gives each event its
way to reply to the author alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import anyio
from cachetools import LRUCache

from adapters.slack import outgoing
from adapters.slack.api import SlackApi, SlackRefused, with_retries
from adapters.slack.directory import BotIdentity, SlackDirectory
from adapters.slack.downloads import SlackDownloads
from adapters.slack.markup import LeadingTags, parse_leading_tags, to_plain_text, unnamed_targets
from adapters.slack.message_content import MessageContent, SlackFile
from adapters.slack.payloads import (
    AppPostPayload,
    ButtonPayload,
    MessagePayload,
    SlackPayload,
    SlashCommandPayload,
    is_direct,
)
from bot.chat.events import (
    AppPostEvent,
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

MAX_NAME_LOOKUPS = 20  # each may cost a call, from the budget that checks on authors need
LOOK_UP_SECONDS = 5
TRANSCRIPT_SECONDS = 20


class Quoter:
    """Turns the content of messages into `QuotedMessage`s, with their authors, names and files."""

    def __init__(self, api: SlackApi, me: BotIdentity, directory: SlackDirectory) -> None:
        self._me = me
        self._directory = directory
        self._downloads = SlackDownloads(api)

    async def quote(self, messages: Sequence[MessageContent]) -> list[QuotedMessage]:
        """Return a quote of each message that shows anything. A slow look-up is given up."""
        if not messages:
            return []
        authors = await self._authors(messages)
        names = {f"@{person.id}": person.name for person in authors.values()}
        mentioned = unnamed_targets("\n".join(content.markup for content in reversed(messages)))
        with anyio.move_on_after(LOOK_UP_SECONDS):
            unknown = [target for target in mentioned if target not in names]
            names |= await self._directory.names(unknown[:MAX_NAME_LOOKUPS])
        quotes = []
        deadline = anyio.current_time() + LOOK_UP_SECONDS
        for content in messages:
            text = to_plain_text(content.markup, names)
            text, files = await self.with_files(text, content.files, deadline)
            if text or files:
                author = _author(content, authors)
                time = datetime.fromtimestamp(float(content.ts), UTC)
                quotes.append(
                    QuotedMessage(
                        post=content.ts, author=author, time=time, text=text, attachments=files
                    )
                )
        return quotes

    async def quote_forwards(
        self, forwards: Iterable[MessageContent], place: Place
    ) -> tuple[QuotedMessage, ...]:
        """Quote what a message forwards, except the bot's own posts in the thread at `place`."""
        quoted = [each for each in forwards if not (self._is_own(each) and each.is_in(place))]
        return tuple(await self.quote(quoted))

    async def with_files(
        self, text: str, files: Iterable[SlackFile], deadline: float | None = None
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

    def _is_own(self, content: MessageContent) -> bool:
        return self._me.wrote(content.user, content.bot)

    async def _authors(self, messages: Sequence[MessageContent]) -> dict[str, Person]:
        """Return the authors by id, as far as Slack says in time who they are."""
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


def _author_id(content: MessageContent) -> str:
    # An app can post with a person's token, and must not be taken for that person.
    return content.bot or content.user


def _author(content: MessageContent, known: Mapping[str, Person]) -> Person:
    key = _author_id(content)
    # One webhook can sign each post with another name.
    if (person := known.get(key)) and not (content.name and (content.bot or person.name == key)):
        return person
    return Person(key, content.name or key or "someone", bot=bool(content.bot))


class EphemeralReplies:
    """Sends replies that only a payload's author sees, and remembers the declined payloads."""

    def __init__(self, api: SlackApi) -> None:
        self._api = api
        self._declined = LRUCache[tuple[str, str], bool](1000)

    async def reply_ephemeral(self, payload: SlackPayload, page: Page) -> None:
        if isinstance(payload, SlashCommandPayload):
            try:
                await self._respond(payload.response_url, page)
                return
            except SlackRefused as refusal:
                if refusal.code != "used_url":  # it takes five messages, and a list may need more
                    raise
        # No thread for a top-level post: nobody is shown a thread that has no reply yet.
        where = {"channel": payload.place.channel, "thread_ts": payload.place.thread}
        arguments = where | outgoing.content(page) | {"user": payload.user}
        await with_retries(lambda: self._api.write("chat.postEphemeral", **arguments))

    async def decline(self, payload: SlackPayload, page: Page) -> None:
        """Tell the author that a payload is not acted on, and remember that it was declined.

        A click is answered at its response URL, which works where the bot is not a member, and
        while the Web API fails.
        """
        if isinstance(payload, ButtonPayload) and payload.response_url:
            await self._respond(payload.response_url, page)
        else:
            await self.reply_ephemeral(payload, page)
        self._declined[_payload_key(payload)] = True

    def was_declined(self, payload: SlackPayload) -> bool:
        """Return whether this payload, or another copy of it, was declined.

        Once its author has been asked to send it again, no copy may count, live or fetched.
        """
        return _payload_key(payload) in self._declined

    async def _respond(self, url: str, page: Page) -> None:
        await with_retries(lambda: self._api.respond(url, outgoing.content(page)))


def _payload_key(payload: SlackPayload) -> tuple[str, str]:
    return payload.place.channel, payload.ts if isinstance(payload, MessagePayload) else payload.id


class PayloadTranslator:
    """Builds the chat layer's event for a payload."""

    def __init__(
        self,
        me: BotIdentity,
        directory: SlackDirectory,
        quoter: Quoter,
        ephemeral: EphemeralReplies,
    ) -> None:
        self._me = me
        self._directory = directory
        self._quoter = quoter
        self._ephemeral = ephemeral

    async def to_event(self, payload: SlackPayload) -> UserEvent | None:
        """Return the event for a payload, or None if the bot is not in its channel."""
        if (shared := await self._is_shared(payload)) is None:
            return None
        match payload:
            case MessagePayload():
                return await self.message_event(payload, shared)
            case SlashCommandPayload():
                return await self._command_event(payload, shared)
            case ButtonPayload():
                return await self._button_event(payload, shared)

    async def message_event(self, message: MessagePayload, shared: bool) -> MessageEvent:
        """Return the event for a message or an edit, with its author, files and quotes."""
        author = await self._directory.person(message.user)
        tags, text = await self._plain_text(message)
        text, attachments = await self._quoter.with_files(text, message.files)
        return (EditEvent if message.is_edit else MessageEvent)(
            place=message.place,
            author=author,
            shared=shared,
            reply_ephemeral=partial(self._ephemeral.reply_ephemeral, message),
            post=message.ts,
            text=text,
            to_bot=message.to_bot,
            direct=is_direct(message.place.channel),
            to_other=tags.to_other,
            reply_to=tags.reply_to,
            attachments=attachments,
            quotes=await self._quoter.quote_forwards(message.forwards, message.place),
            edited=message.edited,
        )

    async def app_post_event(
        self, post: AppPostPayload, shared: bool | None
    ) -> AppPostEvent | None:
        """Return the event for an app's post, or None if it shows nothing.

        `shared` is None if it is not known whether another organisation is in the channel.
        """
        if shared is None:
            shared = await self._directory.is_shared(post.channel) is not False
        if not (quotes := await self._quoter.quote([post.content])):
            return None
        place = Place(post.channel)
        return AppPostEvent(place=place, ids=post.ids, message=quotes[0], shared=shared)

    def declined_event(self, message: MessagePayload) -> MessageEvent:
        """Return an empty event, so that the chat layer records the message as declined."""
        return (EditEvent if message.is_edit else MessageEvent)(
            place=message.place,
            author=Person(message.user, ""),
            reply_ephemeral=partial(self._ephemeral.reply_ephemeral, message),
            post=message.ts,
            text="",
            declined=True,
            edited=message.edited,
        )

    async def _command_event(self, command: SlashCommandPayload, shared: bool) -> SlashCommandEvent:
        author = await self._directory.person(command.user)
        _, text = await self._plain_text(command)
        return SlashCommandEvent(
            place=command.place,
            author=author,
            shared=shared,
            reply_ephemeral=partial(self._ephemeral.reply_ephemeral, command),
            id=command.id,
            text=text,
        )

    async def _button_event(self, click: ButtonPayload, shared: bool) -> ButtonEvent:
        return ButtonEvent(
            place=click.place,
            author=await self._directory.person(click.user),
            shared=shared,
            reply_ephemeral=partial(self._ephemeral.reply_ephemeral, click),
            id=click.id,
            post=click.ts,
            action=click.action,
        )

    async def _is_shared(self, payload: SlackPayload) -> bool | None:
        if isinstance(payload, MessagePayload) and payload.shared is not None:
            self._directory.note_shared(payload.place.channel, payload.shared)
            return payload.shared
        return await self._directory.is_shared(payload.place.channel)

    async def _plain_text(
        self, payload: MessagePayload | SlashCommandPayload
    ) -> tuple[LeadingTags, str]:
        """Return a payload's leading tags, and the rest of its text as it was typed."""
        tags = parse_leading_tags(payload.markup, self._me.user, payload.place)
        names = await self._directory.names(unnamed_targets(tags.rest)[:MAX_NAME_LOOKUPS])
        return tags, to_plain_text(tags.rest, names)
