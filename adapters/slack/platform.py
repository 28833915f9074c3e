"""Slack as a `Platform`.

A payload travels from `socket_mode` through `payloads` (parsing), `intake` (ordering) and
`incoming` (look-ups) to the chat layer. A page travels through `posting` and `outgoing`.
"""

from collections.abc import Callable, Container, Sequence
from datetime import datetime

import anyio
from anyio.abc import TaskStatus

from adapters.slack.api import Json, SlackApi
from adapters.slack.directory import BotIdentity, SlackDirectory, check_tokens, identify
from adapters.slack.history import SlackHistory, read_discussion
from adapters.slack.incoming import EphemeralReplies, PayloadTranslator, Quoter
from adapters.slack.intake import SlackIntake
from adapters.slack.limits import LIMITS
from adapters.slack.markup import permalink
from adapters.slack.outgoing import SlackDialect
from adapters.slack.payloads import deleted_root, parse_deletion, parse_payload
from adapters.slack.posting import SlackPosts, SlackUploads
from adapters.slack.settings import SlackSettings
from adapters.slack.socket_mode import SocketModeConnection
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


class _Parts:
    """The parts of the adapter. They are built once auth.test has said who the bot is."""

    def __init__(self, api: SlackApi, me: BotIdentity, watched: Container[str]) -> None:
        self.me = me
        self.directory = SlackDirectory(api, me)
        self.quoter = Quoter(api, me, self.directory)
        self.ephemeral = EphemeralReplies(api)
        self.translator = PayloadTranslator(me, self.directory, self.quoter, self.ephemeral)
        self.history = SlackHistory(api, me, self.translator, self.ephemeral, watched)
        self.posts = SlackPosts(api, me)
        self.uploads = SlackUploads(api, me)


class SlackPlatform:
    """Implements `Platform` for Slack. The protocol documents each method."""

    name = "slack"
    dialect: Dialect = SlackDialect()
    limits: Sequence[RateLimit] = LIMITS
    frame_seconds = 1.0
    start_hint = "Mention me with a task, or use `/forkbot`."
    fork_hint = "To fork an earlier answer, copy its link and start your reply with it."

    def __init__(
        self, settings: SlackSettings, bot_token: str, app_token: str, watched: Container[str] = ()
    ) -> None:
        """`watched` holds the channels in which the posts of other apps are reported."""
        self._watched = watched
        self._api_url = settings.api_url
        self._bot_token = bot_token.strip()
        self._app_token = app_token.strip()
        self._api = SlackApi(settings.api_url, self._bot_token)
        self._built_parts: _Parts | None = None
        self._connection: SocketModeConnection | None = None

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
        parts = await self._parts()
        return await parts.history.channels()

    async def fetch_activity(
        self, channel: str, since: datetime, known: Sequence[Place]
    ) -> ChannelActivity:
        parts = await self._parts()
        return await parts.history.fetch_activity(channel, since, known)

    async def fetch_messages(self, thread: Place, since: datetime) -> list[MessageEvent]:
        parts = await self._parts()
        return await parts.history.fetch_messages(thread, since)

    async def fetch_message(self, place: Place, post: str) -> EditEvent | DeletionEvent | None:
        parts = await self._parts()
        return await parts.history.fetch_message(place, post)

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None = None) -> str:
        parts = await self._parts()
        return await parts.posts.post(place, page, key, tried)

    async def edit(self, place: Place, post: str, page: Page) -> None:
        parts = await self._parts()
        await parts.posts.edit(place, post, page)

    async def delete(self, place: Place, post: str) -> None:
        parts = await self._parts()
        await parts.posts.delete(place.channel, post)

    async def mark_received(self, place: Place, post: str) -> None:
        parts = await self._parts()
        await parts.posts.mark_received(place.channel, post)

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None = None
    ) -> None:
        parts = await self._parts()
        await parts.uploads.upload(place, name, data, key, tried)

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
        parts = await self._parts()
        root = await parts.posts.post(Place(place.channel), first, key, tried, opener.id)
        return Place(place.channel, root)

    async def discussion(self, said: MessageEvent, most: int) -> list[QuotedMessage]:
        parts = await self._parts()
        return await parts.quoter.quote(await read_discussion(self._api, parts.me, said, most))

    async def rename(self, place: Place, title: str) -> None:
        """Do nothing, because Slack's threads have no titles."""

    async def is_private(self, place: Place) -> bool:
        return False

    async def find_person(self, place: Place, user: str) -> Person | None:
        directory = (await self._parts()).directory
        is_there = await directory.has_member(place.channel, user)
        return await directory.active_person(user) if is_there else None

    async def is_shared(self, place: Place) -> bool:
        parts = await self._parts()
        return await parts.directory.is_shared(place.channel) is not False

    def link(self, place: Place, post: str | None = None) -> str:
        workspace_url = self._built_parts.me.url if self._built_parts else "https://slack.com/"
        return permalink(workspace_url, place, post)

    async def _parts(self) -> _Parts:
        """Return the adapter's parts, asking Slack who the bot is on the first call."""
        if self._built_parts is None:
            me = await identify(self._api)
            if self._built_parts is None:  # another caller may have been quicker
                self._built_parts = _Parts(self._api, me, self._watched)
        return self._built_parts

    async def _listen(
        self, receive: Receive, connected: Callable[[], None], task_status: TaskStatus[str]
    ) -> None:
        parts = await self._parts()
        me = parts.me
        intake = SlackIntake(me, parts.translator, parts.ephemeral, receive)

        def deliver(body: Json) -> None:
            intake.note_previews(body)
            event = body.get("event") or {}
            if payload := parse_payload(body, me.user):
                tasks.start_soon(intake.handle, payload)
            elif deletion := parse_deletion(body, me.user):
                tasks.start_soon(receive, deletion)
            elif event.get("type") == "message" and event.get("channel") in self._watched:
                tasks.start_soon(intake.handle_app_post, event, body.get("is_ext_shared_channel"))
            if thread := deleted_root(body):
                parts.posts.mark_maybe_deleted(thread)

        def on_connected() -> None:
            connected()
            if connection.last_alive_at is None:
                task_status.started(f"@{me.name} in {me.team_name}")

        connection = self._connection = SocketModeConnection(
            self._api_url, self._app_token, deliver
        )
        async with anyio.create_task_group() as tasks:
            try:
                await connection.keep_open(on_connected)
            except (PlatformRefused, PlatformUnavailable, RateLimited) as error:
                ended = error  # raised outside, where the task group cannot wrap it
                tasks.cancel_scope.cancel()
        raise ended
