import re
from pathlib import Path

import anyio
import pytest

from bot.chat.events import Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.render.page import Button, Page
from tests.standins.discord.records import PERMISSIONS

SITE = "https://example.com/a"


PATCH = b"+@everyone caf\xe9\r\n\x00"


async def test_a_page_has_small_print_and_buttons_until_an_edit_drops_them(
    discord, platform, thread
):
    page = Page("Done.", "answer 2 · *a*", tuple(Button(f"B{n}", f"b:{n}") for n in range(7)))
    post = await platform.post(thread, page, "key")
    [shown] = discord.posts(thread.thread)
    assert (shown.id, shown.text) == (post, "Done.\n-# answer 2 · \\*a\\*")
    assert shown.buttons == [f"B{n}" for n in range(7)]
    await platform.edit(thread, post, Page("Undone."))
    assert (shown.text, shown.buttons) == ("Undone.", [])


async def test_each_of_25_buttons_reports_its_own_action(discord, platform, thread, receive_one):
    buttons = tuple(Button(f"{'Adopt ' * 12}{n}", f"{'a' * 77}:{n}") for n in range(25))
    await platform.post(thread, Page("Pick one.", buttons=buttons), "key")
    [post] = discord.posts(thread.thread)
    assert post.buttons == [button.label for button in buttons]
    for button in buttons:
        click = await receive_one(discord.click(discord.alice, post, button.label))
        assert (click.post, click.action) == (post.id, button.action)
    assert discord.refused == []


async def test_an_edit_drops_both_mention_and_buttons(discord, platform, thread, receive_one):
    page = Page("Allow it?", buttons=(Button("Allow", "yes"),), mention=discord.bob)
    await platform.post(thread, page, "key")
    [post] = discord.posts(thread.thread)
    assert post.text == f"{discord.mention(discord.bob)} Allow it?"
    assert (await receive_one(discord.click(discord.bob, post, "Allow"))).action == "yes"
    await platform.edit(thread, post.id, Page("Allowed."))
    assert (post.text, post.buttons) == ("Allowed.", [])
    assert (discord.pings, discord.refused) == ([discord.bob], [])


async def test_only_the_pages_mention_pings_and_nothing_unfurls(discord, platform, thread):
    text = f"@everyone {discord.mention(discord.bob)} <@&{discord.role}> {SITE}"
    page = Page(text, mention=discord.alice)
    await platform.edit(thread, await platform.post(thread, page, "key"), page)
    assert (discord.pings, discord.unfurls) == ([discord.alice], [])


async def test_a_mention_leaves_a_fence_at_the_start_of_its_line(discord, platform, thread):
    await platform.post(thread, Page("```\nx\n```", mention=discord.bob), "key")
    assert discord.all_posts[-1].text.splitlines()[:2] == [discord.mention(discord.bob), "```"]


@pytest.mark.parametrize("footer", ["*" * 100, "😀" * 100, "*" * 400])
async def test_the_fullest_page_fits(discord, platform, thread, footer):
    text = "😀" * (platform.dialect.limit // 2)
    page = Page(text, footer, (Button("😀" * 80, "a" * 80),), discord.alice)
    await platform.post(thread, page, "key")
    assert text in discord.all_posts[-1].text
    assert discord.all_posts[-1].text.partition("\n-# ")[2].count(footer[0]) >= 100


async def test_an_empty_page_is_still_a_post(discord, platform, thread):
    await platform.post(thread, Page(""), "key")
    assert len(discord.posts(thread.thread)) == 1


async def test_one_key_makes_one_post_even_across_a_restart(discord, running, thread):
    ids = []
    for key in "a" * 60 + "1", "a" * 60 + "1", "a" * 60 + "2":
        async with running() as platform:
            ids.append(await platform.post(thread, Page("Hello."), key))
    assert ids[0] == ids[1] != ids[2]


async def test_receipts_and_links_find_a_threads_first_post(discord, platform, thread):
    forum = discord.add_forum()
    first = await discord.forum_post(discord.alice, forum, "help")
    await discord.until(lambda: platform.client.get_channel(int(forum)))
    await platform.mark_received(thread, thread.thread)
    await platform.mark_received(Place(forum, first.id), first.id)
    assert [post.reactions for post in discord.all_posts] == [["👀"], ["👀"]]
    server = f"https://discord.com/channels/{discord.guild_id}"
    assert platform.link(thread) == f"{server}/{thread.thread}"
    assert platform.link(thread, "7") == f"{server}/{thread.thread}/7"
    assert platform.link(thread, thread.thread) == f"{server}/{thread.channel}/{thread.thread}"


async def test_deleting_twice_is_harmless_but_an_edit_is_then_refused(discord, platform, thread):
    post = await platform.post(thread, Page("Oops."), "key")
    await platform.delete(thread, post)
    await platform.delete(thread, post)
    assert discord.posts(thread.thread) == []
    with pytest.raises(PlatformRefused, match="no longer exists"):
        await platform.edit(thread, post, Page("Again."))


async def test_a_refusal_names_only_the_missing_permission(discord, running):
    channel = discord.add_channel(deny=["send_messages_in_threads"])
    place = Place(channel, await discord.start_thread(discord.alice, channel))
    async with running() as platform:
        with pytest.raises(PlatformRefused, match=r"#channel-2.*role: Send Messages in Threads\.$"):
            await platform.post(place, Page("Hello."), "key")


async def test_server_errors_and_long_limits_are_left_to_the_caller(discord, platform, thread):
    discord.fail_next("post", 503)
    with pytest.raises(PlatformUnavailable):
        await platform.post(thread, Page("Hello."), "key")
    discord.fail_next("post", 429, retry_after=45)
    with pytest.raises(RateLimited) as caught:
        await platform.post(thread, Page("Hello."), "key")
    assert caught.value.seconds == 45
    discord.fail_next("post", 429, retry_after=0.05)
    await platform.post(thread, Page("Hello."), "key")
    assert len(discord.posts(thread.thread)) == 1


async def test_a_cancelled_edit_frees_its_caller_and_lands_before_the_next(
    discord, platform, thread
):
    post = await platform.post(thread, Page("one"), "key")
    await platform.edit(thread, post, Page("two"))
    discord.fail_next("edit", 429, retry_after=0.4)
    with anyio.move_on_after(0.05) as scope:
        await platform.edit(thread, post, Page("stale"))
    assert scope.cancelled_caught
    await platform.edit(thread, post, Page("final"))
    assert discord.all_posts[-1].versions == ["one", "two", "stale", "final"]


async def test_a_burst_past_the_bucket_draws_no_429(discord, platform, thread):
    post = await platform.post(thread, Page("0"), "key")
    for frame in "12345":
        await platform.edit(thread, post, Page(frame))
    assert (discord.all_posts[-1].versions, discord.refused) == (list("012345"), [])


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
