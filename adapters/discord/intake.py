"""Hands live messages, commands and clicks to the chat layer, keeping each channel's order."""

from collections.abc import Awaitable, Callable, Container, Hashable, Iterable
from functools import partial
from itertools import repeat
from typing import cast

import anyio
import discord
from discord import app_commands

from adapters.discord import incoming, outgoing
from adapters.discord.client import DiscordClient
from adapters.discord.lookups import to_person
from bot.chat.events import (
    AppPostEvent,
    ButtonEvent,
    DeletionEvent,
    MessageEvent,
    Place,
    SlashCommandEvent,
    UserEvent,
)
from bot.chat.platform import Receive
from bot.chat.rate_limits import KeyedLock, retry
from bot.render.page import Page

_RETRY_SECONDS = 1
_Translate = Callable[
    [DiscordClient, discord.Message, discord.Guild, Place],
    Awaitable[MessageEvent | AppPostEvent | None],
]


class DiscordIntake:
    """The client's event handlers. discord.py matches each `on_…` method by its name."""

    receive: Receive
    """Set by whoever connects the client."""

    def __init__(self, client: DiscordClient, watched: Container[str]) -> None:
        self._client = client
        self._watched = watched
        self._locks = KeyedLock()
        client.event(self.on_message)
        client.event(self.on_raw_message_edit)
        client.event(self.on_raw_message_delete)
        client.event(self.on_raw_bulk_message_delete)
        client.event(self.on_interaction)
        self._register_commands(client.tree)

    async def on_message(self, message: discord.Message) -> None:
        if incoming.is_from_a_person(message):
            await self._pass_on(message, incoming.message_event, queue=message.channel.id)
        elif (channel := incoming.place_of(message.channel).channel) in self._watched:
            await self._pass_on(message, incoming.app_post_event, queue=("apps", channel))

    async def on_raw_message_edit(self, update: discord.RawMessageUpdateEvent) -> None:
        """Pass on an edit in a queue of its own, so that it never waits behind a slow message."""
        if incoming.is_edited(update.message):
            await self._pass_on(
                update.message, incoming.edit_event, queue=("edits", update.message_id)
            )

    async def on_raw_message_delete(self, event: discord.RawMessageDeleteEvent) -> None:
        await self._pass_on_deletions(event.channel_id, [event.message_id])

    async def on_raw_bulk_message_delete(self, event: discord.RawBulkMessageDeleteEvent) -> None:
        await self._pass_on_deletions(event.channel_id, event.message_ids)

    async def _pass_on_deletions(self, channel: int, posts: Iterable[int]) -> None:
        client = self._client
        with client.handling("deletion"):
            await client.liveness.wait_until_ready()
            place = await self._place_of(client.get_partial_messageable(channel))
            async with anyio.create_task_group() as tasks:
                for post in posts:
                    tasks.start_soon(self.receive, DeletionEvent(place, str(post)))

    async def _pass_on(
        self, message: discord.Message, translate: _Translate, queue: Hashable
    ) -> None:
        client, guild = self._client, message.guild
        if guild is None:
            return
        with client.handling("message"), client.liveness.holding():
            # A download or a look-up must not let a later message overtake this one.
            async with self._locks[queue]:
                await client.liveness.wait_until_ready()
                place = await self._place_of(message.channel)
                event = await translate(client, message, guild, place)
            if event:
                await self.receive(event)

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        """Pass on a click on a button. The command tree handles commands and the message menu."""
        if interaction.type is discord.InteractionType.component and interaction.message:
            action = cast(dict[str, str], interaction.data)["custom_id"]
            post = str(interaction.message.id)
            await self._interact(interaction, partial(ButtonEvent, post=post, action=action))

    def _register_commands(self, tree: app_commands.CommandTree[DiscordClient]) -> None:
        @tree.command(name="forkbot", description="Start a coding session in a new thread")
        @app_commands.describe(prompt="What to do, or !help")
        async def command(interaction: discord.Interaction, prompt: str = "") -> None:
            if guild := interaction.guild:
                text = incoming.prompt_text(prompt, guild, incoming.named_users(interaction))
                await self._interact(interaction, partial(SlashCommandEvent, text=text))

        @tree.context_menu(name="Fork from here")
        async def menu(interaction: discord.Interaction, message: discord.Message) -> None:
            await self._interact(
                interaction, partial(ButtonEvent, post=str(message.id), action=None)
            )

    async def _interact(
        self, interaction: discord.Interaction, make_event: Callable[..., UserEvent]
    ) -> None:
        """Acknowledge a command or a click, then pass its event to the chat layer."""
        if interaction.guild is None or interaction.channel is None:
            return
        place, calls = incoming.place_of(interaction.channel), self._client.calls
        # A command shows "thinking…" until its first follow-up. A click shows nothing, and to
        # delete its response would delete the post with the button.
        thinking = interaction.type is discord.InteractionType.application_command

        async def reply_ephemeral(page: Page) -> None:
            nonlocal thinking
            thinking = False
            message = outgoing.new_message(page)
            await calls.make(lambda: interaction.followup.send(ephemeral=True, **message), place)

        with self._client.handling("command or click"):
            await calls.make(partial(interaction.response.defer, ephemeral=True), place)
            await self._client.liveness.wait_until_ready()
            author = to_person(interaction.user)
            await self.receive(
                make_event(
                    place=place,
                    author=author,
                    reply_ephemeral=reply_ephemeral,
                    id=str(interaction.id),
                )
            )
            if thinking:
                await calls.make(interaction.delete_original_response, place)

    async def _place_of(self, channel: discord.abc.Snowflake) -> Place:
        """Return a channel's place. One that is not cached is fetched, however long that takes."""
        if not isinstance(channel, discord.PartialMessageable):
            return incoming.place_of(channel)
        find = partial(self._client.find_channel, channel.id)
        call = partial(self._client.calls.make, find, Place(str(channel.id)))
        # To give up would lose the event, because the gateway does not send one twice.
        return incoming.place_of(await retry(call, repeat(_RETRY_SECONDS)))
