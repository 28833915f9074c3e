import pytest

from adapters.discord.outgoing import DiscordDialect, content
from bot.render.page import Page
from bot.render.text.blocks import Code, Paragraph, Span
from bot.render.text.markdown import parse_markdown
from bot.render.text.paging import paginate
from tests.standins.discord.rules import emoji

escape = DiscordDialect().escape


def written(markdown):
    (page,) = paginate(parse_markdown(markdown), DiscordDialect())
    return page


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("__a__ _b_ ~~c~~ `d`", "**a** *b* ~~c~~ `d`"),
        ("**a**_b_", "**a**\u200b*b*"),
        ("# One\n##### Five", "# One\n\n### Five"),
        ("1. a\n   * b\n2. c", "1. a\n   - b\n2. c"),
        ("> a\n> b", "> a\n> b"),
        ("```c++\na << *b;\n```", "```c++\na << *b;\n```"),
    ],
)
def test_markdown_becomes_what_discord_renders(markdown, expected):
    assert written(markdown) == expected


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("<#1> <t:1:R> </ban:1> <:a:1>", r"\<#1> \<t:1:R> \</ban:1> \<\:a\:1>"),
        ("a || b || c", r"a \|\| b \|\| c"),
        ("__init__", r"\_\_init\_\_"),
        ("*a* ~~b~~ `c` \\", r"\*a\* \~\~b\~\~ \`c\` \\"),
        ("-# small", r"\-# small"),
        (">>> quote", r"\>>> quote"),
        ("  ## title", r"  \## title"),
        ("- item", r"\- item"),
        ("1. item", r"1\. item"),
        ("[bank](https://x.io)", r"[bank]\(<https://x.io>)"),
    ],
)
def test_plain_text_never_becomes_markup(text, escaped):
    assert escape(text) == escaped


@pytest.mark.parametrize(
    "text", ["snake_case_name", "a < b > c | d", "#12 - [x] (y)", "3.14 -1", "at 09:30:15: done"]
)
def test_harmless_text_is_left_alone(text):
    assert escape(text) == text


@pytest.mark.parametrize(
    "text", ["main.rs:100:5", "a.py:12:1234:x:", "::a::b::", "user:id:7", "C:8ball:+1:", ":m:"]
)
def test_no_text_becomes_an_emoji(text):
    assert emoji(text)
    assert emoji(f"{written(f'**{text}** {text}')} {content(Page('', footer=text))}") == []
    assert escape(text).replace("\\", "") == text
    assert written(f"`{text}`") == f"`{text}`"


@pytest.mark.parametrize("ping", ["@everyone", "@here", "<@1>", "<@!1>", "<@&1>"])
def test_text_never_pings(ping):
    assert ping not in written(f"hello {ping}")
    assert escape(ping).replace("\u200b", "").lstrip("\\") == ping


@pytest.mark.parametrize(
    "url", ["https://x.io/_a_/__b__?c=*d&e=~f", "https://discord.com/channels/1/2/3"]
)
def test_a_bare_address_stays_intact(url):
    assert written(f"See {url}.") == escape(f"See {url}.") == f"See <{url}>."


def test_an_address_does_not_ping_either():
    assert written("https://x.io/@everyone") == "<https://x.io/@%65veryone>"


def test_a_labelled_link_shows_where_it_leads():
    assert written("[your bank](https://x.io/a)") == "your bank (<https://x.io/a>)"


def test_code_changes_only_where_it_would_break_out():
    assert written("`<@1> @here __a__`") == "`<@1> @here __a__`"
    assert written("``a`b``") == "`` a`b ``"
    assert written("````md\n```\n````") == "```md\n`\u200b``\n```"


def test_a_language_that_is_none_is_left_out():
    assert paginate([Code("x", "a```b")], DiscordDialect()) == ["```\nx\n```"]


def test_a_link_to_a_thread_is_bare_so_that_it_shows_as_the_threads_name():
    url = "https://discord.com/channels/1/2"
    assert escape(f"Forked: {url}") == f"Forked: {url}"
    assert escape(f"{url}/3 by Ann") == f"{url}/3 by Ann"
    assert escape(f"{url}/_a_/b") == f"<{url}/_a_/b>"


def test_an_empty_line_in_a_quote_is_no_lone_angle_bracket():
    review = Paragraph((Span("One.\n\nTwo."),), quote=True)
    assert paginate([review], DiscordDialect()) == ["> One.\n> \u200b\n> Two."]


@pytest.mark.parametrize("markdown", ["- a", "1. a", "> a", "- a\n  - b"])
def test_the_footer_is_no_part_of_a_last_item_or_quote(markdown):
    text = written(markdown)
    assert content(Page(text, "answer 1")) == f"{text}\n\n-# answer 1"
