"""Slack as a chat platform."""

from collections.abc import Sequence

import anyio
from anyio.abc import TaskStatus

from adapters.slack.api import Api, Json, patiently
from adapters.slack.blocks import content
from adapters.slack.connection import Connection
from adapters.slack.dialect import SlackDialect
from adapters.slack.directory import Identity
from adapters.slack.failures import APP_TOKEN_REMEDY, BOT_TOKEN_REMEDY
from adapters.slack.intake import Intake
from adapters.slack.limits import LIMITS
from adapters.slack.payloads import parse
from adapters.slack.permalinks import permalink
from adapters.slack.remarks import Remarks
from adapters.slack.settings import SlackSettings
from bot.chat.incoming import Person, Place, Remark, Said
from bot.chat.limits import Limit
from bot.chat.platform import RateLimited, Receive, Refused, Unavailable
from bot.problem import Problem
from bot.render.dialect import Dialect
from bot.render.page import Page


class SlackPlatform:
    name = "slack"
    dialect: Dialect = SlackDialect()
    limits: Sequence[Limit] = LIMITS
    fork_hint = "To fork an earlier answer, copy its link and start your reply with it."

    def __init__(self, settings: SlackSettings, bot_token: str, app_token: str) -> None:
        self._api_url = settings.api_url
        self._bot_token = bot_token.strip()
        self._app_token = app_token.strip()
        self._api = Api(settings.api_url, self._bot_token)
        self._workspace_url = "https://slack.com/"  # until Slack has named the workspace
        self._remarks: Remarks | None = None

    async def listen(
        self, receive: Receive, *, task_status: TaskStatus[str] = anyio.TASK_STATUS_IGNORED
    ) -> None:
        _check_tokens(self._bot_token, self._app_token)
        try:
            async with self._api.pooled():
                await self._listen(await self._identify(), receive, task_status)
        except (Unavailable, RateLimited) as error:
            raise Problem(
                f"Could not connect to Slack at {self._api_url}: {error}. "
                "Check the network, any proxy, and `api_url` under `[slack]`."
            ) from None

    async def post(self, place: Place, page: Page, key: str) -> str:
        """Slack has no use for `key`: it cannot tell a second try from a second post."""
        answer = await self._api.write(
            "chat.postMessage",
            channel=place.channel,
            thread_ts=place.thread,
            unfurl_links=False,
            unfurl_media=False,
            **content(page),
        )
        return str(answer["ts"])

    async def edit(self, place: Place, post: str, page: Page) -> None:
        await self._api.write("chat.update", channel=place.channel, ts=post, **content(page))

    async def delete(self, place: Place, post: str) -> None:
        await self._api.write_unless(
            "message_not_found", "chat.delete", channel=place.channel, ts=post
        )

    async def receipt(self, place: Place, post: str) -> None:
        await self._api.write_unless(
            "already_reacted", "reactions.add", channel=place.channel, timestamp=post, name="eyes"
        )

    async def upload(self, place: Place, name: str, data: bytes, key: str) -> None:
        """Nothing shows before the last step, so a second try can start from the first."""
        # With a `snippet_type`, Slack would take only 1 MB.
        slot = await self._api.read(
            "files.getUploadURLExternal", filename=name, length=str(len(data))
        )
        await self._api.transfer(slot["upload_url"], data)
        await self._api.write(
            "files.completeUploadExternal",
            files=[{"id": slot["file_id"], "title": name}],
            channel_id=place.channel,
            thread_ts=place.thread,
        )

    async def thread_under(self, place: Place, post: str, title: str) -> Place:
        return Place(place.channel, place.thread or post)

    async def thread_beside(
        self, place: Place, title: str, first: Page, opener: Person, key: str
    ) -> Place:
        return Place(place.channel, await self.post(Place(place.channel), first, key))

    async def discussion(self, said: Said, most: int) -> list[Remark]:
        return await (await self._reader()).discussion(said, most)

    async def rename(self, place: Place, title: str) -> None:
        """Slack's threads have no titles."""

    async def is_private(self, place: Place) -> bool:
        return False

    async def is_shared(self, place: Place) -> bool:
        return await (await self._reader()).directory.is_shared(place.channel) is not False

    def link(self, place: Place, post: str | None = None) -> str:
        return permalink(self._workspace_url, place, post)

    async def _reader(self) -> Remarks:
        self._remarks = self._remarks or Remarks(self._api, await self._identify())
        return self._remarks

    async def _identify(self) -> Identity:
        answer = await patiently(lambda: self._api.read("auth.test"))
        if not answer.get("bot_id"):
            raise Problem(f"SLACK_BOT_TOKEN belongs to a person, not a bot. {BOT_TOKEN_REMEDY}")
        me = Identity(
            user=answer["user_id"],
            name=answer.get("user") or "forkbot",
            team=answer["team_id"],
            team_name=answer["team"],
            url=answer["url"],
            bot=answer["bot_id"],
        )
        self._api.bot_name, self._workspace_url = me.name, me.url
        return me

    async def _listen(self, me: Identity, receive: Receive, task_status: TaskStatus[str]) -> None:
        self._remarks = Remarks(self._api, me)
        intake = Intake(self._api, me, self._remarks, receive)

        def deliver(body: Json) -> None:
            if payload := parse(body, me.user):
                tasks.start_soon(intake.take, payload)

        connection = Connection(self._api_url, self._app_token, deliver)
        async with anyio.create_task_group() as tasks:
            try:
                await connection.open()
                task_status.started(f"@{me.name} in {me.team_name}")
                await connection.keep_open()
            except (Refused, Unavailable, RateLimited) as error:
                ended = error  # raised outside, where the task group cannot wrap it
                tasks.cancel_scope.cancel()
            finally:
                await connection.close()
        raise ended


def _check_tokens(bot_token: str, app_token: str) -> None:
    if bot_token.startswith("xapp-") and app_token.startswith("xoxb-"):
        raise Problem(
            "SLACK_BOT_TOKEN and SLACK_APP_TOKEN are swapped. "
            "The bot token starts with xoxb-, the app token with xapp-."
        )
    for token, remedy in (bot_token, BOT_TOKEN_REMEDY), (app_token, APP_TOKEN_REMEDY):
        if not (token and token.isascii() and token.isprintable()):
            raise Problem(f"A Slack token is empty or has stray characters. {remedy}")
