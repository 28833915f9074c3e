"""What the bot sends, and what it makes of Slack's refusals."""

from urllib.parse import urlsplit

import pytest

from adapters.slack.api import translate_error
from adapters.slack.limits import LIMITS
from bot.chat.events import Person, Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited, Urgency
from bot.chat.rate_limits import RateLimiter
from bot.render.page import Button, Page
from tests.standins.discord.proxy import ForwardProxy
from tests.standins.slack.markup import emoji
from tests.standins.slack.rates import Rates

HELLO = Page("hello")


@pytest.fixture
def send(slack, platform):
    async def send(page, place=None):
        return slack.workspace.find(await platform.post(place or Place(slack.channel), page, "k"))

    return send


async def test_an_edit_replaces_text_footer_and_buttons(slack, platform, send):
    post = await send(Page("Working", "1 step", (Button("Stop", "stop"),)))
    assert (post.text, post.buttons) == ("Working\n1 step", ["Stop"])
    await platform.edit(Place(slack.channel), post.id, Page("*Done*"))
    assert (post.text, post.buttons) == ("*Done*", [])
    assert post.content.blocks[0]["expand"]


async def test_each_of_25_buttons_on_a_full_page_reports_its_own_action(slack, inbox, send):
    buttons = tuple(Button(f"{'Adopt ' * 12}{n}", f"{'a' * 77}:{n}") for n in range(25))
    post = await send(Page("x" * 3000, "&" * 500, buttons, slack.alice))
    assert post.buttons == [button.label for button in buttons]
    for button in buttons:
        await slack.click(slack.alice, post, button.label)
        [click] = await inbox.wait_for()
        assert (click.post, click.action) == (post.id, button.action)
    assert slack.refused == []


async def test_an_edit_drops_both_mention_and_buttons(slack, platform, inbox, send):
    post = await send(Page("Allow it?", buttons=(Button("Allow", "yes"),), mention=slack.bob))
    assert post.text == f"{slack.mention(slack.bob)} Allow it?"
    await slack.click(slack.bob, post, "Allow")
    assert [click.action for click in await inbox.wait_for()] == ["yes"]
    await platform.edit(Place(slack.channel), post.id, Page("Allowed."))
    assert (post.text, post.buttons) == ("Allowed.", [])
    assert (slack.pings, slack.refused) == ([slack.bob], [])


async def test_nothing_but_the_pages_mention_pings_or_unfurls(slack, platform, send):
    text = f"@here &lt;!channel&gt; &lt;@{slack.bob}&gt; https://example.com/a <https://a.io|a.io>"
    hostile = f"<!here> <@{slack.bob}> @channel <https://example.com/b>"
    post = await send(Page(text, hostile, mention=slack.alice))
    await platform.edit(Place(slack.channel), post.id, Page(text, hostile))
    await platform.edit(Place(slack.channel), post.id, Page("", hostile))
    assert (slack.pings, slack.unfurls) == ([slack.alice], [])


async def test_a_screen_reader_gets_the_whole_page(send):
    words = "é " * 900 + "end"
    post = await send(
        Page(f"See <https://example.com/x|the docs>:\n```\na &lt; b\n```\n{words}", "answer 1")
    )
    assert post.fallback == f"See the docs:\na &lt; b\n{words}\nanswer 1"


@pytest.mark.parametrize("footer", ["&" * 500, "語" * 500, ":a" * 250])
async def test_the_text_is_cut_only_where_an_edit_would_be_refused(slack, platform, send, footer):
    post = await send(HELLO)
    await platform.edit(Place(slack.channel), post.id, Page("x" * 3000, footer))
    assert 3990 < len(post.fallback.encode()) <= 4000
    assert post.fallback.endswith(("&amp;…", "語…", "a…", ":…", "\u200b…"))


async def test_no_part_of_a_post_shows_an_emoji(send):
    place = "main.rs:100:5"
    post = await send(Page(f"`{place}`", place, (Button(place, "go"),)))
    assert emoji(post.text) == emoji(post.fallback) == []
    assert post.text.startswith(f"`{place}`")
    assert post.content.buttons[0]["text"] == {"type": "plain_text", "text": place, "emoji": False}


async def test_a_titled_link_is_never_edited_in(slack, platform, send):
    post = await send(HELLO)
    with pytest.raises(PlatformRefused, match="preview"):
        await platform.edit(Place(slack.channel), post.id, Page("<https://example.com/1|Fix it>"))
    assert (post.text, slack.unfurls) == ("hello", [])


@pytest.mark.parametrize(
    "page",
    [
        Page(""),
        Page(" \n", " "),
        Page("", mention="U1"),
        Page("", buttons=(Button("Stop", "stop"),)),
        Page("x" * 3000, "&" * 3000, mention="U1"),
        Page("pick", buttons=(Button("r" * 200, "same"),) * 30),
    ],
)
async def test_empty_and_overfull_pages_can_be_posted_and_edited(slack, platform, send, page):
    post = await send(page)
    await platform.edit(Place(slack.channel), post.id, page)
    assert page.text.strip() in post.text
    assert len(post.buttons) == len(page.buttons)


async def test_a_mention_does_not_break_a_leading_quote(send):
    assert (await send(Page("Done.", mention="U1"))).text == "<@U1> Done."
    assert (await send(Page("> quoted", mention="U1"))).text == "<@U1>\n> quoted"


async def test_receipts_and_deletions_can_be_repeated(slack, platform, send):
    asked, post = await slack.say(slack.alice, "hi"), await send(HELLO)
    for _ in range(2):
        await platform.mark_received(Place(slack.channel), asked.id)
        await platform.delete(Place(slack.channel), post.id)
    assert (asked.reactions, post.deleted) == (["eyes"], True)


async def test_a_thread_under_a_post_needs_no_call(slack, platform):
    assert await platform.open_thread_under(Place("C1"), "1.000002", "title") == Place(
        "C1", "1.000002"
    )
    assert slack.methods_called == set()


async def test_a_thread_beside_another_has_its_own_root_and_links(slack, platform, inbox, send):
    parent = Place(slack.channel, (await send(HELLO)).id)
    fork = await platform.open_thread_beside(
        parent, "title", Page("Forked"), Person("U1", "A"), "k"
    )
    root, reply = slack.workspace.find(fork.thread), await send(HELLO, fork)
    assert (root.text, root.thread, root.channel) == ("Forked\ncc <@U1>", None, slack.channel)
    assert reply.thread == root.id
    assert platform.link(fork) == platform.link(Place(slack.channel), root.id) == root.permalink
    assert platform.link(fork, reply.id) == reply.permalink


async def test_a_rate_limit_carries_its_wait(slack, send):
    slack.fail_next("post", 429, retry_after=7)
    with pytest.raises(RateLimited) as limited:
        await send(HELLO)
    assert limited.value.seconds == 7


async def test_a_server_error_is_not_retried_behind_the_schedulers_back(slack, send):
    slack.fail_next("post", 502)
    with pytest.raises(PlatformUnavailable, match="502"):
        await send(HELLO)
    assert slack.all_posts == []


@pytest.mark.parametrize("private", [False, True])
async def test_a_channel_without_the_bot_is_refused_with_the_remedy(slack, send, private):
    with pytest.raises(PlatformRefused, match="/invite @forkbot"):
        await send(HELLO, Place(slack.add_channel(bot_can_post=False, private=private)))


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        (
            {"error": "missing_scope", "needed": "reactions:write"},
            PlatformRefused,
            "scope reactions:write",
        ),
        ({"error": "token_revoked"}, PlatformRefused, "SLACK_BOT_TOKEN"),
        ({"error": "never_seen"}, PlatformRefused, "never_seen"),
        ({"error": "internal_error"}, PlatformUnavailable, "internal_error"),
        ({"error": "rate_limited"}, RateLimited, "5 s"),
    ],
)
def test_an_error_in_a_200_answer_counts(body, kind, text):
    error = translate_error("reactions.add", 200, {}, body, "forkbot")
    assert isinstance(error, kind)
    assert text in str(error)


@pytest.mark.parametrize(
    ("call", "method"),
    [
        ("post", "chat.postMessage"),
        ("edit", "chat.update"),
        ("delete", "chat.delete"),
        ("receipt", "reactions.add"),
        ("ephemeral", "chat.postEphemeral"),
        ("upload", "files.getUploadURLExternal"),
        ("upload", "files.completeUploadExternal"),
    ],
)
def test_spending_the_limits_in_full_draws_no_429_despite_delays(call, method):
    limiter, place, sent = RateLimiter(LIMITS), Place("C1"), []
    for now in (tick / 10 for tick in range(2000)):
        while not limiter.delay(call, place, Urgency.FINAL, now):
            limiter.spend(call, place, now)
            sent.append(now)
            assert len(sent) < 1000
    rates = Rates()
    arrivals = [max(at, 1) for at in sent]  # the first burst is a second late
    assert not any(rates.admit(method, "C1", at) for at in arrivals)


@pytest.mark.parametrize("spoil", [("s3cret", "s3cret-wrong"), ("127.0.0.1:", "127.0.0.1:port")])
async def test_a_proxys_password_is_not_shown(
    slack, make_platform, no_retry_pauses, monkeypatch, spoil
):
    url = slack.api_url.replace("http", "https")
    async with ForwardProxy(urlsplit(slack.api_url).netloc) as proxy:
        monkeypatch.delenv("no_proxy")
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace(*spoil))
        with pytest.raises(PlatformUnavailable, match="proxy") as raised:
            await make_platform(api_url=url).post(Place(slack.channel), HELLO, "key")
    assert "s3cret" not in str(raised.value)
