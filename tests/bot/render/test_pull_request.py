import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.render.pull_request import pull_body, pull_title
from bot.render.replies import pull_update_blocks

LINK = "https://chat.example.com/t/1"
PIECES = [*"@<>![]()`*_#\\\n &;-:|~", "```", "<!--", "carol", "img", "https://example.com/a", "#64"]


def html(markdown):
    return MarkdownIt("commonmark").render(markdown)


def test_ordinary_markdown_stays_as_it_reads():
    text = "## Why\n\nThe `@cache` of **a_b** broke.\n\n- one\n- two\n\n```py\n@x\n```\n\nFixes #12"
    body = pull_body(text, ["alice", "bob", "carol"], "Slack", LINK)
    assert body == (
        f"{text}\n\n---\n\nAsked for by alice, bob and carol in [this Slack thread]({LINK}), "
        "and written by forkbot."
    )


def test_a_title_is_one_silent_line():
    assert pull_title(" Ask\n@carol at a@example.com ") == "Ask @\u200bcarol at a@example.com"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(*[st.lists(st.sampled_from(PIECES), max_size=14).map("".join)] * 2)
def test_no_description_or_name_pings_loads_or_hides_anything(description, name):
    page = html(pull_body(description, [name], "Slack", LINK))
    assert "<img" not in page and "<!--" not in page
    assert f'<a href="{LINK}">this Slack thread</a>' in page
    prose = re.sub("<code.*?</code>|<a .*?</a>", " ", page, flags=re.DOTALL)
    assert not re.search(r"(?<!\w)@[a-z]", prose)


def test_a_thread_without_a_web_address_is_not_linked():
    body = pull_body("Done.", ["ada"], "Terminal", "thread 3")
    assert body.endswith("Asked for by ada, and written by forkbot.")


@pytest.mark.parametrize("link", ["#9", "acme/shop#9", "https://example.com/acme/shop/issues/9"])
def test_a_replacement_names_the_issue_that_it_would_no_longer_close(link):
    blocks = pull_update_blocks(1, ("Old", ""), (f"Words.\n\nFixes {link}", "Rebased."), [])
    assert f"Fixes {link}" in str(blocks)
