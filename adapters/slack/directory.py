"""Who people are and what channels are, as Slack last said.

Whether the tokens are usable, and whose they are.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cachetools import TTLCache

from adapters.slack.api import APP_TOKEN_REMEDY, BOT_TOKEN_REMEDY, Api, SlackRefused, with_retries
from bot.chat.events import Person
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.chat.rate_limits import KeyedLock
from bot.problem import Problem

# Short, because access depends on both: a member may be made a guest, a channel may be shared.
PERSON_SECONDS = 180
SHARED_SECONDS = 60
CHANNEL_NAME_SECONDS = 3600

_NOT_FULL_MEMBER = ("deleted", "is_restricted", "is_stranger", "is_ultra_restricted")


@dataclass(frozen=True)
class Identity:
    """The bot and its workspace."""

    user: str
    name: str
    team: str
    team_name: str
    url: str
    bot: str

    def wrote(self, user: str | None, bot: str | None) -> bool:
        return user == self.user or bot == self.bot


def read_person(user: Mapping[str, Any], team: str) -> Person:
    """From a user object. `team` is our workspace, or our organisation if installed for all."""
    # On Enterprise Grid, `team_id` is at most one of a person's workspaces.
    grid = user.get("enterprise_user") or {}
    homes = {user.get("team_id"), grid.get("enterprise_id"), *(grid.get("teams") or ())}
    bot = user["id"] == "USLACKBOT" or bool(user.get("is_bot"))
    excluded = bot or any(user.get(flag) for flag in _NOT_FULL_MEMBER)
    profile = user.get("profile") or {}
    name = profile.get("display_name") or profile.get("real_name") or user.get("name")
    return Person(user["id"], name or user["id"], member=team in homes and not excluded, bot=bot)


class Directory:
    def __init__(self, api: Api, me: Identity) -> None:
        self._api = api
        self._me = me
        self._people = TTLCache[str, Person](math.inf, PERSON_SECONDS)
        self._shared = TTLCache[str, bool](math.inf, SHARED_SECONDS)
        self._channel_names = TTLCache[str, str](math.inf, CHANNEL_NAME_SECONDS)
        self._asking = KeyedLock()  # a burst from one person or channel costs one call

    async def person(self, user: str) -> Person:
        """Raises if Slack will not say: a guess would admit or turn away the wrong person."""
        return await with_retries(lambda: self._person(user))

    async def app(self, bot: str) -> Person:
        """For a webhook, whose posts may carry no name."""
        if not (app := self._people.get(bot)):
            answer = await self._api.read_patiently("bots.info", bot=bot)
            app = Person(bot, answer["bot"].get("name") or bot, bot=True)
            self._people[bot] = app
        return app

    async def is_shared(self, channel: str) -> bool | None:
        """Whether another organisation is in it. None if the bot is not. Raises if unknown."""
        return await with_retries(lambda: self._is_shared(channel))

    def note_shared(self, channel: str, shared: bool) -> None:
        """Events say it too, and are more recent than any look-up."""
        self._shared[channel] = shared

    async def names(self, targets: list[str]) -> dict[str, str]:
        """Of users (`@U…`) and channels (`#C…`), as far as Slack gives them at the first try."""
        names = {}
        with suppress(RateLimited, PlatformUnavailable):
            for target in targets:
                with suppress(PlatformRefused):
                    names[target] = await self._name(target[0], target[1:])
        return names

    async def _name(self, sign: str, key: str) -> str:
        if key == self._me.user:
            return self._me.name
        if sign == "@":
            return (await self._person(key)).name
        if (name := self._channel_names.get(key)) is None:
            info = await self._channel(key)
            # Not everyone who reads the answer may know a private channel's name.
            name = key if info.get("is_private") else info.get("name") or key
            self._channel_names[key] = name
        return name

    async def _person(self, user: str) -> Person:
        async with self._asking[user]:
            if person := self._people.get(user):
                return person
            try:
                answer = await self._api.read("users.info", user=user)
                person = read_person(answer["user"], self._me.team)
            except SlackRefused as refusal:
                if refusal.code not in ("user_not_found", "user_not_visible"):
                    raise
                person = Person(user, user)
            self._people[user] = person
            return person

    async def _is_shared(self, channel: str) -> bool | None:
        async with self._asking[channel]:
            if (shared := self._shared.get(channel)) is not None:
                return shared
            info = await self._channel(channel)
            if not (info.get("is_member") or info.get("is_im")):
                return None  # not kept, so that an invitation works at once
            shared = bool(info.get("is_ext_shared"))
            self._shared[channel] = shared
            return shared

    async def _channel(self, channel: str) -> Mapping[str, Any]:
        """Empty for a channel that the bot cannot see."""
        try:
            return dict((await self._api.read("conversations.info", channel=channel))["channel"])
        except SlackRefused as refusal:
            if refusal.code not in ("channel_not_found", "not_in_channel"):
                raise
            return {}


def check_tokens(bot_token: str, app_token: str) -> None:
    if bot_token.startswith("xapp-") and app_token.startswith("xoxb-"):
        raise Problem(
            "SLACK_BOT_TOKEN and SLACK_APP_TOKEN are swapped. "
            "The bot token starts with xoxb-, the app token with xapp-."
        )
    for token, remedy in (bot_token, BOT_TOKEN_REMEDY), (app_token, APP_TOKEN_REMEDY):
        if not (token and token.isascii() and token.isprintable()):
            raise Problem(f"A Slack token is empty or has stray characters. {remedy}")


async def identify(api: Api) -> Identity:
    answer = await api.read_patiently("auth.test")
    if not answer.get("bot_id"):
        raise Problem(f"SLACK_BOT_TOKEN belongs to a person, not a bot. {BOT_TOKEN_REMEDY}")
    api.bot_name = answer.get("user") or "forkbot"
    return Identity(
        user=answer["user_id"],
        name=api.bot_name,
        team=answer["team_id"],
        team_name=answer["team"],
        url=answer["url"],
        bot=answer["bot_id"],
    )
