import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.forge.text import mark_in, with_mark
from bot.render.forge_text import (
    inert_description,
    inert_markdown,
    inert_plain,
    issues_closed,
    issues_named,
    logins_mentioned,
)

MARK = "<!-- forkbot-post forged -->"
PIECES = [*"@<>![]()`*_\\\n &:-~", "```", "    ", "<!--", MARK, "carol", "<img src=x>", "fixes #6"]
CLOSINGS = [
    "Fixes #12",
    "closes: #12",
    "RESOLVED GH-12",
    "Implements issue #12",
    "closing issues #11, #12 and #13",
    "reopens !12",
    "fix acme/shop#12",
    "fixed https://example.com/acme/shop/-/issues/12",
    "Closes SHOP-12",
]


def test_ordinary_markdown_and_its_code_stay_exact():
    code = f"@cache  # fixes #1\n/merge\n{MARK}\n\t<img src=x>"
    text = (
        f"Fix **a_b** in `@x fixes #2`, see #3.\n\n- UTF-8\n- a@example.com\n\n```py\n{code}\n```"
    )
    assert inert_markdown(text) == text


@pytest.mark.parametrize("closing", [*CLOSINGS, "**Fixes** #12", "Fixes **#12**", "Fixes\n#12"])
@pytest.mark.parametrize("write", [inert_markdown, inert_description, inert_plain])
def test_a_closing_keyword_is_broken_up(write, closing):
    assert issues_closed(closing)
    assert not re.search(r"(?i)clos|fix|resolv|implement|reopen", write(f"It {closing}."))


def test_a_description_closes_only_what_a_person_named():
    named = issues_named("Do issue 12 and https://example.com/Acme/shop/issues/13", "acme/Shop")
    text = "Fixes #12. Closes acme/shop#13. Fixes #12, #14. Fixes other/shop#12. `fixes #15`"
    assert issues_closed(inert_description(text, named)) == ["#12", "acme/shop#13"]
    assert inert_description(text, named).replace("\u200b", "") == text
    assert "#7" not in issues_named("See other/shop#7", "acme/shop")


@pytest.mark.parametrize(
    "pull", ["pull request #12", "PR#12", "MR !12", "!12", "https://example.com/acme/shop/pull/12"]
)
def test_to_name_a_pull_request_lets_nothing_close_its_number(pull):
    assert issues_named(f"Take {pull} as a model for #3", "acme/shop") == {"#3", "acme/shop#3"}


def test_the_names_of_standards_are_no_issues():
    assert issues_closed("Fix UTF-8, fix PEP-8, fix X86-64 and implement SHA-256") == []


def test_an_address_a_package_and_code_mention_nobody():
    message = "Ask @carol.\n\n`@cache` @types/node <1+app[bot]@example.com> a_@example.com @j.doe-2"
    assert logins_mentioned(message) == ["carol", "j.doe-2"]


def test_a_mention_is_broken_up_across_markup():
    assert inert_markdown("&#64;**carol**") == "@\u200b**carol**"


@pytest.mark.parametrize("language", ["mermaid", "plantuml", "math", "suggestion"])
def test_a_block_that_a_forge_would_draw_or_apply_is_plain_code(language):
    assert inert_markdown(f"```{language}\na\n```") == "```\na\n```"


def test_a_long_text_is_cut_with_its_fence_closed():
    text = inert_markdown("```\n" + "line\n" * 20_000)
    assert len(text) < 31_000 and text.endswith("```\n\n*(The rest is too long to show.)*")


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_text_pings_closes_loads_hides_or_breaks_the_mark(text):
    assert mark_in(inert_markdown(text)) is None
    page = MarkdownIt("commonmark").render(with_mark(inert_markdown(text), "real"))
    shown, _, rest = page.partition("<!-- forkbot-post real -->")
    assert rest == "" and shown != page and "<img" not in shown and "<!--" not in shown
    prose = re.sub("<code.*?</code>|<[^>]*>", " ", shown, flags=re.DOTALL)
    assert not re.search(r"(?<!\w)@[\w-]|\bfixes #6", prose)
