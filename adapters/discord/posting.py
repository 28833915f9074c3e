"""Posts, each made once however often it is tried, and what is done to them afterwards."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from io import BytesIO

import discord
from cachetools import LRUCache

from adapters.discord import earlier_tries, outgoing
from adapters.discord.client import Client
from adapters.discord.threads import Threads
from bot.chat.incoming import Place
from bot.chat.lanes import Lanes
from bot.render.page import Page

NONCE_LIFE = timedelta(seconds=60)
"""Discord promises only "a few minutes", and a call may first wait out a rate limit."""
_RECEIPT = "👀"


class Posting:
    def __init__(self, client: Client, threads: Threads) -> None:
        self._client = client
        self._threads = threads
        self._tries, self._edits = Lanes(), Lanes()
        # So that one key never takes another's post that reads the same.
        self._keys = LRUCache[int, str](1000)

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None) -> str:
        send = partial(self.send_once, self._client.holder(place), page, key, tried)
        return str(await self._client.calls.make(send, place, [_permission_to_post(place)]))

    async def edit(self, place: Place, post: str, page: Page) -> None:
        message = self._message(place, post)

        async def edit() -> None:
            # An edit outlives a cancelled caller, and must not land on top of a later one.
            async with self._edits[post]:
                # Unlike a whole message's, a partial message's edit leaves previews suppressed.
                content, view = outgoing.content(page), outgoing.buttons(page)
                await self._threads.reopening(
                    message.channel.id, lambda: message.edit(content=content, view=view)
                )

        await self._client.calls.make(edit, place)

    async def delete(self, place: Place, post: str) -> None:
        async def delete() -> None:
            with suppress(discord.NotFound):
                await self._message(place, post).delete()

        await self._client.calls.make(delete, place)

    async def receipt(self, place: Place, post: str) -> None:
        message = self._message(place, post)
        react = partial(message.add_reaction, _RECEIPT)
        await self._client.calls.make(
            partial(self._threads.reopening, message.channel.id, react),
            place,
            ["add_reactions", "read_message_history"],
        )

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None
    ) -> None:
        holder = self._client.holder(place)

        async def was_sent() -> bool:
            if tried is None or datetime.now(UTC) - tried <= NONCE_LIFE:
                return False
            return await earlier_tries.has_file(holder, name, len(data), tried, self._client.user)

        async def send() -> None:
            if not await was_sent():
                await holder.send(file=discord.File(BytesIO(data), name), nonce=outgoing.nonce(key))

        await self._client.calls.make(send, place, [_permission_to_post(place), "attach_files"])

    async def send_once(
        self,
        holder: discord.abc.Messageable,
        page: Page,
        key: str,
        tried: datetime | None,
        fits: Callable[[discord.Message], bool] = lambda _: True,
    ) -> int:
        """For use within a call: it raises the SDK's errors."""

        def may_be(message: discord.Message) -> bool:
            own = message.author == self._client.user and self._keys.get(message.id, key) == key
            return own and message.type is discord.MessageType.default and fits(message)

        # An earlier try outlives a cancelled caller, and may still be on its way.
        async with self._tries[key]:
            post = None
            if tried and datetime.now(UTC) - tried > NONCE_LIFE:
                post = await earlier_tries.post(holder, page, tried, may_be)
            if post is None:
                sent = await holder.send(nonce=outgoing.nonce(key), **outgoing.new_message(page))
                post = sent.id
            self._keys[post] = key
            return post

    def _message(self, place: Place, post: str) -> discord.PartialMessage:
        return self._client.holder(place, post).get_partial_message(int(post))


async def reply(client: Client, place: Place, message: discord.Message, page: Page) -> None:
    """In place of a whisper: Discord has no private answer to a message."""
    reference = message.to_reference(fail_if_not_exists=False)
    await client.calls.make(
        lambda: message.channel.send(reference=reference, **outgoing.new_message(page)),
        place,
        [_permission_to_post(place), "read_message_history"],
    )


def _permission_to_post(place: Place) -> str:
    return "send_messages_in_threads" if place.thread else "send_messages"
