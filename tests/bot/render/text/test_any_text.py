"""What holds for the messages that each platform is sent, whatever the text."""

import re
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from adapters.discord import outgoing as to_discord
from adapters.discord.outgoing import DiscordDialect
from adapters.slack import outgoing as to_slack
from adapters.slack.outgoing import SlackDialect
from bot.render.posts import plain_pages, run_pages
from bot.render.text.blocks import Code
from bot.render.text.markdown import parse_plain
from bot.render.text.paging import paginate
from bot.render.view import AnswerDetails, View
from bot.workspace.api import Size
from tests.bot.render.texts import CLUSTERS, any_piece, may_name_a_language, repeated, traced
from tests.fuzz.seeded import seeded
from tests.standins.discord import rules as discord_rules
from tests.standins.slack import rules as slack_rules

ASKER = "9" * 20
ANSWER = AnswerDetails(
    9999, "entry", 99_999, (9999.0, None), Size(files=999, added=10**6, removed=9999)
)


@pytest.fixture(params=[SlackDialect(), DiscordDialect()], ids=["slack", "discord"], scope="module")
def dialect(request):
    return request.param


def check_as_sent(page, dialect):
    """With a footer and a mention, by the rules of the platform's stand-in."""
    page = replace(page, mention=ASKER)
    assert page.text.strip()
    if isinstance(dialect, SlackDialect):
        assert len(page.text.encode()) <= 3000
        content = slack_rules.read_content(to_slack.content(page))
        pieces = list(content.mrkdwn(parse="none", link_names=False))
        assert [ping for piece in pieces for ping in piece.pings()] == [ASKER]
        assert [url for piece in pieces for url in piece.unfurls()] == []
        sent = content.shown
    else:
        sent = to_discord.content(page)
        discord_rules.read_text({"content": sent})
    assert page.text in sent and page.footer in sent
    fences = [line for line in page.text.split("\n") if "```" in line]
    assert all(re.fullmatch(r"```[\w+#.-]*", line) for line in fences[::2])
    assert fences[1::2] == ["```"] * len(fences[::2])


@seeded(40)
@given(text=repeated(any_piece()))
@example(text="\x01" * 3000)
@example(text="```\n" + "\x1b" * 3000)
def test_an_answer_arrives_whole_in_valid_posts(dialect, text):
    view = View(outcome="finished", replies=[text], answer=ANSWER)
    pages = run_pages(view, dialect, run="run", asker=ASKER, now=0)
    for page in pages:
        check_as_sent(page, dialect)
    is_cut = len(text) > 16_000  # where a table goes on, its heading comes again
    if not may_name_a_language(text) and not (is_cut and "|-" in text):
        assert traced("".join(page.text for page in pages)) == traced(text)
    assert pages[-1].footer.startswith("answer 9999")


@seeded(25)
@given(text=repeated(any_piece(st.just("```"))))
def test_a_note_arrives_whole_in_valid_posts(dialect, text):
    pages = plain_pages(text, dialect)
    for page in pages:
        check_as_sent(page, dialect)
    assert traced("".join(page.text for page in pages)) == traced(text)


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_no_cut_goes_through_what_shows_as_one_character(dialect, cluster):
    text = "x" + cluster * 1200
    for pages in paginate(parse_plain(text), dialect), paginate([Code(text)], dialect):
        assert len(pages) > 1
        assert sum(page.count(cluster) for page in pages) == 1200
        assert not any(page.replace(cluster, "").strip("x`\n") for page in pages)


def test_control_characters_show_as_their_signs(dialect):
    assert paginate(parse_plain("a\x1b[0m\tb\udc80"), dialect) == ["a␛[0m\tb\ufffd"]
    assert paginate([Code("\x07")], dialect) == ["```\n␇\n```"]
