"""The stand-in's outages, seen from a bare socket."""

import asyncio
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest

from tests.standins.chat import BOT
from tests.standins.discord import DiscordStandin
from tests.standins.discord.records import time_of

ROWS = [{"type": 1, "components": [{"type": 2, "label": "Go", "custom_id": "go"}]}]


@pytest.fixture
async def discord():
    async with DiscordStandin() as standin:
        yield standin


@pytest.fixture
async def http(discord):
    headers = {"Authorization": f"Bot {discord.env['DISCORD_TOKEN']}"}
    async with aiohttp.ClientSession(f"{discord.api_url}/", headers=headers) as http:
        yield http


@pytest.fixture
async def socket(discord, http):
    option = {"name": "prompt", "description": "What"}
    command = {"name": "forkbot", "type": 1, "description": "Start", "options": [option]}
    await http.put("applications/1/commands", json=[command])
    socket = await http.ws_connect(discord.gateway_url)
    await socket.send_json({"op": 2, "d": {"token": discord.env["DISCORD_TOKEN"], "intents": 513}})
    assert [(await socket.receive_json()).get("t") for _ in "123"][1:] == ["READY", "GUILD_CREATE"]
    return socket


async def test_a_silent_socket_stays_open_and_carries_nothing(discord, socket):
    assert discord.is_connected
    discord.go_silent()
    await discord.say(discord.alice, "hi")
    await socket.send_json({"op": 1})
    with pytest.raises(TimeoutError):
        await socket.receive(timeout=0.1)
    assert (discord.is_connected, discord.gateway.sockets) == (False, 1)


async def test_what_is_said_to_a_dead_bot_is_in_the_history(discord, http, socket):
    socket.get_extra_info("socket").shutdown(2)
    posts = [await discord.say(discord.alice, text) for text in "abc"]
    await discord.until(lambda: not discord.is_connected)
    query = {"after": posts[0].id, "limit": 2}
    page = await (await http.get(f"channels/{discord.channel}/messages", params=query)).json()
    assert [each["content"] for each in page] == ["c", "b"]
    assert timedelta() <= datetime.now(UTC) - time_of(posts[0].id) < timedelta(seconds=5)


async def test_a_try_tells_whether_it_was_acknowledged(discord, http, socket):
    trying = asyncio.create_task(discord.try_slash(discord.alice, "hi"))
    event = (await socket.receive_json())["d"]
    answer = {"type": 5, "data": {"flags": 64}}
    await http.post(f"interactions/{event['id']}/{event['token']}/callback", json=answer)
    assert await trying is True

    post = await discord.say(BOT, "Press", rows=ROWS, buttons=["Go"])
    discord.interactions.seconds = 0.05
    assert await discord.try_click(discord.alice, post, "Go") is False
    discord.go_silent()
    assert await discord.try_slash(discord.alice, "hi") is False
