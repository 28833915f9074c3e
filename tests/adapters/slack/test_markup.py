"""Inbound text, and links to posts."""

import pytest

from adapters.slack.markup import Opening, as_typed, read_opening, unnamed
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
    assert as_typed(markup, {"@U1": "R&amp;D", "#C1": "dev"}) == typed


def test_only_missing_names_are_looked_up_and_each_once():
    assert unnamed("<@U1> <#C1|> <@U1> <#C2|ops> <!here> <https://a.io>") == ["@U1", "#C1"]


@pytest.mark.parametrize(
    ("markup", "opening"),
    [
        (" <@UBOT>:\u00a0!stop", Opening("!stop", None, False)),
        ("<@UBOT|forkbot>", Opening("", None, False)),
        ("<@UBOT>:tada:", Opening(":tada:", None, False)),
        ("ask <@UBOT>", Opening("ask <@UBOT>", None, False)),
        ("<@U1> look", Opening("<@U1> look", None, True)),
        ("<!here> look", Opening("<!here> look", None, True)),
        ("<@UBOT> <@U1> wrote it", Opening("<@U1> wrote it", None, False)),
        (f"<@UBOT> {ANSWER} again", Opening("again", ANSWER_TS, False)),
        (f"{ANSWER}\n<@UBOT> again", Opening("again", ANSWER_TS, False)),
        (f"{ANSWER[:-1]}|this one>", Opening("", ANSWER_TS, False)),
        (f"{ANSWER} {ANSWER}", Opening(ANSWER, ANSWER_TS, False)),
        (f"<{ARCHIVES}/C1/p1700000000000100> hm", Opening("hm", HERE.thread, False)),
        (f"see {ANSWER}", Opening(f"see {ANSWER}", None, False)),
    ],
)
def test_the_opening_is_taken_off(markup, opening):
    assert read_opening(markup, "UBOT", HERE) == opening


@pytest.mark.parametrize("place", [Place("C1"), Place("C1", "1.000001"), Place("C2", HERE.thread)])
def test_a_link_to_another_thread_stays_in_the_text(place):
    assert read_opening(ANSWER, "UBOT", place) == Opening(ANSWER, None, False)
