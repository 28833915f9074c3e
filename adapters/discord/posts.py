"""Makes each key's post once, however often it is tried."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import discord

from adapters.discord import earlier, outgoing
from bot.chat.lanes import Lanes
from bot.render.page import Page

NONCE_LIFE = timedelta(seconds=60)
"""Discord promises only "a few minutes", and a call may first wait out a rate limit."""
_REMEMBERED = 1000


class Posts:
    def __init__(self, client: discord.Client) -> None:
        self._client = client
        self._lanes = Lanes()
        # So that one key never takes another's post that reads the same.
        self._keys: dict[int, str] = {}

    async def send(
        self,
        holder: discord.abc.Messageable,
        page: Page,
        key: str,
        tried: datetime | None,
        fits: Callable[[discord.Message], bool] = lambda _: True,
    ) -> int:
        def may_be(message: discord.Message) -> bool:
            own = message.author == self._client.user and self._keys.get(message.id, key) == key
            return own and message.type is discord.MessageType.default and fits(message)

        # An earlier try outlives a cancelled caller, and may still be on its way.
        async with self._lanes[key]:
            post = None
            if tried and datetime.now(UTC) - tried > NONCE_LIFE:
                post = await earlier.post(holder, page, tried, may_be)
            if post is None:
                sent = await holder.send(nonce=outgoing.nonce(key), **outgoing.new_message(page))
                post = sent.id
            self._keys[post] = key
            if len(self._keys) > _REMEMBERED:
                del self._keys[next(iter(self._keys))]
            return post
