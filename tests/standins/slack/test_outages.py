"""The Slack stand-in's faults, and the methods with which a bot catches up."""

import asyncio
import time

import aiohttp
import pytest
from slack_sdk.errors import SlackApiError


@pytest.fixture
async def socket(slack):
    async with aiohttp.ClientSession() as http:
        socket = await http.ws_connect(f"ws://{slack.address}/socket", autoping=False)
        assert (await socket.receive_json())["type"] == "hello"
        yield socket


async def test_a_silent_socket_stays_open_and_carries_nothing(slack, socket):
    slack.go_silent()
    await slack.say(slack.alice, "hello")
    await socket.ping()
    with pytest.raises(TimeoutError):
        await socket.receive(timeout=0.1)
    assert not await slack.try_slash(slack.alice, "hello")
    assert (slack.is_connected, slack.sockets.count, slack.refused) == (False, 1, [])


async def test_a_command_whose_bot_dies_is_not_acknowledged(slack, socket):
    command = asyncio.create_task(slack.try_slash(slack.alice, "hello"))
    await socket.receive_json()
    await socket.close()
    assert (await command, slack.refused) == (False, [])


async def test_a_lost_reply_leaves_its_post_and_a_thread_fault_spares_replies(slack, client):
    root = await slack.say(slack.alice, "topic")
    slack.lose_next_reply("thread")
    await client.chat_postMessage(channel=slack.channel, thread_ts=root.id, text="reply")
    with pytest.raises(aiohttp.ClientError):
        await client.chat_postMessage(channel=slack.channel, text="root")
    assert [post.text for post in slack.all_posts] == ["topic", "reply", "root"]


async def test_a_reply_to_a_removed_thread_lands_in_the_channel(slack, client):
    root = await slack.say(slack.alice, "topic")
    await slack.say(slack.bob, "reply", thread=root.id)
    await slack.remove_thread(root.id)
    answer = await client.chat_postMessage(channel=slack.channel, thread_ts=root.id, text="late")
    assert "thread_ts" not in answer["message"]
    history = await client.conversations_history(channel=slack.channel)
    assert [message["text"] for message in history["messages"]] == ["late"]


async def test_history_is_paged_from_the_newest_unless_only_oldest_is_given(slack, client):
    posts = [await slack.say(slack.alice, str(number)) for number in range(3)]
    reply = await slack.say(slack.bob, "reply", thread=posts[2].id)
    assert float(reply.id) == pytest.approx(time.time(), abs=1)
    pages = [
        page.data
        async for page in await client.conversations_history(channel=slack.channel, limit=2)
    ]
    assert [[each["text"] for each in page["messages"]] for page in pages] == [["2", "1"], ["0"]]
    assert pages[0]["messages"][0]["latest_reply"] == reply.id
    page = await client.conversations_history(channel=slack.channel, limit=2, oldest="1")
    assert [each["text"] for each in page["messages"]] == ["1", "0"]


async def test_an_archived_channel_takes_no_post_and_can_be_left_out(slack, client):
    await slack.archive_channel(slack.channel)
    direct = slack.direct(slack.alice)
    with pytest.raises(SlackApiError, match="is_archived"):
        await client.chat_postMessage(channel=slack.channel, text="hello")
    listed = await client.users_conversations(types="public_channel,im", exclude_archived=True)
    assert [channel["id"] for channel in listed["channels"]] == [direct]
    assert [each["id"] for each in (await client.users_conversations())["channels"]] == [
        slack.channel
    ]
