"""The whole bot against simcord, a model of Discord that was written by others."""

import asyncio

import anyio
import simcord

from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from adapters.discord.platform import DiscordPlatform
from adapters.discord.settings import DiscordSettings
from bot.chat.access import Access
from bot.chat.server import Shutdown, serve
from bot.forge.forges import Forges
from bot.forge.github.settings import GitHubSettings
from tests.scenarios.installed import PATIENCE, make_repo
from tests.scenarios.team import SHOP_TABLE


class Simulated(DiscordPlatform):
    """simcord connects the client itself.

    It also waits for every task that an event starts, and a sandbox outlives its run. So the bot
    takes the events from a queue.
    """

    async def listen(self, receive, connected, *, task_status):
        received = asyncio.Queue()
        self.intake.receive = received.put
        task_status.started("forkbot")
        while True:
            await receive(await received.get())


async def post_with(channel, words, thread):
    with anyio.fail_after(PATIENCE):
        while True:
            for holder in channel.threads[thread:][:1]:
                for message in holder.history():
                    if words in message.content:
                        return message
            await anyio.sleep(0.05)


async def test_a_mention_a_follow_up_and_a_reply_that_forks(bot):
    make_repo(bot.folder / "shop")
    bot.configure(f'model = "fake/offline"\n{SHOP_TABLE}')
    platform, stop = Simulated(DiscordSettings(), "unused"), Shutdown()
    async with (
        open_branches(load(bot.folder / "forkbot.toml")) as branches,
        simcord.run(platform.client, settle_timeout=PATIENCE) as env,
        anyio.create_task_group() as tasks,
    ):
        guild = env.create_guild()
        role = guild.create_role("developers")
        alice = guild.add_member(env.create_user("alice"), roles=[role])
        channel = guild.create_text_channel("general")
        access, github = (
            Access(frozenset({str(role.id)})),
            Forges([GitHubSettings()], {}, None),
        )
        tasks.start_soon(serve, platform, access, branches, github, stop)
        await anyio.wait_all_tasks_blocked()

        await alice.send(channel, f"{platform.client.user.mention} $ echo tea > menu")
        first = await post_with(channel, "answer 1", thread=0)
        await alice.send(channel.threads[0], "$ echo cake > menu")
        await post_with(channel, "answer 2", thread=0)
        await alice.send(channel.threads[0], "$ cat menu", reply_to=first)
        forked = await post_with(channel, "answer 2", thread=1)
        await post_with(channel, "forked answer 1", thread=0)
        stop.pause()
    assert forked.content.startswith("```\ntea\n```")
