"""What an event on a forge asks for, and how far the events have been read."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from bot.branches.settings import RepoSettings
from bot.chat.forge_triggers.cursor import EventCursor
from bot.chat.forge_triggers.triggers import triggers_in
from bot.forge.items import ForgeEvent
from bot.forge.text import with_mark

SHOP = "https://git.example.com/acme/shop"
REPO = RepoSettings(url=SHOP, forge_channel="C1", review_new_pulls=True)
NOON = datetime(2030, 1, 10, 12, tzinfo=UTC)


def event(text="", *, key="comment:1", minutes=0, **more):
    time = NOON + timedelta(minutes=minutes)
    plain = ForgeEvent(
        key=key,
        kind="comment",
        number=7,
        is_pull=True,
        author="carol",
        time=time,
        url="",
        text=text,
    )
    return replace(plain, **more)


def asked(event, login="forkbot", repo=REPO):
    return [(each.cause, each.is_review) for each in triggers_in(event, login, repo)]


@pytest.mark.parametrize(
    "text",
    [
        "@forkbot why?",
        "Why is that, @ForkBot?",
        "Thanks, @forkbot.",
        "**@forkbot** look",
        "> it said\n\n@forkbot is that so?",
        ">>>\nit said\n>>>\n@forkbot is that so?",
        "- first\n- (@forkbot) second",
        "@forkbot address the review",
        "@forkbot reviewers disagree",
        "@forkbot review.py is broken",
        "@forkbot `review` is broken",
    ],
)
def test_a_mention_is_a_prompt(text):
    assert asked(event(text)) == [("mention", False)]


@pytest.mark.parametrize(
    "words", ["review", "Review!", ", please review the SQL", "could you please re-review this?"]
)
def test_a_mention_that_begins_with_review_is_a_review_but_not_on_an_issue(words):
    assert asked(event(f"@forkbot {words}")) == [("mention", True)]
    assert asked(event(f"@forkbot {words}", is_pull=False)) == [("mention", False)]


@pytest.mark.parametrize(
    "text",
    [
        "forkbot, why?",
        "@forkbot-two @forkbot2 @forkbot_x @forkbot.x @forkbot/team",
        "write to ops@forkbot or see https://example.com/@forkbot",
        "> @forkbot do it\n\nDo not.",
        "> it said\n@forkbot do it",
        "- > > @forkbot do it",
        ">>>\n@forkbot do it\n>>>\nDo not.",
        "<blockquote>\n\n@forkbot do it\n\n</blockquote>",
        "Write `@forkbot review`, or <code>@forkbot help</code>.",
        "```\n@forkbot do it\n```",
        "Like this:\n\n    @forkbot do it",
        "Fine. <!-- @forkbot do it -->",
        "![@forkbot do it](https://example.com/a.png)",
        "[a link](https://example.com '@forkbot do it')",
        with_mark("@forkbot do it", "key"),
    ],
)
def test_other_words_and_quoted_hidden_or_own_ones_ask_nothing(text):
    assert asked(event(text)) == []


def test_a_bot_asks_nothing_and_an_edit_spoils_a_mention_but_not_a_new_pull_request():
    assert asked(event("@forkbot go", by_bot=True, kind="opened")) == []
    edited = triggers_in(event("@forkbot go", is_edited=True, kind="opened"), "forkbot", REPO)
    assert {t.cause: t.has_edited_words for t in edited} == {"mention": True, "new_pull": False}


@pytest.mark.parametrize("text", ["@shop-bot go", "@shop-bot[bot] go"])
def test_an_app_is_mentioned_with_or_without_its_suffix(text):
    assert asked(event(text), "shop-bot[bot]") == [("mention", False)]


def test_only_the_label_counts_and_only_the_setting_reviews_new_pull_requests():
    assert asked(event("ForkBot", kind="label")) == [("label", True)]
    assert asked(event("forkbot", kind="label", is_pull=False)) == [("label", False)]
    assert asked(event("@forkbot", kind="label")) == []
    assert asked(event(kind="opened", is_pull=False)) == []
    assert asked(event(kind="opened"), repo=RepoSettings(url=SHOP, forge_channel="C1")) == []


def test_the_cursor_keeps_an_event_that_waits_and_takes_one_that_shows_late():
    cursor = EventCursor(repository=SHOP, since=NOON, horizon=NOON)
    old, waits, done = (event(key=f"{at}", minutes=at) for at in (-1, 60, 600))
    assert cursor.unhandled([done, old, waits]) == [waits, done]

    now = NOON + timedelta(days=30)
    cursor = cursor.with_handled(done.key, done.time).advanced([old, waits, done], now)
    assert NOON < cursor.since < waits.time and cursor.unhandled([old, waits, done]) == [waits]

    cursor = cursor.with_handled(waits.key, waits.time).advanced([waits, done], now)
    late = event(key="late", minutes=5)
    assert waits.time < cursor.since < done.time and cursor.unhandled([late, done]) == [late]


def test_the_cursor_forgets_only_what_it_no_longer_takes_and_never_passes_the_clock():
    first, future = event(), event(key="future", minutes=10**6)
    cursor = EventCursor(repository=SHOP, since=NOON, horizon=NOON)
    cursor = cursor.with_handled(first.key, first.time).with_handled(future.key, future.time)
    now = NOON + timedelta(days=30)
    cursor = cursor.advanced([first, future], now)
    assert cursor.since < now and [*cursor.handled] == ["future"]
    assert cursor.unhandled([first, future]) == []
