"""The discord.py client: what it asks Discord for, the channels it knows, and its end."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import anyio
import discord
from discord import app_commands

from adapters.discord.calls import Calls, without_thread_retries
from adapters.discord.limits import LONGEST_WAIT, Bucket
from adapters.discord.pulse import Pulse
from bot.chat.incoming import Place
from bot.chat.platform import RateLimited, Refused, Unavailable

if TYPE_CHECKING:
    from discord.abc import PrivateChannel
    from discord.guild import GuildChannel

log = logging.getLogger(__name__)


class Client(discord.Client):
    def __init__(self) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        discord.http.Ratelimit = Bucket  # type: ignore[misc]
        super().__init__(
            intents=discord.Intents(guilds=True, guild_messages=True, message_content=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_ratelimit_timeout=LONGEST_WAIT,
            max_messages=None,
            http_trace=without_thread_retries(),
        )
        self.calls = Calls(self)
        self.pulse = Pulse()
        self._kept: dict[int, GuildChannel] = {}
        self._under_way: set[anyio.CancelScope] = set()
        self.tree = app_commands.CommandTree(
            self,
            allowed_contexts=app_commands.AppCommandContext(guild=True),
            allowed_installs=app_commands.AppInstallationType(guild=True),
        )

    async def setup_hook(self) -> None:
        try:
            await self.tree.sync()
        except (discord.HTTPException, discord.RateLimited) as error:
            log.warning("Could not register /forkbot with Discord; mentions still work: %s", error)

    async def close(self) -> None:
        for handler in self._under_way:
            handler.cancel()
        self.calls.abandon()
        self.pulse.abandon()
        await super().close()

    def keep_channels(self) -> None:
        """A new session empties the cache until Discord has announced the servers again."""
        self._kept |= {channel.id: channel for channel in self.get_all_channels()}

    def release_channels(self) -> None:
        self._kept = {}

    def get_channel(
        self, channel: int, /
    ) -> "GuildChannel | discord.Thread | PrivateChannel | None":
        return super().get_channel(channel) or self._kept.get(channel)

    async def find_channel(self, channel: int) -> discord.abc.GuildChannel | discord.Thread:
        """An archived thread is not in the cache."""
        found = self.get_channel(channel) or await self.fetch_channel(channel)
        if isinstance(found, discord.abc.PrivateChannel):
            raise Refused("forkbot works in servers only.")
        return found

    def holder(self, place: Place, post: str | None = None) -> discord.PartialMessageable:
        """Where the messages of a place are, or that one of them.

        A thread has the id of the post that it hangs from, which stays in the channel. Only a
        forum keeps it in the thread.
        """
        channel = self.get_channel(int(place.channel))
        guild = channel.guild.id if isinstance(channel, discord.abc.GuildChannel) else None
        is_starter = post == place.thread and not isinstance(channel, discord.ForumChannel)
        holder = place.channel if is_starter or place.thread is None else place.thread
        return self.get_partial_messageable(int(holder), guild_id=guild)

    @contextmanager
    def handling(self, what: str) -> Iterator[None]:
        """discord.py starts a task for each event and forgets it. This ends them on closing."""
        with anyio.CancelScope() as scope:
            self._under_way.add(scope)
            try:
                yield
            except (Refused, Unavailable, RateLimited) as error:
                log.warning("Could not handle a %s from Discord: %s", what, error)
            finally:
                self._under_way.discard(scope)
