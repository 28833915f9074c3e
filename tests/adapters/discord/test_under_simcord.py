"""The same flows against simcord, a model of Discord that was written by others."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

import simcord

from adapters.discord.platform import DiscordPlatform
from adapters.discord.settings import DiscordSettings
from bot.chat.events import ButtonEvent, Place, SlashCommandEvent
from bot.render.page import Button, Page

ANSWER = Page("An answer", "answer 1", (Button("Fork", "fork:e1"),))


@asynccontextmanager
async def simulated(ephemeral_reply=None):
    """simcord connects the client itself, in place of `listen`."""
    platform, received = DiscordPlatform(DiscordSettings(), "unused"), []

    async def receive(event):
        received.append(event)
        if ephemeral_reply:
            await event.reply_ephemeral(ephemeral_reply)

    platform.intake.receive = receive
    async with simcord.run(platform.client) as env:
        guild = env.create_guild()
        role = guild.create_role("developers")
        alice = guild.add_member(env.create_user("alice"), roles=[role])
        channel = guild.create_text_channel("general")
        await env.settle()
        bot = platform.client.user.mention
        yield platform, received, SimpleNamespace(role=role, alice=alice, channel=channel, bot=bot)


async def test_a_mention_becomes_a_thread_and_a_reply_a_sibling():
    async with simulated() as (platform, received, sim):
        await sim.alice.send(sim.channel, "lunch?")
        await sim.alice.send(sim.channel, f"{sim.bot} fix it")
        [event] = received
        assert (event.text, event.to_bot) == ("fix it", True)
        assert str(sim.role.id) in event.author.roles

        place = await platform.open_thread_under(event.place, event.post, "Fix it")
        await platform.mark_received(place, event.post)
        post = await platform.post(place, Page("Working"), "key")
        await platform.edit(place, post, ANSWER)
        [thread] = sim.channel.threads
        assert place == Place(str(sim.channel.id), str(thread.id))
        assert thread.last_message.content == "An answer\n-# answer 1"

        await sim.alice.send(thread, "another way", reply_to=thread.last_message)
        assert (received[-1].place, received[-1].reply_to) == (place, post)
        fork = await platform.open_thread_beside(
            place, "Another way", Page("Fork"), event.author, "f"
        )
        assert [str(each.id) for each in sim.channel.threads] == [place.thread, fork.thread]


async def test_commands_clicks_and_the_menu_are_answered_in_private():
    async with simulated(ephemeral_reply=Page("Noted.")) as (platform, received, sim):
        post = await platform.post(Place(str(sim.channel.id)), ANSWER, "key")
        message = sim.channel.last_message
        results = [
            await sim.alice.slash(sim.channel, "forkbot", prompt="fix it"),
            await sim.alice.click(message, label="Fork"),
            await sim.alice.context_menu(sim.channel, "Fork from here", message),
        ]
        assert [type(event) for event in received] == [SlashCommandEvent, ButtonEvent, ButtonEvent]
        assert received[0].text == "fix it"
        assert [(event.post, event.action) for event in received[1:]] == [
            (post, "fork:e1"),
            (post, None),
        ]
        for result in results:
            shown = result.followups[-1] if result.followups else result.response
            assert (shown.content, shown.ephemeral) == ("Noted.", True)


async def test_a_discussion_is_read_with_roles_and_its_thread_is_renamed():
    async with simulated() as (platform, received, sim):
        root = await sim.alice.send(sim.channel, "it is broken")
        place = await platform.open_thread_under(Place(str(sim.channel.id)), str(root.id), "Bug")
        [thread] = sim.channel.threads
        await sim.alice.send(thread, "since Monday")
        await platform.post(place, ANSWER, "key")
        await sim.alice.send(thread, f"{sim.bot} fix this")
        quotes = await platform.discussion(received[-1], 10)
        assert [each.text for each in quotes] == ["it is broken", "since Monday"]
        assert all(str(sim.role.id) in each.author.roles for each in quotes)

        await platform.rename(place, "Fix Monday's bug")
        assert [each.name for each in sim.channel.threads] == ["Fix Monday's bug"]
        assert not await platform.is_private(place)


async def test_what_is_fetched_equals_what_was_received():
    async with simulated() as (platform, received, sim):
        await sim.alice.send(sim.channel, f"{sim.bot} fix it")
        place = await platform.open_thread_under(received[0].place, received[0].post, "Fix it")
        await sim.alice.send(sim.channel.threads[0], "and test it")
        since = datetime(2020, 1, 1, tzinfo=UTC)
        assert await platform.channels() == [place.channel]
        activity = await platform.fetch_activity(place.channel, since, [])
        assert (activity.messages, activity.threads) == (received[:1], [place])
        assert await platform.fetch_messages(place, since) == received
