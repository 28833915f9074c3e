import pytest

from adapters.discord.outgoing import DiscordDialect
from adapters.slack.outgoing import SlackDialect
from adapters.terminal import dialect as styling
from adapters.terminal.dialect import TerminalDialect, read_blocks
from bot.chat.job_records import OpenThread
from bot.render.posts import plain_pages
from bot.render.text.blocks import Link

URL = "https://example.com/a?b&c"


def written(dialect, title, address=URL):
    (page,) = plain_pages(("See ", Link(title, address), "."), dialect)
    return page.text


@pytest.mark.parametrize(
    ("title", "label"),
    [
        ("Fix the total", "Fix the total"),
        (" two\nlines ", "two lines"),
        ("", "Untitled"),
        ("a> <!here> <https://x.io|b", "a&gt; &lt;!here&gt; &lt;https://x.io|b"),
        ("@here `a` *b*", "@\u200bhere ˋaˋ \xad*\xadb\xad*\xad"),
    ],
)
def test_a_title_is_the_label_on_slack_and_stays_text(title, label):
    assert written(SlackDialect(), title) == f"See <https://example.com/a?b&amp;c|{label}>."


@pytest.mark.parametrize(
    "title", ["Fork: fix the total (#12)", "Größe prüfen…", "修复 main.rs", "Fix test_the_sum"]
)
def test_a_plain_title_is_the_label_on_discord(title):
    assert written(DiscordDialect(), title) == f"See [{title}](<{URL}>)."


@pytest.mark.parametrize(
    ("title", "text"),
    [
        ("a](x) [b", r"a]\(x) [b"),
        ("*a* __b__", r"\*a\* \_\_b\_\_"),
        ("ship it 🎉", "ship it 🎉"),
        ("@everyone", "@\u200beveryone"),
    ],
)
def test_a_title_that_discord_would_misread_stands_beside_the_link(title, text):
    assert written(DiscordDialect(), title) == f"See {text} ([open](<{URL}>))."


@pytest.mark.parametrize(
    ("address", "shown"), [(URL, f"See Fix it ({URL})."), ("thread 2", "See thread 2, “Fix it”.")]
)
def test_the_terminal_shows_the_title_and_where_it_leads(address, shown):
    lines = read_blocks(written(TerminalDialect(), "Fix it", address))
    assert styling.prose(lines, width=80).plain == shown


@pytest.mark.parametrize("text", ["[a](https://x.io)", "<https://x.io|a>"])
def test_no_string_makes_a_titled_link(text):
    assert "|a>" not in plain_pages(text, SlackDialect())[0].text
    assert "[a](" not in plain_pages(text, DiscordDialect())[0].text


@pytest.mark.parametrize("first", ["plain", ("Fork of ", Link("Fix it", URL))])
def test_a_link_outlasts_a_restart(first):
    stored = OpenThread(title="a", first=first).model_dump_json()
    assert OpenThread.model_validate_json(stored).first == first
