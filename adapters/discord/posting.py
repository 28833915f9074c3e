"""Posts messages and files once each, however often they are tried, and edits them afterwards."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from io import BytesIO

import discord
from cachetools import LRUCache

from adapters.discord import outgoing
from adapters.discord.client import DiscordClient
from bot.chat.events import Place
from bot.chat.rate_limits import KeyedLock
from bot.render.page import Page

CLOCK_SKEW = timedelta(seconds=10)
"""How far this machine's clock may be ahead of Discord's."""
_MAX_SEARCHED = 2000

NONCE_LIFE = timedelta(seconds=60)
"""How long a nonce is trusted to prevent a second post.

Discord promises only "a few minutes", and a call may first wait out a rate limit.
"""
_RECEIVED_EMOJI = "👀"


class DiscordPosts:
    """Makes, edits and deletes the bot's posts.

    Within `NONCE_LIFE` of the first try, a nonce keeps a post from doubling. A later try first
    searches the history for the post.
    """

    def __init__(self, client: DiscordClient) -> None:
        self._client = client
        self._tries, self._edits = KeyedLock(), KeyedLock()
        self._keys = LRUCache[int, str](1000)
        """The key of each post, so that one key never takes another's post that reads the same."""

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None) -> str:
        send = partial(self.send_once, self._client.messageable(place), page, key, tried)
        return str(await self._client.calls.make(send, place, [_permission_to_post(place)]))

    async def edit(self, place: Place, post: str, page: Page) -> None:
        message = self._message(place, post)

        async def edit() -> None:
            # An edit outlives a cancelled caller, and must not land on top of a later one.
            async with self._edits[post]:
                # Unlike a whole message's, a partial message's edit leaves previews suppressed.
                content, view = outgoing.content(page), outgoing.buttons(page)
                await self._client.retry_if_archived(
                    message.channel.id, lambda: message.edit(content=content, view=view)
                )

        await self._client.calls.make(edit, place)

    async def delete(self, place: Place, post: str) -> None:
        async def delete() -> None:
            with suppress(discord.NotFound):
                await self._message(place, post).delete()

        await self._client.calls.make(delete, place)

    async def mark_received(self, place: Place, post: str) -> None:
        message = self._message(place, post)
        react = partial(message.add_reaction, _RECEIVED_EMOJI)
        await self._client.calls.make(
            partial(self._client.retry_if_archived, message.channel.id, react),
            place,
            ["add_reactions", "read_message_history"],
        )

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None
    ) -> None:
        messageable = self._client.messageable(place)

        async def was_sent() -> bool:
            if tried is None or datetime.now(UTC) - tried <= NONCE_LIFE:
                return False
            return await _has_file(messageable, name, len(data), tried, self._client.user)

        async def send() -> None:
            if not await was_sent():
                await messageable.send(
                    file=discord.File(BytesIO(data), name), nonce=outgoing.nonce(key)
                )

        await self._client.calls.make(send, place, [_permission_to_post(place), "attach_files"])

    async def send_once(
        self,
        messageable: discord.abc.Messageable,
        page: Page,
        key: str,
        tried: datetime | None,
        fits: Callable[[discord.Message], bool] = lambda _: True,
    ) -> int:
        """Send a page unless an earlier try did, and return the post's id.

        It raises the SDK's errors, so it must run within `RestCalls.make`. `fits` narrows which
        earlier posts count.
        """

        def is_candidate(message: discord.Message) -> bool:
            own = message.author == self._client.user and self._keys.get(message.id, key) == key
            return own and message.type is discord.MessageType.default and fits(message)

        # An earlier try outlives a cancelled caller, and may still be on its way.
        async with self._tries[key]:
            post = None
            if tried and datetime.now(UTC) - tried > NONCE_LIFE:
                post = await _find_earlier_post(messageable, page, tried, is_candidate)
            if post is None:
                sent = await messageable.send(
                    nonce=outgoing.nonce(key), **outgoing.new_message(page)
                )
                post = sent.id
            self._keys[post] = key
            return post

    def _message(self, place: Place, post: str) -> discord.PartialMessage:
        return self._client.messageable(place, post).get_partial_message(int(post))


async def reply_publicly(
    client: DiscordClient, place: Place, message: discord.Message, page: Page
) -> None:
    """Stand in for an ephemeral reply, which Discord has only for commands and clicks."""
    reference = message.to_reference(fail_if_not_exists=False)
    await client.calls.make(
        lambda: message.channel.send(reference=reference, **outgoing.new_message(page)),
        place,
        [_permission_to_post(place), "read_message_history"],
    )


def _permission_to_post(place: Place) -> str:
    return "send_messages_in_threads" if place.thread else "send_messages"


async def _find_earlier_post(
    messageable: discord.abc.Messageable,
    page: Page,
    tried: datetime,
    is_candidate: Callable[[discord.Message], bool],
) -> int | None:
    """Find the post that an earlier try made, although its reply never came.

    That is the first post since `tried` that shows this page, or else the last one just before.
    """
    found, sent = None, discord.utils.time_snowflake(tried)
    with suppress(discord.Forbidden):  # The bot may be allowed to post all the same.
        async for message in messageable.history(limit=_MAX_SEARCHED, after=tried - CLOCK_SKEW):
            if is_candidate(message) and shows_page(message, page):
                found = message.id
                if found >= sent:
                    break
    return found


async def _has_file(
    messageable: discord.abc.Messageable,
    name: str,
    size: int,
    tried: datetime,
    me: discord.ClientUser | None,
) -> bool:
    """Return whether the bot has posted a file of this name and size since `tried`."""
    with suppress(discord.Forbidden):  # The bot may be allowed to post all the same.
        async for message in messageable.history(limit=_MAX_SEARCHED, after=tried - CLOCK_SKEW):
            files = message.attachments if message.author == me else ()
            if any(each.size == size and names_match(each.filename, name) for each in files):
                return True
    return False


def shows_page(message: discord.Message, page: Page) -> bool:
    """Return whether a message has this page's text and buttons."""
    actions = [
        child.custom_id
        for row in message.components
        if isinstance(row, discord.ActionRow)
        for child in row.children
    ]
    same_text = message.content.strip() == outgoing.content(page).strip()
    return same_text and actions == outgoing.actions(page)


def names_match(shown: str, name: str) -> bool:
    """Compare two names by letters and digits alone, in case Discord has tidied one."""
    return [*filter(str.isalnum, shown)] == [*filter(str.isalnum, name)]
