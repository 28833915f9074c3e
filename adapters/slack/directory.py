"""Looks up the bot's own identity, people and channels, and caches what Slack says."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cachetools import TTLCache

from adapters.slack.api import (
    APP_TOKEN_REMEDY,
    BOT_TOKEN_REMEDY,
    SlackApi,
    SlackRefused,
    with_retries,
)
from bot.chat.events import Person
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.chat.rate_limits import KeyedLock
from bot.problem import Problem

# The first two are short because access depends on them: a member may be made a guest, and a
# channel may be shared with another organisation.
PERSON_SECONDS = 180
SHARED_SECONDS = 60
CHANNEL_NAME_SECONDS = 3600

_NOT_FULL_MEMBER = ("deleted", "is_restricted", "is_stranger", "is_ultra_restricted")


@dataclass(frozen=True)
class BotIdentity:
    """The bot and its Slack workspace, as auth.test reports them."""

    user: str
    name: str
    team: str
    team_name: str
    url: str
    bot: str

    def wrote(self, user: str | None, bot: str | None) -> bool:
        """Return whether a message with this `user` and `bot_id` is the bot's own."""
        return user == self.user or bot == self.bot


def check_tokens(bot_token: str, app_token: str) -> None:
    """Raise a `Problem` if the tokens are swapped or malformed, without calling Slack."""
    if bot_token.startswith("xapp-") and app_token.startswith("xoxb-"):
        raise Problem(
            "SLACK_BOT_TOKEN and SLACK_APP_TOKEN are swapped. "
            "The bot token starts with xoxb-, the app token with xapp-."
        )
    for token, remedy in (bot_token, BOT_TOKEN_REMEDY), (app_token, APP_TOKEN_REMEDY):
        if not (token and token.isascii() and token.isprintable()):
            raise Problem(f"A Slack token is empty or has stray characters. {remedy}")


async def identify(api: SlackApi) -> BotIdentity:
    """Ask Slack whose token `api` holds, and tell `api` the bot's name."""
    me = identity_of(await api.read_with_retries("auth.test"))
    api.bot_name = me.name
    return me


def identity_of(response: Mapping[str, Any]) -> BotIdentity:
    """Return the bot that an answer of auth.test describes."""
    if not response.get("bot_id"):
        raise Problem(f"SLACK_BOT_TOKEN belongs to a person, not a bot. {BOT_TOKEN_REMEDY}")
    return BotIdentity(
        user=response["user_id"],
        name=response.get("user") or "forkbot",
        team=response["team_id"],
        team_name=response["team"],
        url=response["url"],
        bot=response["bot_id"],
    )


class SlackDirectory:
    """A cache of people and channels, filled on demand."""

    def __init__(self, api: SlackApi, me: BotIdentity) -> None:
        self._api = api
        self._me = me
        self._people = TTLCache[str, Person](math.inf, PERSON_SECONDS)
        self._shared = TTLCache[str, bool](math.inf, SHARED_SECONDS)
        self._channel_names = TTLCache[str, str](math.inf, CHANNEL_NAME_SECONDS)
        self._locks = KeyedLock()  # a burst from one person or channel costs one call

    async def person(self, user: str) -> Person:
        """Return who a user is.

        Raises if Slack will not say, because a guess would admit or turn away the wrong person.
        """
        return await with_retries(lambda: self._person(user))

    async def active_person(self, user: str) -> Person | None:
        """Return who a user is right now, or None if their account is deactivated."""
        found = (await self._api.read_with_retries("users.info", user=user))["user"]
        return None if found.get("deleted") else parse_person(found, self._me.team)

    async def has_member(self, channel: str, user: str) -> bool:
        """Return whether a user is in a channel right now."""
        arguments = {"channel": channel, "limit": "1000"}
        while True:
            page = await self._api.read_with_retries("conversations.members", **arguments)
            if user in page["members"]:
                return True
            if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
                return False
            arguments["cursor"] = cursor

    async def app(self, bot: str) -> Person:
        """Return an app as an author. A webhook's posts may carry no name of their own."""
        if not (app := self._people.get(bot)):
            response = await self._api.read_with_retries("bots.info", bot=bot)
            app = Person(bot, response["bot"].get("name") or bot, bot=True)
            self._people[bot] = app
        return app

    async def is_shared(self, channel: str) -> bool | None:
        """Return whether another organisation is in the channel, or None if the bot is not.

        Raises if Slack will not say.
        """
        return await with_retries(lambda: self._is_shared(channel))

    def note_shared(self, channel: str, shared: bool) -> None:
        """Store what an event says about a channel, which is more recent than any look-up."""
        self._shared[channel] = shared

    async def names(self, targets: list[str]) -> dict[str, str]:
        """Return the names of users (`@U…`) and channels (`#C…`) that Slack gives at once."""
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
        async with self._locks[user]:
            if person := self._people.get(user):
                return person
            try:
                response = await self._api.read("users.info", user=user)
                person = parse_person(response["user"], self._me.team)
            except SlackRefused as refusal:
                if refusal.code not in ("user_not_found", "user_not_visible"):
                    raise
                person = Person(user, user)
            self._people[user] = person
            return person

    async def _is_shared(self, channel: str) -> bool | None:
        async with self._locks[channel]:
            if (shared := self._shared.get(channel)) is not None:
                return shared
            info = await self._channel(channel)
            if not (info.get("is_member") or info.get("is_im")):
                return None  # not cached, so that an invitation works at once
            shared = bool(info.get("is_ext_shared"))
            self._shared[channel] = shared
            return shared

    async def _channel(self, channel: str) -> Mapping[str, Any]:
        """Return Slack's channel object, which is empty if the bot cannot see the channel."""
        try:
            return dict((await self._api.read("conversations.info", channel=channel))["channel"])
        except SlackRefused as refusal:
            if refusal.code not in ("channel_not_found", "not_in_channel"):
                raise
            return {}


def parse_person(user: Mapping[str, Any], team: str) -> Person:
    """Return the person that a user object describes.

    `team` is the bot's workspace, or its organisation if the app is installed for all of it.
    """
    # On Enterprise Grid, `team_id` is at most one of a person's workspaces.
    grid = user.get("enterprise_user") or {}
    teams = {user.get("team_id"), grid.get("enterprise_id"), *(grid.get("teams") or ())}
    bot = user["id"] == "USLACKBOT" or bool(user.get("is_bot"))
    excluded = bot or any(user.get(flag) for flag in _NOT_FULL_MEMBER)
    profile = user.get("profile") or {}
    name = profile.get("display_name") or profile.get("real_name") or user.get("name")
    return Person(user["id"], name or user["id"], member=team in teams and not excluded, bot=bot)
