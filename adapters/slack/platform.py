"""Slack as a chat platform."""

from collections.abc import Callable, Sequence
from datetime import datetime

import anyio
from anyio.abc import TaskStatus

from adapters.slack.api import Api, Json
from adapters.slack.directory import Directory, Identity, check_tokens, identify
from adapters.slack.history import Backlog, discussion
from adapters.slack.incoming import EphemeralReplies, Remarks, Translator
from adapters.slack.intake import Intake
from adapters.slack.markup import permalink
from adapters.slack.outgoing import SlackDialect
from adapters.slack.payloads import deleted_root, parse, parse_deletion
from adapters.slack.posting import Posting, Uploads
from adapters.slack.settings import LIMITS, SlackSettings
from adapters.slack.socket_mode import Connection
from bot.chat.events import DeletionEvent, EditEvent, MessageEvent, Person, Place, QuotedMessage
from bot.chat.platform import (
    ChannelActivity,
    PlatformRefused,
    PlatformUnavailable,
    PlatformUnreachable,
    RateLimit,
    RateLimited,
    Receive,
)
from bot.render.page import Page
from bot.render.text.blocks import Dialect


class _Readers:
    """The parts that must know who the bot is."""

    def __init__(self, api: Api, me: Identity) -> None:
        self.me = me
        self.directory = Directory(api, me)
        self.remarks = Remarks(api, me, self.directory)
        self.whispers = EphemeralReplies(api)
        self.translator = Translator(me, self.directory, self.remarks, self.whispers)
        self.backlog = Backlog(api, me, self.translator, self.whispers)


class SlackPlatform:
    name = "slack"
    dialect: Dialect = SlackDialect()
    limits: Sequence[RateLimit] = LIMITS
    frame_seconds = 1.0
    start_hint = "Mention me with a task, or use `/forkbot`."
    fork_hint = "To fork an earlier answer, copy its link and start your reply with it."

    def __init__(self, settings: SlackSettings, bot_token: str, app_token: str) -> None:
        self._api_url = settings.api_url
        self._bot_token = bot_token.strip()
        self._app_token = app_token.strip()
        self._api = Api(settings.api_url, self._bot_token)
        self._posting = Posting(self._api, self._identity)
        self._uploads = Uploads(self._api, self._identity)
        self._known: _Readers | None = None
        self._connection: Connection | None = None

    @property
    def last_alive_at(self) -> datetime | None:
        return self._connection.last_alive_at if self._connection else None

    async def listen(
        self,
        receive: Receive,
        connected: Callable[[], None] = lambda: None,
        *,
        task_status: TaskStatus[str] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        check_tokens(self._bot_token, self._app_token)
        try:
            async with self._api.pooled():
                await self._listen(receive, connected, task_status)
        except (PlatformUnavailable, RateLimited) as error:
            raise PlatformUnreachable(
                f"Could not connect to Slack at {self._api_url}: {error}. "
                "Check the network, any proxy, and `api_url` under `[slack]`."
            ) from None

    async def channels(self) -> list[str]:
        return await (await self._readers()).backlog.channels()

    async def fetch_activity(
        self, channel: str, since: datetime, known: Sequence[Place]
    ) -> ChannelActivity:
        return await (await self._readers()).backlog.fetch_activity(channel, since, known)

    async def fetch_messages(self, thread: Place, since: datetime) -> list[MessageEvent]:
        return await (await self._readers()).backlog.fetch_messages(thread, since)

    async def fetch_message(self, place: Place, post: str) -> EditEvent | DeletionEvent | None:
        return await (await self._readers()).backlog.fetch_message(place, post)

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None = None) -> str:
        return await self._posting.post(place, page, key, tried)

    async def edit(self, place: Place, post: str, page: Page) -> None:
        await self._posting.edit(place, post, page)

    async def delete(self, place: Place, post: str) -> None:
        await self._posting.delete(place.channel, post)

    async def mark_received(self, place: Place, post: str) -> None:
        await self._posting.mark_received(place.channel, post)

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None = None
    ) -> None:
        await self._uploads.upload(place, name, data, key, tried)

    async def open_thread_under(self, place: Place, post: str, title: str) -> Place:
        return Place(place.channel, place.thread or post)

    async def open_thread_beside(
        self,
        place: Place,
        title: str,
        first: Page,
        opener: Person,
        key: str,
        tried: datetime | None = None,
    ) -> Place:
        root = await self._posting.post(Place(place.channel), first, key, tried, opener.id)
        return Place(place.channel, root)

    async def discussion(self, said: MessageEvent, most: int) -> list[QuotedMessage]:
        readers = await self._readers()
        return await readers.remarks.complete(await discussion(self._api, readers.me, said, most))

    async def rename(self, place: Place, title: str) -> None:
        """Slack's threads have no titles."""

    async def is_private(self, place: Place) -> bool:
        return False

    async def is_shared(self, place: Place) -> bool:
        directory = (await self._readers()).directory
        return await directory.is_shared(place.channel) is not False

    def link(self, place: Place, post: str | None = None) -> str:
        return permalink(self._known.me.url if self._known else "https://slack.com/", place, post)

    async def _identity(self) -> Identity:
        return (await self._readers()).me

    async def _readers(self) -> _Readers:
        if self._known is None:
            me = await identify(self._api)
            self._known = self._known or _Readers(self._api, me)  # another caller may be quicker
        return self._known

    async def _listen(
        self, receive: Receive, connected: Callable[[], None], task_status: TaskStatus[str]
    ) -> None:
        readers = await self._readers()
        me = readers.me
        intake = Intake(me, readers.translator, readers.whispers, receive)

        def deliver(body: Json) -> None:
            intake.note_previews(body)
            if payload := parse(body, me.user):
                tasks.start_soon(intake.take, payload)
            elif gone := parse_deletion(body, me.user):
                tasks.start_soon(receive, gone)
            if thread := deleted_root(body):
                self._posting.doubt(thread)

        def greeted() -> None:
            connected()
            if connection.last_alive_at is None:
                task_status.started(f"@{me.name} in {me.team_name}")

        connection = self._connection = Connection(self._api_url, self._app_token, deliver)
        async with anyio.create_task_group() as tasks:
            try:
                await connection.keep_open(greeted)
            except (PlatformRefused, PlatformUnavailable, RateLimited) as error:
                ended = error  # raised outside, where the task group cannot wrap it
                tasks.cancel_scope.cancel()
        raise ended
