import re
from pathlib import Path

import pytest

from bot.chat.events import Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from tests.standins.discord.records import PERMISSIONS

PATCH = b"+@everyone caf\xe9\r\n\x00"


@pytest.mark.parametrize("data", [PATCH, bytes(range(256)) * (1 << 15)], ids=["small", "8 MiB"])
async def test_a_file_arrives_whole_with_no_text_or_ping(discord, platform, thread, data):
    await platform.upload(thread, "a.patch", data, "key")
    [post] = discord.posts(thread.thread)
    assert (post.text, post.files) == ("", {"a.patch": data})
    assert (discord.pings, discord.refused) == ([], [])


async def test_one_key_makes_one_upload(discord, platform, thread):
    for key in "first", "first", "second":
        await platform.upload(thread, "a.patch", PATCH, key)
    assert len(discord.posts(thread.thread)) == 2


async def test_a_refusal_names_the_missing_permission(discord, running):
    channel = discord.add_channel(deny=["attach_files"])
    place = Place(channel, await discord.start_thread(discord.alice, channel))
    async with running() as platform:
        with pytest.raises(PlatformRefused, match=r"role: Attach Files\.$"):
            await platform.upload(place, "a.patch", PATCH, "key")


async def test_a_file_over_the_servers_limit_is_refused(platform, thread):
    with pytest.raises(PlatformRefused, match="larger than this server allows"):
        await platform.upload(thread, "a.patch", bytes((10 << 20) + 1), "key")


async def test_after_faults_the_whole_file_is_sent_again(discord, platform, thread):
    discord.fail_next("upload", 503)
    with pytest.raises(PlatformUnavailable):
        await platform.upload(thread, "a.patch", PATCH, "key")
    discord.fail_next("upload", 429, retry_after=45)
    with pytest.raises(RateLimited, match="45 s"):
        await platform.upload(thread, "a.patch", PATCH, "key")
    discord.fail_next("upload", 429, retry_after=0.05)
    await platform.upload(thread, "a.patch", PATCH, "key")
    assert [post.files for post in discord.posts(thread.thread)] == [{"a.patch": PATCH}]


async def test_uploads_count_wherever_posts_do(platform):
    assert all("upload" in limit.calls for limit in platform.limits if "post" in limit.calls)


def test_the_invite_address_grants_exactly_the_permissions_in_use():
    docs = (Path(__file__).parents[3] / "docs/discord.md").read_text()
    assert re.findall(r"permissions=(\d+)", docs) == [str(sum(PERMISSIONS.values()))]
