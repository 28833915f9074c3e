"""Completes messages with their authors, names and files, for the chat layer to quote."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import anyio

from adapters.slack.api import Api
from adapters.slack.directory import Directory, Identity
from adapters.slack.downloads import Downloads
from adapters.slack.files import File
from adapters.slack.markup import as_typed, unnamed
from adapters.slack.visible import Posted
from bot.chat.incoming import Attachment, Person, Place, Remark
from bot.chat.platform import RateLimited, Refused, Unavailable

NAMES_AT_A_TIME = 20  # each may cost a call, from the budget that checks on authors need
LOOK_UP_SECONDS = 5
TRANSCRIPT_SECONDS = 20


class Remarks:
    def __init__(self, api: Api, me: Identity, directory: Directory) -> None:
        self._me = me
        self._directory = directory
        self._downloads = Downloads(api)

    async def complete(self, messages: Sequence[Posted]) -> list[Remark]:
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
                    Remark(post=posted.ts, author=author, time=time, text=text, attachments=files)
                )
        return remarks

    async def quotes(self, forwards: Iterable[Posted], place: Place) -> tuple[Remark, ...]:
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
            with suppress(Refused, Unavailable, RateLimited):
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
