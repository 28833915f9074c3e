import tomllib
from contextlib import asynccontextmanager

import anyio
import pytest

from adapters.discord import gateway
from adapters.discord.platform import DiscordPlatform
from adapters.discord.settings import DiscordSettings
from bot.chat.events import Place
from tests.standins.discord import DiscordStandin


@pytest.fixture
async def discord():
    async with DiscordStandin() as standin:
        yield standin


@pytest.fixture(autouse=True)
def quick_reconnection(monkeypatch):
    monkeypatch.setattr(gateway, "FIRST_PAUSE", 0.005)
    monkeypatch.setattr(gateway, "SESSION_GAP", 0)


@pytest.fixture
def received():
    return []


@pytest.fixture
def new_platform(discord):
    def new_platform(token=discord.env["DISCORD_TOKEN"], **changes):
        table = tomllib.loads(discord.settings())["discord"]
        return DiscordPlatform(DiscordSettings(**table | changes), token)

    return new_platform


@pytest.fixture
def running(new_platform, received):
    async def note(event):
        received.append(event)

    @asynccontextmanager
    async def running(receive=note, *connected):
        platform = new_platform()
        async with anyio.create_task_group() as tasks:
            await tasks.start(platform.listen, receive, *connected)
            yield platform
            tasks.cancel_scope.cancel()

    return running


@pytest.fixture
async def platform(running):
    async with running() as platform:
        yield platform


@pytest.fixture
async def thread(discord):
    """A public thread under one of Alice's messages."""
    root = await discord.say(discord.alice, "a topic")
    return Place(discord.channel, await discord.start_thread(discord.alice, under=root))


@pytest.fixture
def receive_one(discord, received):
    """Do something, and return the one event that reaches the bot."""

    async def receive_one(action):
        await action
        await discord.until(lambda: received, timeout=30)
        assert len(received) == 1
        return received.pop()

    return receive_one
