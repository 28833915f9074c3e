"""Who someone is in a server. Only the gateway's messages come with their author's roles."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import anyio
import discord

from adapters.discord.calls import Calls
from bot.chat.incoming import Person, Place
from bot.chat.platform import RateLimited, Refused, Unavailable

MAX_LOOKUPS = 30
_LOOKUP_SECONDS = 10


def person(user: discord.User | discord.Member) -> Person:
    roles = user.roles if isinstance(user, discord.Member) else []
    ids = frozenset(str(role.id) for role in roles)
    return Person(str(user.id), user.display_name, ids, bot=user.bot)


async def look_up(
    calls: Calls, guild: discord.Guild, place: Place, users: Iterable[int]
) -> dict[int, Person]:
    """As many of them as are still in the server and can be had quickly, first things first.

    Nothing is kept for later: without Server Members Intent, a change of roles goes unannounced.
    """
    found: dict[int, Person] = {}
    with anyio.move_on_after(_LOOKUP_SECONDS), suppress(RateLimited):
        for user in list(dict.fromkeys(users))[:MAX_LOOKUPS]:
            with suppress(Refused, Unavailable):
                found[user] = person(await calls.make(partial(guild.fetch_member, user), place))
    return found
