"""Inbound text, and links to posts."""

import pytest

from adapters.slack.markup import LeadingTags, parse_leading_tags, to_plain_text, unnamed_targets
from bot.chat.events import Place

HERE = Place("C1", "1700000000.000100")
ARCHIVES = "https://acme.slack.com/archives"
ANSWER = f"<{ARCHIVES}/C1/p1700000009000200?thread_ts=1700000000.000100&amp;cid=C1>"
ANSWER_TS = "1700000009.000200"


@pytest.mark.parametrize(
    ("markup", "typed"),
    [
        ("a &amp;&amp; b &gt; c", "a && b > c"),
        ("&amp;lt; &amp;amp; &quot;", "&lt; &amp; &quot;"),
        ("&lt;@U1&gt;", "<@U1>"),
        ("<@U1>, <@U2|bob>, <@U3>", "@R&amp;D, @bob, @U3"),
        ("<#C1> <#C1|> <#C2|ops>", "#dev #dev #ops"),
        ("<!here> <!subteam^S1|@oncall> <!date^1^{date}|today>", "@here @oncall today"),
        ("<https://a.io/?x=1&amp;y=2>", "https://a.io/?x=1&y=2"),
        ("<https://a.io/docs|docs>", "docs (https://a.io/docs)"),
        ("<https://a.io/long/path|a.io/long/…>", "https://a.io/long/path"),
        ("<https://a.io|https://a.io>", "https://a.io"),
        ("!sh python <http://setup.py|setup.py>", "!sh python setup.py"),
        ("<mailto:git@a.io|git@a.io>:acme/shop", "git@a.io:acme/shop"),
    ],
)
def test_markup_becomes_what_was_typed(markup, typed):
    assert to_plain_text(markup, {"@U1": "R&amp;D", "#C1": "dev"}) == typed


def test_only_missing_names_are_looked_up_and_each_once():
    assert unnamed_targets("<@U1> <#C1|> <@U1> <#C2|ops> <!here> <https://a.io>") == ["@U1", "#C1"]


@pytest.mark.parametrize(
    ("markup", "opening"),
    [
        (" <@UBOT>:\u00a0!stop", LeadingTags("!stop", None, False)),
        ("<@UBOT|forkbot>", LeadingTags("", None, False)),
        ("<@UBOT>:tada:", LeadingTags(":tada:", None, False)),
        ("ask <@UBOT>", LeadingTags("ask <@UBOT>", None, False)),
        ("<@U1> look", LeadingTags("<@U1> look", None, True)),
        ("<!here> look", LeadingTags("<!here> look", None, True)),
        ("<@UBOT> <@U1> wrote it", LeadingTags("<@U1> wrote it", None, False)),
        (f"<@UBOT> {ANSWER} again", LeadingTags("again", ANSWER_TS, False)),
        (f"{ANSWER}\n<@UBOT> again", LeadingTags("again", ANSWER_TS, False)),
        (f"{ANSWER[:-1]}|this one>", LeadingTags("", ANSWER_TS, False)),
        (f"{ANSWER} {ANSWER}", LeadingTags(ANSWER, ANSWER_TS, False)),
        (f"<{ARCHIVES}/C1/p1700000000000100> hm", LeadingTags("hm", HERE.thread, False)),
        (f"see {ANSWER}", LeadingTags(f"see {ANSWER}", None, False)),
    ],
)
def test_the_opening_is_taken_off(markup, opening):
    assert parse_leading_tags(markup, "UBOT", HERE) == opening


@pytest.mark.parametrize("place", [Place("C1"), Place("C1", "1.000001"), Place("C2", HERE.thread)])
def test_a_link_to_another_thread_stays_in_the_text(place):
    assert parse_leading_tags(ANSWER, "UBOT", place) == LeadingTags(ANSWER, None, False)
