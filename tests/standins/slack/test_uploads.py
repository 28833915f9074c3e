"""The Slack stand-in holds an upload to its three steps."""

import aiohttp
import pytest
from slack_sdk.errors import SlackApiError


async def test_the_sdks_own_upload_becomes_a_post(slack, client):
    root = await slack.say(slack.alice, "a topic")
    await client.files_upload_v2(
        channel=slack.channel, thread_ts=root.id, filename="a.patch", content=b"+a"
    )
    assert [post.files for post in slack.posts(root.id)] == [{"a.patch": b"+a"}]


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ({"length": 0}, "missing_argument"),
        ({"length": -1}, "invalid_arguments"),
        ({"length": 2 << 20, "snippet_type": "diff"}, "snippet_too_large"),
    ],
)
async def test_a_wrong_announcement_is_refused(client, args, error):
    with pytest.raises(SlackApiError, match=error):
        await client.files_getUploadURLExternal(filename="a.patch", **args)


async def test_a_file_is_shared_once_and_only_at_its_announced_length(slack, client):
    slot = await client.files_getUploadURLExternal(filename="a.patch", length=2)
    share = {"files": [{"id": slot["file_id"]}], "channel_id": slack.channel}

    async def send(data):
        async with aiohttp.request("POST", slot["upload_url"], data=data) as answer:
            return answer.status

    assert [await send(b"a"), await send(b"abc")] == [400, 400]
    with pytest.raises(SlackApiError, match="file_not_found"):
        await client.files_completeUploadExternal(**share)
    assert [await send(b"ab"), await send(b"ab")] == [200, 400]
    await client.files_completeUploadExternal(**share)
    with pytest.raises(SlackApiError, match="file_not_found"):
        await client.files_completeUploadExternal(**share)
    assert [post.files for post in slack.all_posts] == [{"a.patch": b"ab"}]
