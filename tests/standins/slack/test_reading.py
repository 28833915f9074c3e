"""The Slack stand-in guards files and pages threads as Slack does."""

import aiohttp
import pytest
from slack_sdk.errors import SlackApiError

from tests.standins.slack.files import SIGN_IN_PAGE


async def test_a_download_needs_the_token_and_the_scope(slack, client):
    [file] = (await slack.say(slack.alice, "", files={"a.log": b"boom"})).stored
    url = (await client.files_info(file=file.id))["file"]["url_private_download"]

    async def get(token):
        async with aiohttp.request("GET", url, headers={"Authorization": f"Bearer {token}"}) as got:
            return got.status, await got.text()

    assert [await get(client.token), await get("wrong")] == [(200, "boom"), (200, SIGN_IN_PAGE)]
    slack.refuse_downloads()
    assert await get(client.token) == (200, SIGN_IN_PAGE)
    with pytest.raises(SlackApiError, match="files:read"):
        await client.files_info(file=file.id)


async def test_replies_come_oldest_first_and_wrong_arguments_are_refused(slack, client):
    root = await slack.say(slack.alice, "root")
    posts = [await slack.say(slack.bob, text, thread=root.id) for text in "abcd"]
    thread = {"channel": slack.channel, "ts": root.id}
    pages = await client.conversations_replies(**thread, limit=2, latest=posts[-1].id)
    texts = [[message["text"] for message in page["messages"]] async for page in pages]
    assert texts == [["root", "a", "b"], ["root", "c"]]
    for wrong, error in [
        ({"ts": "1.0"}, "thread_not_found"),
        ({"cursor": "x"}, "invalid_cursor"),
        ({"latest": "soon"}, "invalid_ts_latest"),
        ({"limit": 1001}, "invalid_arguments"),
    ]:
        with pytest.raises(SlackApiError, match=error):
            await client.conversations_replies(**thread | wrong)
