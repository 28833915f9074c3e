"""The discord.py client: hears messages, commands and clicks, and passes them on."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, cast

import anyio
import discord
from discord import app_commands

from adapters.discord import incoming, outgoing
from adapters.discord.calls import Calls, without_thread_retries
from adapters.discord.people import person
from adapters.discord.pulse import Pulse
from bot.chat.incoming import Clicked, Commanded, Incoming, Place, Said
from bot.chat.lanes import Lanes
from bot.chat.platform import RateLimited, Receive, Refused, Unavailable
from bot.render.page import Page

if TYPE_CHECKING:
    from discord.abc import PrivateChannel
    from discord.guild import GuildChannel

log = logging.getLogger(__name__)

_LONGEST_WAIT = 30
"""The least that discord.py takes. It raises for a longer rate limit instead of sleeping."""
_RETRY_SECONDS = 1


class Client(discord.Client):
    receive: Receive
    """Set by whoever connects the client."""

    def __init__(self) -> None:
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        super().__init__(
            intents=discord.Intents(guilds=True, guild_messages=True, message_content=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_ratelimit_timeout=_LONGEST_WAIT,
            max_messages=None,
            http_trace=without_thread_retries(),
        )
        self.calls = Calls(self)
        self.pulse = Pulse()
        self._kept: dict[int, GuildChannel] = {}
        self._lanes = Lanes()
        self._under_way: set[anyio.CancelScope] = set()
        self.tree = app_commands.CommandTree(
            self,
            allowed_contexts=app_commands.AppCommandContext(guild=True),
            allowed_installs=app_commands.AppInstallationType(guild=True),
        )

        @self.tree.command(name="forkbot", description="Start a coding session in a new thread")
        @app_commands.describe(prompt="What to do, or !help")
        async def command(interaction: discord.Interaction, prompt: str = "") -> None:
            if interaction.guild:
                text = incoming.as_typed(
                    prompt, interaction.guild, incoming.named_users(interaction)
                )
                await self._interact(interaction, partial(Commanded, text=text))

        @self.tree.context_menu(name="Fork from here")
        async def menu(interaction: discord.Interaction, message: discord.Message) -> None:
            await self._interact(interaction, partial(Clicked, post=str(message.id), action=None))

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

    async def said(
        self, message: discord.Message, guild: discord.Guild, place: Place
    ) -> Said | None:
        """None for a message that the chat layer has no use for."""
        if not incoming.may_matter(message, guild, place):
            return None
        whisper = partial(self._reply, message, place)
        said = await incoming.said(self.calls, message, guild, place, whisper)
        is_empty = not (said.text or said.to_bot or said.attachments or message.message_snapshots)
        return None if is_empty else said

    async def on_message(self, message: discord.Message) -> None:
        guild = message.guild
        if guild is None or not incoming.is_from_a_person(message):
            return
        with self._handling("message"), self.pulse.holding():
            # A download or a look-up must not let a later message overtake this one.
            async with self._lanes[message.channel.id]:
                await self.pulse.settled()
                said = await self.said(message, guild, await self._place_of(message))
            if said:
                await self.receive(said)

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        if interaction.type is discord.InteractionType.component and interaction.message:
            action = cast(dict[str, str], interaction.data)["custom_id"]
            post = str(interaction.message.id)
            await self._interact(interaction, partial(Clicked, post=post, action=action))

    async def _interact(
        self, interaction: discord.Interaction, act: Callable[..., Incoming]
    ) -> None:
        if interaction.guild is None or interaction.channel is None:
            return
        place = incoming.place_of(interaction.channel)
        # A command shows "thinking…" until its first follow-up. A click shows nothing, and to
        # delete its response would delete the post with the button.
        thinking = interaction.type is discord.InteractionType.application_command

        async def whisper(page: Page) -> None:
            nonlocal thinking
            thinking = False
            message = outgoing.new_message(page)
            await self.calls.make(
                lambda: interaction.followup.send(ephemeral=True, **message), place
            )

        with self._handling("command or click"):
            await self.calls.make(partial(interaction.response.defer, ephemeral=True), place)
            await self.pulse.settled()
            author = person(interaction.user)
            await self.receive(
                act(place=place, author=author, whisper=whisper, id=str(interaction.id))
            )
            if thinking:
                await self.calls.make(interaction.delete_original_response, place)

    async def _place_of(self, message: discord.Message) -> Place:
        if not isinstance(message.channel, discord.PartialMessageable):
            return incoming.place_of(message.channel)
        unknown = Place(str(message.channel.id))
        find = partial(self.find_channel, message.channel.id)
        while True:  # The gateway does not send a message twice.
            try:
                return incoming.place_of(await self.calls.make(find, unknown))
            except Unavailable:
                await anyio.sleep(_RETRY_SECONDS)
            except RateLimited as limit:
                await anyio.sleep(limit.seconds)

    async def _reply(self, message: discord.Message, place: Place, page: Page) -> None:
        """Discord has no private answer to a message."""
        reference = message.to_reference(fail_if_not_exists=False)
        await self.calls.make(
            lambda: message.channel.send(reference=reference, **outgoing.new_message(page)),
            place,
            [permission_to_post(place), "read_message_history"],
        )

    @contextmanager
    def _handling(self, what: str) -> Iterator[None]:
        """discord.py starts a task for each event and forgets it. This ends them on closing."""
        with anyio.CancelScope() as scope:
            self._under_way.add(scope)
            try:
                yield
            except (Refused, Unavailable, RateLimited) as error:
                log.warning("Could not handle a %s from Discord: %s", what, error)
            finally:
                self._under_way.discard(scope)


def permission_to_post(place: Place) -> str:
    return "send_messages_in_threads" if place.thread else "send_messages"
