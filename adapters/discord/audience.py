"""Who is in a private thread, and letting them into another."""

from contextlib import suppress

import discord


async def members(client: discord.Client, thread: discord.Thread) -> set[int]:
    """Discord lists them only for a bot whose Server Members Intent is on.

    Without it, ask about each person who wrote or was mentioned in the latest messages.
    """
    flags = client.application_flags
    if flags.gateway_guild_members or flags.gateway_guild_members_limited:
        return {member.id for member in await thread.fetch_members()}
    seen = {thread.owner_id}
    async for message in thread.history(limit=100):
        seen.update(user.id for user in (message.author, *message.mentions))
    found = set()
    for user in seen - {thread.guild.me.id}:
        with suppress(discord.NotFound):
            found.add((await thread.fetch_member(user)).id)
    return found


async def admit(thread: discord.Thread, opener: int, others: set[int]) -> None:
    await thread.add_user(discord.Object(opener))
    for member in sorted(others - {thread.guild.me.id, opener}):
        with suppress(discord.NotFound, discord.Forbidden):  # They have lost the channel.
            await thread.add_user(discord.Object(member))
