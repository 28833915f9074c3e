"""Finds the post, file or thread that an earlier try made, although its reply never came.

Posts, each made once however often it is tried, and what is done to them afterwards.

Opens the thread of a fork, once for each key. Discord nests none, so it is a sibling.
"""

from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from io import BytesIO

import discord
from cachetools import LRUCache

from adapters.discord import lookups as listings
from adapters.discord import lookups as replies
from adapters.discord import outgoing
from adapters.discord import threads as audience
from adapters.discord.client import Client
from adapters.discord.lookups import Parent
from adapters.discord.threads import Threads
from bot.chat.events import Place
from bot.chat.platform import PlatformRefused
from bot.chat.rate_limits import KeyedLock
from bot.render.page import Page

_SKEW = timedelta(seconds=10)
"""How far this machine's clock may be ahead of Discord's."""
_MOST_MESSAGES = 2000


async def earlier_post(
    holder: discord.abc.Messageable,
    page: Page,
    tried: datetime,
    may_be: Callable[[discord.Message], bool],
) -> int | None:
    """The first since `tried` that shows this page, or else the last just before."""
    found, sent = None, discord.utils.time_snowflake(tried)
    with suppress(discord.Forbidden):  # The bot may be allowed to post all the same.
        async for message in holder.history(limit=_MOST_MESSAGES, after=tried - _SKEW):
            if may_be(message) and shows(message, page):
                found = message.id
                if found >= sent:
                    break
    return found


async def has_file(
    holder: discord.abc.Messageable,
    name: str,
    size: int,
    tried: datetime,
    me: discord.ClientUser | None,
) -> bool:
    """Return whether the bot has posted a file of this name and size since `tried`."""
    with suppress(discord.Forbidden):  # The bot may be allowed to post all the same.
        async for message in holder.history(limit=_MOST_MESSAGES, after=tried - _SKEW):
            files = message.attachments if message.author == me else ()
            if any(each.size == size and _are_alike(each.filename, name) for each in files):
                return True
    return False


async def thread(
    parent: Parent, name: str, first: Page, tried: datetime, taken: Container[int]
) -> int | None:
    """A forum post or a private thread. The latter may still lack its first post."""
    since, me = tried - _SKEW, parent.guild.me.id
    in_forum = isinstance(parent, discord.ForumChannel)
    # Not from the cache, which the gateway may not have told yet.
    threads = await parent.guild.active_threads()
    threads += await (listings.public if in_forum else listings.private)(parent, since)
    alike = [
        each
        for each in threads
        if (each.parent_id, each.owner_id, each.is_private()) == (parent.id, me, not in_forum)
        and each.id >= discord.utils.time_snowflake(since)
        and each.id not in taken
        and is_named(each, name)
    ]
    empty = None
    sent = discord.utils.time_snowflake(tried)
    for each in sorted(alike, key=lambda each: (each.id < sent, abs(each.id - sent))):
        opening = await (replies.fetch(each, each.id) if in_forum else _opening(each))
        if opening and shows(opening, first):
            return each.id
        if not opening and not in_forum and each.member_count <= 1:
            empty = empty or each.id
    return empty


def shows(message: discord.Message, page: Page) -> bool:
    actions = [
        child.custom_id
        for row in message.components
        if isinstance(row, discord.ActionRow)
        for child in row.children
    ]
    same_text = message.content.strip() == outgoing.content(page).strip()
    return same_text and actions == outgoing.actions(page)


def is_named(thread: discord.Thread, name: str) -> bool:
    return _are_alike(thread.name, name)


def _are_alike(shown: str, name: str) -> bool:
    """Compare two names by letters and digits alone, in case Discord has tidied one."""
    return [*filter(str.isalnum, shown)] == [*filter(str.isalnum, name)]


async def _opening(thread: discord.Thread) -> discord.Message | None:
    async for message in thread.history(limit=100, after=thread):
        if message.type is discord.MessageType.default:
            return message
    return None


NONCE_LIFE = timedelta(seconds=60)
"""Discord promises only "a few minutes", and a call may first wait out a rate limit."""
_RECEIPT = "👀"


class Posting:
    def __init__(self, client: Client, threads: Threads) -> None:
        self._client = client
        self._threads = threads
        self._tries, self._edits = KeyedLock(), KeyedLock()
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

    async def mark_received(self, place: Place, post: str) -> None:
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
            return await has_file(holder, name, len(data), tried, self._client.user)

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
                post = await earlier_post(holder, page, tried, may_be)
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


@dataclass(frozen=True)
class Sibling:
    name: str
    first: Page
    opener: int
    key: str
    tried: datetime | None


class Siblings:
    def __init__(self, client: Client, posting: Posting, threads: Threads) -> None:
        self._client = client
        self._posting = posting
        self._threads = threads
        self._lanes = KeyedLock()
        # Each key's first step. It spares a search, and keeps a search from another key's thread.
        self._begun = LRUCache[str, int](1000)

    async def open(self, place: Place, new: Sibling) -> Place:
        calls, find = self._client.calls, self._client.find_channel
        parent = await calls.make(partial(find, int(place.channel)), place)
        origin = await calls.make(partial(find, int(place.thread or place.channel)), place)
        if isinstance(parent, discord.ForumChannel):
            start = partial(self._in_forum, parent, origin)
            needs = ["send_messages"]
        elif not isinstance(parent, discord.TextChannel):
            raise PlatformRefused("Discord allows no thread here. Use a text channel or a forum.")
        elif isinstance(origin, discord.Thread) and origin.is_private():
            start = partial(self._in_private, parent, origin)
            needs = ["create_private_threads", "send_messages_in_threads"]
        else:
            start = partial(self._in_public, parent)
            needs = ["send_messages", "create_public_threads"]

        async def one_try_at_a_time() -> int:
            async with self._lanes[new.key]:
                return await start(new)

        return Place(place.channel, str(await calls.make(one_try_at_a_time, place, needs)))

    async def _in_public(self, parent: discord.TextChannel, new: Sibling) -> int:
        def is_free(post: discord.Message) -> bool:
            return post.thread is None or is_named(post.thread, new.name)

        root = self._begun.get(new.key)
        if root is None:
            root = await self._posting.send_once(parent, new.first, new.key, new.tried, is_free)
            self._begun[new.key] = root
        try:
            await self._threads.start_under(parent.id, root, new.name)
        except discord.HTTPException as error:
            if error.status < 500 and error.status != 429:  # No thread will ever hang from it.
                self._begun.pop(new.key, None)
                with suppress(discord.HTTPException):
                    await parent.get_partial_message(root).delete()
            raise
        await self._add_opener(root, new)
        return root

    async def _in_forum(self, forum: discord.ForumChannel, origin: object, new: Sibling) -> int:
        thread = await self._made_earlier(forum, new)
        if thread is None:
            tags = origin.applied_tags if isinstance(origin, discord.Thread) else []
            if not forum.permissions_for(forum.guild.me).manage_threads:
                tags = [tag for tag in tags if not tag.moderated]
            message = outgoing.new_message(new.first)
            made = await forum.create_thread(name=new.name, applied_tags=tags, **message)
            thread = made.thread.id
        self._begun[new.key] = thread
        await self._add_opener(thread, new)
        return thread

    async def _in_private(
        self, parent: discord.TextChannel, origin: discord.Thread, new: Sibling
    ) -> int:
        others = await audience.members(self._client, origin)
        if made := await self._made_earlier(parent, new):
            thread = await self._client.find_channel(made)
            assert isinstance(thread, discord.Thread)
        else:
            kind, invitable = discord.ChannelType.private_thread, origin.invitable
            thread = await parent.create_thread(name=new.name, type=kind, invitable=invitable)
        self._begun[new.key] = thread.id
        # The post comes before the people. A thread without one could be any fork's, and is safe
        # to take up only while nobody is in it.
        await self._posting.send_once(thread, new.first, new.key, new.tried)
        await self._threads.reopening(
            thread.id, partial(audience.admit, thread, new.opener, others)
        )
        return thread.id

    async def _add_opener(self, thread: int, new: Sibling) -> None:
        """Make the opener a member, so that the thread is in their list and notifies them."""
        add = partial(self._client.http.add_user_to_thread, thread, new.opener)
        with suppress(discord.NotFound, discord.Forbidden):  # They have lost the channel.
            await self._threads.reopening(thread, add)

    async def _made_earlier(self, parent: Parent, new: Sibling) -> int | None:
        if new.key in self._begun or not new.tried:
            return self._begun.get(new.key)
        taken = self._begun.values()
        return await thread(parent, new.name, new.first, new.tried, taken)
