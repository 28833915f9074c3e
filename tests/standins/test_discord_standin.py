"""The Discord stand-in is as strict as it claims, seen through the real SDK."""

import asyncio
from contextlib import asynccontextmanager
from io import BytesIO

import aiohttp
import discord as sdk
import pytest
import yarl

from adapters.discord.limits import Bucket
from tests.standins.chat import BOT
from tests.standins.discord import DiscordStandin

SITE = "https://example.com/a"


@pytest.fixture
async def discord(monkeypatch):
    async with DiscordStandin() as standin:
        gateway = yarl.URL(standin.gateway_url)
        monkeypatch.setattr(sdk.http.Route, "BASE", standin.api_url)
        monkeypatch.setattr(sdk.gateway.DiscordWebSocket, "DEFAULT_GATEWAY", gateway)
        monkeypatch.setattr(sdk.http, "Ratelimit", Bucket)  # the SDK's own refuses a second thread
        yield standin


class Listener(sdk.Client):
    def __init__(self, intents=33281):
        super().__init__(intents=sdk.Intents._from_value(intents), max_ratelimit_timeout=30)
        self.received, self.interactions = [], []

    async def setup_hook(self):
        await sdk.app_commands.CommandTree(self).sync()

    async def on_message(self, message):
        self.received.append(message)

    async def on_interaction(self, interaction):
        self.interactions.append(interaction)


@asynccontextmanager
async def running(discord, **options):
    async with Listener(**options) as client:
        task = asyncio.create_task(client.start(discord.env["DISCORD_TOKEN"]))
        await discord.connected()
        await discord.until(lambda: client.get_channel(int(discord.channel)))
        yield client
        task.cancel()


@pytest.fixture
async def client(discord):
    async with running(discord) as client:
        yield client


@pytest.fixture
def channel(discord, client):
    return client.get_channel(int(discord.channel))


async def code_of(call):
    with pytest.raises(sdk.HTTPException) as caught:
        await call
    return caught.value.code


async def test_a_wrong_token_is_turned_away(discord):
    async with Listener() as client:
        with pytest.raises(sdk.LoginFailure):
            await client.start("wrong")


async def test_message_content_needs_its_switch(discord):
    discord.content_intent = False
    async with Listener() as client:
        with pytest.raises(sdk.PrivilegedIntentsRequired):
            await client.start(discord.env["DISCORD_TOKEN"])


async def test_without_the_intent_only_mentions_have_text(discord):
    async with running(discord, intents=513) as client:
        await discord.say(discord.alice, "unseen")
        await discord.say(discord.alice, "seen", mention=True)
        await discord.until(lambda: len(client.received) == 2)
    assert [m.content for m in client.received] == ["", f"{discord.mention(BOT)} seen"]


async def test_text_is_measured_in_utf16_units_and_is_never_empty(discord, channel):
    await channel.send("😀" * 1000)
    assert await code_of(channel.send("😀" * 1000 + "!")) == 50035
    assert await code_of(channel.send(" ")) == 50006
    assert len(discord.all_posts) == 1


async def test_threads_do_not_nest_or_repeat_and_are_private_by_default(discord, channel):
    root = await channel.send("root")
    assert await code_of(root.create_thread(name="😀" * 51)) == 50035
    thread = await root.create_thread(name="one")
    assert thread.id == root.id
    assert await code_of(root.create_thread(name="two")) == 160004
    assert await code_of((await thread.send("inside")).create_thread(name="three")) == 50024
    assert discord.thread(str((await channel.create_thread(name="four")).id)).private


async def test_a_forum_takes_only_posts_with_a_required_tag(discord, client):
    forum = await client.fetch_channel(int(discord.add_forum(require_tag=True)))
    assert await code_of(client.get_partial_messageable(forum.id).send("loose")) == 50008
    assert await code_of(forum.create_thread(name="a", content="b")) == 40067
    made = await forum.create_thread(name="a", content="b", applied_tags=forum.available_tags[:1])
    assert made.message.id == made.thread.id


async def test_an_archived_thread_refuses_edits_until_a_post_reopens_it(discord, channel):
    thread = await channel.create_thread(name="old")
    post = await thread.send("before")
    await discord.archive(str(thread.id))
    assert await code_of(post.edit(content="after")) == 50083
    await thread.send("wake up")
    await post.edit(content="after")
    assert discord.all_posts[0].versions == ["before", "after"]


async def test_a_closed_channel_refuses_posts(discord, client):
    closed = client.get_partial_messageable(int(discord.add_channel(bot_can_post=False)))
    assert await code_of(closed.send("hello")) == 50013
    assert discord.refused == ["post: 50013 Missing Permissions"]


async def test_a_nonce_returns_the_earlier_post_and_the_bot_hears_itself(discord, client, channel):
    first, second = [await channel.send("once", nonce="n") for _ in range(2)]
    await discord.until(lambda: client.received)
    assert [first.id] == [second.id] == [message.id for message in client.received]


async def test_pings_and_previews_follow_each_request(discord, channel):
    text = f"@everyone {discord.mention(discord.bob)} {SITE}"
    quiet = sdk.AllowedMentions.none()
    post = await channel.send(text, allowed_mentions=quiet, suppress_embeds=True)
    assert (discord.pings, discord.unfurls) == ([], [])
    await post.edit(content=text)
    assert (discord.pings, discord.unfurls) == ([discord.bob, "everyone"], [SITE])


async def test_the_sixth_post_in_five_seconds_draws_a_429(discord):
    url = f"{discord.api_url}/channels/{discord.channel}/messages"
    headers = {"Authorization": f"Bot {discord.env['DISCORD_TOKEN']}"}
    async with aiohttp.ClientSession(headers=headers) as http:
        answers = [await http.post(url, json={"content": "hi"}) for _ in range(6)]
        assert 4 < (await answers[-1].json())["retry_after"] <= 5.001
    assert [a.status for a in answers] == [200] * 5 + [429]
    assert [a.headers["X-RateLimit-Remaining"] for a in answers] == list("432100")
    assert "Via" in answers[-1].headers


async def test_a_late_acknowledgement_fails_on_both_sides(discord, client, channel):
    discord.interactions.seconds = 0.1
    await channel.send("press", view=sdk.ui.View().add_item(sdk.ui.Button(label="Go")))
    with pytest.raises(AssertionError, match="did not acknowledge"):
        await discord.click(discord.alice, discord.all_posts[0], "Go")
    await discord.until(lambda: client.interactions)
    assert await code_of(client.interactions[0].response.defer()) == 10062


async def test_a_resume_replays_what_was_missed_and_a_restart_does_not(discord):
    async with running(discord) as client:
        await discord.drop_connections()
        await discord.say(discord.alice, "replayed")
        await discord.until(lambda: client.received)
    assert (discord.gateway.identifies, discord.gateway.resumes) == (1, 1)
    await discord.say(discord.alice, "lost")
    async with running(discord) as client:
        await discord.say(discord.alice, "new")
        await discord.until(lambda: client.received)
    assert [message.content for message in client.received] == ["new"]


async def test_an_upload_can_be_downloaded_again(discord, channel):
    message = await channel.send(file=sdk.File(BytesIO(b"+a"), "a.patch"))
    assert discord.all_posts[-1].files == {"a.patch": b"+a"}
    assert await message.attachments[0].read() == b"+a"


@pytest.mark.parametrize("sizes", [[(10 << 20) + 1], [9 << 20] * 3])
async def test_a_file_and_a_request_each_have_a_size_limit(channel, sizes):
    with pytest.raises(sdk.HTTPException, match="40005"):
        await channel.send(files=[sdk.File(BytesIO(bytes(size)), "a.patch") for size in sizes])


async def test_history_comes_in_pages_of_at_most_100_and_without_roles(discord, client, channel):
    await discord.say(discord.alice, "hello")
    assert await code_of(client.http.logs_from(channel.id, 101)) == 50035
    [message] = [each async for each in channel.history()]
    assert type(message.author) is sdk.User


async def test_only_its_owner_renames_a_thread(discord, client):
    thread = await client.fetch_channel(int(await discord.start_thread(discord.alice)))
    assert await code_of(thread.edit(name="Mine")) == 50013
