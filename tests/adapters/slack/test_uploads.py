from datetime import UTC, datetime

import pytest

from bot.chat.events import Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from tests.standins.slack.uploads import Uploads

PATCH = b"+<!channel> caf\xe9\r\n\x00"
STEPS = ["upload", "transfer", "files.completeUploadExternal"]


@pytest.fixture
async def thread(slack):
    return Place(slack.channel, (await slack.say(slack.alice, "a topic")).id)


@pytest.mark.parametrize("data", [PATCH, bytes(range(256)) * (1 << 15)], ids=["small", "8 MiB"])
async def test_a_file_arrives_whole_with_no_text_or_ping(slack, platform, thread, data):
    await platform.upload(thread, "a b&c.patch", data, "key")
    [post] = slack.posts(thread.thread)
    assert (post.text, post.files) == ("", {"a b&c.patch": data})
    assert (slack.pings, slack.refused) == ([], [])


async def test_the_bot_does_not_receive_its_own_file(slack, platform, inbox, thread):
    await platform.upload(thread, "a.patch", PATCH, "key")
    await slack.say(slack.alice, "thanks", thread=thread.thread)
    assert [event.text for event in await inbox.wait_for()] == ["thanks"]


@pytest.mark.parametrize("step", STEPS)
async def test_a_fault_at_any_step_can_be_retried_to_one_post(slack, platform, thread, step):
    slack.fail_next(step, 503)
    with pytest.raises(PlatformUnavailable, match="503"):
        await platform.upload(thread, "a.patch", PATCH, "key")
    slack.fail_next(step, 429, retry_after=7)
    with pytest.raises(RateLimited, match="7 s"):
        await platform.upload(thread, "a.patch", PATCH, "key")
    await platform.upload(thread, "a.patch", PATCH, "key")
    assert [post.files for post in slack.posts(thread.thread)] == [{"a.patch": PATCH}]


async def test_a_lost_reply_to_the_last_step_does_not_double_the_file(slack, platform, thread):
    slack.lose_next_reply("upload")
    with pytest.raises(PlatformUnavailable):
        await platform.upload(thread, "a.patch", PATCH, "key")
    await platform.upload(thread, "a.patch", PATCH, "key")
    assert [post.files for post in slack.posts(thread.thread)] == [{"a.patch": PATCH}]


async def test_a_file_that_slack_discarded_before_the_retry_is_sent_anew(slack, platform, thread):
    slack.fail_next("files.completeUploadExternal", 503)
    with pytest.raises(PlatformUnavailable):
        await platform.upload(thread, "a.patch", PATCH, "key")
    slack.uploads = Uploads()
    await platform.upload(thread, "a.patch", PATCH, "key")
    assert [post.files for post in slack.posts(thread.thread)] == [{"a.patch": PATCH}]


async def test_a_file_for_a_deleted_thread_stays_out_of_the_channel(slack, platform, thread):
    await slack.remove_thread(thread.thread)
    with pytest.raises(PlatformRefused, match="thread has been deleted"):
        await platform.upload(thread, "a.patch", PATCH, "key")
    assert slack.posts(None) == []


async def test_a_refusal_names_the_missing_scope(slack, platform, thread):
    slack.can_upload = False
    with pytest.raises(PlatformRefused, match=r"scope files:write.*reinstall"):
        await platform.upload(thread, "a.patch", PATCH, "key")


@pytest.mark.parametrize("status", [302, 403])
async def test_a_blocked_transfer_names_the_host_to_allow(slack, platform, thread, status):
    slack.fail_next("transfer", status)
    with pytest.raises(PlatformRefused, match=r"files\.slack\.com"):
        await platform.upload(thread, "a.patch", PATCH, "key")


async def test_a_channel_without_the_bot_is_refused_with_the_remedy(slack, platform):
    with pytest.raises(PlatformRefused, match="/invite @forkbot"):
        await platform.upload(Place(slack.add_channel(bot_can_post=False)), "a.patch", PATCH, "key")


async def test_a_file_that_got_through_before_a_restart_is_not_sent_again(
    slack, platform, make_platform, thread
):
    tried = datetime.now(UTC)
    await slack.say(slack.alice, "mine", thread=thread.thread, files={"b.patch": PATCH})
    await platform.upload(thread, "a.patch", PATCH, "first")
    restarted = make_platform()
    await restarted.upload(thread, "a.patch", PATCH, "first", tried)
    await restarted.upload(thread, "b.patch", PATCH, "second", tried)
    await restarted.upload(thread, "a.patch", b"other", "third", tried)
    files = [post.files for post in slack.posts(thread.thread)]
    assert files == [{"a.patch": PATCH}, {"b.patch": PATCH}, {"a.patch": b"other"}]
