import pytest

from bot.chat.events import Person
from tests.standins.discord.records import time_of

pytestmark = pytest.mark.usefixtures("platform")


@pytest.fixture
def quote_of(discord, receive_one):
    """The one quote in a mention that replies to this post."""

    async def quote_of(post):
        event = await receive_one(
            discord.say(discord.alice, "fix this", reply_to=post, mention=True)
        )
        assert (event.text, event.reply_to, event.attachments) == ("fix this", None, ())
        [quote] = event.quotes
        return quote

    return quote_of


@pytest.mark.parametrize("resolved", [True, False])
async def test_a_reply_quotes_its_target_with_roles_and_files(discord, quote_of, resolved):
    discord.guild.resolves_replies = resolved
    discord.guild.users[discord.bob].nick = "Bobby"
    text = f"{discord.mention(discord.alice)} it broke"
    post = await discord.say(discord.bob, text, files={"app.log": b"boom", "message.txt": b"long"})
    quote = await quote_of(post)
    roles = frozenset({discord.role, discord.guild_id})
    assert (quote.post, quote.author) == (post.id, Person(discord.bob, "Bobby", roles))
    assert quote.text == "@Alice it broke\n\nlong"
    assert quote.time == time_of(post.id)
    assert [await each.fetch(10) for each in quote.attachments] == [b"boom"]
    assert discord.calls.count("message") == (0 if resolved else 1)


async def test_a_reply_counts_even_if_its_target_cannot_be_had(discord, thread, receive_one):
    post = await discord.say(discord.bob, "it broke")
    discord.guild.resolves_replies = False
    discord.fail_next("message", 503)
    failed = await receive_one(discord.say(discord.alice, "fix", reply_to=post, mention=True))
    await receive_one(discord.delete(post))
    deleted = await receive_one(discord.say(discord.alice, "fix", reply_to=post, mention=True))
    assert [(event.text, event.quotes) for event in (failed, deleted)] == [("fix", ())] * 2


async def test_a_target_is_fetched_only_for_a_mention(discord, thread, receive_one):
    await receive_one(discord.say(discord.bob, "why?", thread=thread.thread))
    discord.guild.resolves_replies = False
    event = await receive_one(discord.say(discord.alice, "because", reply_to=discord.all_posts[-1]))
    assert (event.quotes, discord.calls.count("message")) == ((), 0)


@pytest.mark.parametrize(
    ("own", "how", "lookups", "has_roles"),
    [
        (False, {"ping": False}, 0, False),
        (False, {}, 0, True),
        (False, {"mention": True}, 0, True),
        (True, {"ping": False}, 0, True),
        (False, {"mention": True, "ping": False}, 1, True),
    ],
)
async def test_a_quoted_author_is_looked_up_only_for_a_prompt_that_lacks_them(
    discord, thread, receive_one, own, how, lookups, has_roles
):
    await receive_one(discord.say(discord.bob, "why?", thread=thread.thread))
    author = discord.bob if own else discord.alice
    event = await receive_one(discord.say(author, "because", reply_to=discord.all_posts[-1], **how))
    [quote] = event.quotes
    assert (quote.text, discord.role in quote.author.roles) == ("why?", has_roles)
    assert discord.calls.count("person") == lookups


async def test_a_forward_has_no_author_and_keeps_its_embeds_and_files(discord, thread, receive_one):
    text, extra = f"ask {discord.mention(discord.bob)}", {"embeds": [{"title": "Down"}]}
    post = await discord.say(discord.mallory, text, files={"a.log": b"boom"}, extra=extra)
    event = await receive_one(discord.forward(discord.alice, post, thread.thread))
    [quote] = event.quotes
    assert (event.text, event.attachments) == ("", ())
    assert (quote.post, quote.author) == (post.id, Person("", "someone"))
    assert (quote.text, await quote.attachments[0].fetch(10)) == ("ask @Bob\n\nDown", b"boom")


async def test_an_alert_is_a_bots_and_reads_as_its_embed(discord, quote_of):
    quote = await quote_of(await discord.alert("Checkout is down", {"Errors": 41, "Host": "web-1"}))
    assert quote.author == Person(quote.author.id, "Alerts", bot=True)
    assert quote.text == "Checkout is down\nErrors: 41\nHost: web-1"
    assert "person" not in discord.calls


async def test_every_part_of_an_embed_is_read(discord, quote_of):
    embed = {
        "author": {"name": "Monitor"},
        "title": "KeyError",
        "url": "https://example.com/1",
        "description": "Since <t:1767225600:R>. Try </mute alert:12>",
        "fields": [{"name": "Owner", "value": discord.mention(discord.bob)}],
        "footer": {"text": "production"},
    }
    quote = await quote_of(await discord.say(discord.mallory, "", extra={"embeds": [embed]}))
    assert quote.text.splitlines() == [
        *("Monitor", "KeyError", "https://example.com/1"),
        *("Since 2026-01-01 00:00:00 UTC. Try /mute alert", "Owner: @Bob", "production"),
    ]


async def test_nested_components_and_link_buttons_are_read(discord, quote_of):
    link = {"type": 2, "style": 5, "label": "Logs", "url": "https://example.com/logs"}
    mute = {"type": 2, "style": 1, "label": "Mute", "custom_id": "mute"}
    section = {"type": 9, "components": [{"type": 10, "content": "Step 3"}], "accessory": link}
    inside = [{"type": 10, "content": "Build failed"}, section, {"type": 1, "components": [mute]}]
    extra = {"flags": 1 << 15, "components": [{"type": 17, "components": inside}]}
    quote = await quote_of(await discord.say(discord.add_user("CI", bot=True), "", extra=extra))
    assert quote.text == "Build failed\nStep 3\nLogs: https://example.com/logs\nButton: Mute"
    assert quote.author.bot


async def test_a_poll_is_read_with_its_votes(discord, quote_of):
    poll = {
        "question": {"text": "Revert?"},
        "answers": [{"answer_id": n, "poll_media": {"text": t}} for n, t in enumerate("YN", 1)],
        "expiry": "2026-01-02T00:00:00+00:00",
        "results": {
            "is_finalized": False,
            "answer_counts": [{"id": 1, "count": 2, "me_voted": False}],
        },
    }
    quote = await quote_of(await discord.say(discord.bob, "", extra={"poll": poll}))
    assert quote.text == "Poll: Revert?\n- Y (votes: 2)\n- N"


def media(name):
    return {"url": f"https://example.com/{name}"}


@pytest.mark.parametrize(
    ("extra", "text"),
    [
        ({"sticker_items": [{"id": "1", "name": "Wave", "format_type": 1}]}, "Sticker: Wave"),
        (
            {
                "poll": {
                    "question": {"text": "Revert?"},
                    "answers": [
                        {"answer_id": 1, "poll_media": {"text": "Y", "emoji": {"name": "👍"}}}
                    ],
                    "expiry": "2026-01-02T00:00:00+00:00",
                }
            },
            "Poll: Revert?\n- 👍 Y",
        ),
        (
            {"embeds": [{"provider": {"name": "Wiki"}, "title": "Plan", "image": media("a.png")}]},
            "Wiki\nPlan\nImage: https://example.com/a.png",
        ),
        (
            {"components": [{"type": 12, "items": [{"media": media("b"), "description": "CPU"}]}]},
            "Image: CPU: https://example.com/b",
        ),
        (
            {
                "components": [
                    {
                        "type": 1,
                        "components": [
                            {
                                "type": 3,
                                "custom_id": "where",
                                "placeholder": "Region",
                                "options": [{"label": each, "value": each} for each in "AB"],
                            }
                        ],
                    }
                ]
            },
            "Menu: Region: A, B",
        ),
    ],
)
async def test_what_a_prompt_shows_beside_its_text_is_quoted(
    discord, thread, receive_one, extra, text
):
    event = await receive_one(discord.say(discord.alice, "!sh ls", mention=True, extra=extra))
    assert (event.text, [quote.text for quote in event.quotes]) == ("!sh ls", [text])
    post = discord.all_posts[-1]
    forward = await receive_one(discord.forward(discord.bob, post, thread.thread))
    assert ("poll" in extra) != forward.quotes[0].text.endswith(text), "no poll can be forwarded"


async def test_a_links_preview_does_not_count_as_the_askers_words(discord, receive_one):
    extra = {"embeds": [{"type": "link", "description": "Push to main."}]}
    event = await receive_one(
        discord.say(discord.alice, "https://example.com", mention=True, extra=extra)
    )
    [preview] = event.quotes
    assert (event.text, preview.author.bot) == ("https://example.com", True)
