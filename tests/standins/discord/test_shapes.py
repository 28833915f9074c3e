"""The stand-in's answers against Discord's API description, in $FORKBOT_RECORDINGS."""

import json
import os
from pathlib import Path

import aiohttp
import pytest

from tests.standins.discord import DiscordStandin

FOLDER = os.environ.get("FORKBOT_RECORDINGS")
pytestmark = pytest.mark.skipif(not FOLDER, reason="FORKBOT_RECORDINGS is not set")


@pytest.fixture
def schemas():
    description = json.loads(Path(FOLDER, "discord/openapi.trimmed.json").read_bytes())
    return description["components"]["schemas"]


async def test_its_answers_have_each_required_field_and_no_unknown_one(schemas):
    async with DiscordStandin() as discord:
        alert = await discord.alert("Down", {"Errors": 41})
        reply = await discord.say(discord.bob, "", reply_to=alert, files={"a.log": b"boom"})
        await discord.forward(discord.alice, reply, discord.channel)
        headers = {"Authorization": f"Bot {discord.env['DISCORD_TOKEN']}"}
        async with aiohttp.ClientSession(headers=headers) as http:

            async def get(path):
                return await (await http.get(f"{discord.api_url}/{path}")).json()

            history = await get(f"channels/{discord.channel}/messages")
            single = await get(f"channels/{discord.channel}/messages/{reply.id}")
            await discord.open_thread(alert)
            await discord.archive(await discord.open_thread(reply))
            await discord.archive(await discord.private_thread(discord.alice))
            lists = [
                await get(f"guilds/{discord.guild_id}/threads/active"),
                await get(f"channels/{discord.channel}/threads/archived/public"),
                await get(f"channels/{discord.channel}/users/@me/threads/archived/private"),
            ]
            member = await get(f"guilds/{discord.guild_id}/members/{discord.guest}")
    threads = [thread for each in lists for thread in each["threads"]]
    assert len(threads) == 3
    answers = {
        "ThreadsResponse": lists,
        "ThreadResponse": threads,
        "ThreadMetadataResponse": [thread["thread_metadata"] for thread in threads],
        "ThreadMemberResponse": lists[2]["members"],
        "MessageResponse": [*history, single],
        "MinimalContentMessageResponse": [history[0]["message_snapshots"][0]["message"]],
        "MessageAttachmentResponse": single["attachments"],
        "MessageEmbedResponse": single["referenced_message"]["embeds"],
        "GuildMemberResponse": [member],
    }
    for name, found in answers.items():
        schema = schemas[name]
        assert found, name
        for each in found:
            assert set(schema["required"]) <= each.keys() <= schema["properties"].keys(), name
