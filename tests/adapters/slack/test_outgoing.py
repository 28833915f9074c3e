import pytest

from adapters.slack.outgoing import SlackDialect
from bot.render.text.markdown import parse_markdown
from bot.render.text.paging import paginate
from tests.standins.slack.markup import Mrkdwn, emoji

escape = SlackDialect().escape


def written(markdown):
    (page,) = paginate(parse_markdown(markdown), SlackDialect())
    return page


@pytest.mark.parametrize(
    ("markdown", "mrkdwn"),
    [
        ("**a** *b* ~~c~~ `d`", "*a* _b_ ~c~ `d`"),
        ("**run `make` now**", "*run* `make` *now*"),
        ("**one\ntwo**", "*one*\n*two*"),
        ("un**do**ne", "un\u200b*do*\u200bne"),
        ("## A **big** title", "*A big title*"),
        ("1. a\n   - b\n2. c", "1. a\n    • b\n2. c"),
        ("> a\n> b", "> a\n> b"),
        ("```python\n# **x**\n```", "```\n# **x**\n```"),
    ],
)
def test_markdown_becomes_mrkdwn(markdown, mrkdwn):
    assert written(markdown) == mrkdwn


def test_three_characters_are_escaped_once_in_code_too():
    assert written("a <b> && `<&amp;>`") == "a &lt;b&gt; &amp;&amp; `&lt;&amp;amp;&gt;`"
    assert written("```\n<!here> &\n```") == "```\n&lt;!here&gt; &amp;\n```"


@pytest.mark.parametrize(
    ("markdown", "mrkdwn"),
    [
        ("https://x.io/a?b&c.", "<https://x.io/a?b&amp;c|x.io/a?b&amp;c>."),
        ("<HTTP://x.io>", "<http://x.io|x.io>"),
        ("[docs](https://x.io/a)", "docs (<https://x.io/a|x.io/a>)"),
        ("[x.io/a](https://x.io/a)", "<https://x.io/a|x.io/a>"),
        ("[a](<https://x.io/b|c d>)", "a (<https://x.io/b%7Cc%20d|x.io/b%7Cc%20d>)"),
        ("[a](slack://open)", "a (slack://open)"),
        ("[a](!channel)", "a (!channel)"),
        ("[`src/a.py`](src/a.py)", "`src/a.py`"),
    ],
)
def test_only_web_addresses_are_links_and_none_unfurls(markdown, mrkdwn):
    assert written(markdown) == mrkdwn
    assert list(Mrkdwn(mrkdwn, finds_names=True, finds_urls=True).unfurls()) == []


@pytest.mark.parametrize(
    "text", ["@here", "@channel", "@everyone", "<!here>", "<@U123>", "<!subteam^S1>", "@[here]()"]
)
def test_text_never_pings(text):
    for mrkdwn in written(text), escape(text):
        assert list(Mrkdwn(mrkdwn, finds_names=True, finds_urls=True).pings()) == []


@pytest.mark.parametrize(
    "text", ["snake_case_name", "2*3*4", "a * b * c", "*.py", "~/a and ~/b", "_private", "a ` b"]
)
def test_marks_that_format_nothing_are_left_alone(text):
    assert escape(text) == text


@pytest.mark.parametrize("mark", "*_~")
def test_marks_that_would_format_are_taken_off_the_edge_of_their_word(mark):
    assert escape(f"a {mark}b{mark} c_d") == f"a \xad{mark}\xadb\xad{mark}\xad c_d"


@pytest.mark.parametrize(
    "text",
    [
        "main.rs:100:5",
        "a[start:end:step] and 00:ab:cd:1234:ff",
        "std::thread::spawn :+1: :white_check_mark: :寿司:",
        "example.com:8080:a:b",
    ],
)
def test_text_shows_no_emoji_and_code_is_left_as_it_is(text):
    for mrkdwn in escape(text), written(f"# {text}"), written(f"- **{text}**"):
        assert emoji(mrkdwn) == []
        assert text in mrkdwn.replace("\u200b", "")
    assert written(f"`{text}`") == f"`{text}`"
    assert written(f"```\n{text}\n```") == f"```\n{text}\n```"


def test_an_address_shows_no_emoji_and_still_does_not_unfurl():
    mrkdwn = written("https://x.io/main.rs:100:5")
    assert mrkdwn == "<https://x.io/main.rs:100:5|x.io/main.rs:>\u200b100:5"
    assert list(Mrkdwn(mrkdwn, finds_names=True, finds_urls=True).unfurls()) == []


def test_a_literal_mark_does_not_pair_with_a_real_one():
    assert written(r"\*.py is **all**") == "\xad*\xad.py is *all*"


def test_plain_text_starts_no_quote_and_no_code():
    assert escape("> a") == "\xad&gt; a"
    assert "`" not in escape("`a` and ```")


def test_code_changes_only_where_it_would_break_out():
    assert written("`@here *a*`") == "`@here *a*`"
    assert written("``a`b``") == "`aˋb`"
    assert written("````\n``a\n```\n````") == "```\n``a\n`\u200b``\n```"
