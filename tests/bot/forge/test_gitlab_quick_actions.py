"""No text runs a quick action on GitLab, and none looks different for that."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.forge.gitlab.quick_actions import defuse, restore
from tests.standins.gitlab.quick_actions import extract

LINES = ["/merge", "/CLOSE now", "", "text", "```", "````", "~~~", "  ```", "- ```", "- a", "> ```"]
LINES += ["``` `", "<div>", "<pre>", "</pre>", "<!--", "-->", "`", "\t```", "\r/merge", "/mer\rge"]


@pytest.mark.parametrize(
    "text",
    [
        "/merge",
        "Done.\n/Label ~bug\nThanks.",
        "a\r\n\r/mer\rge",
        "<div>\n```\n\n/merge\n```",
        "<!--\n\n```\n-->\n/merge",
        "- a\n  ```\n/merge\n  ```",
        "``` a ` b `\n\n/merge\n```",
    ],
)
def test_a_line_that_would_run_does_not(text):
    assert extract(text)[1]
    assert extract(defuse(text))[1] == []


@pytest.mark.parametrize(
    "text",
    [
        ">>>\n```\n>>>\n/merge",
        ">>> [!note]\n```\n>>>\n/merge",
        "Term\n: meaning\n  ```\n```\n```\n/merge",
        "\ufeff```\n```\n/merge",
    ],
)
def test_a_line_is_defused_where_only_gitlab_sees_no_code(text):
    assert defuse(text) == text.replace("/merge", r"\/merge")


@pytest.mark.parametrize(
    "text",
    [
        "```sh\n/merge\n/bin is here\n```",
        "````\n```\n/merge\n````\n\n~~~\n/close\n~~~",
        "<https://example.com>\n\n<!-- a\n\nb -->\n1. a\n   ```\n   b\n   ```\n```\n/merge\n```",
        "/usr/bin/env is missing, see a /merge\n\n    /merge",
    ],
)
def test_code_and_paths_are_left_alone(text):
    assert defuse(text) == restore(text) == text


def test_a_defused_line_looks_the_same():
    text = "Then:\n/merge when green\n\n/shrug"
    assert defuse(text) != text
    assert MarkdownIt().render(defuse(text)) == MarkdownIt().render(text)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(LINES), max_size=10).map("\n".join))
def test_any_text_runs_nothing_and_survives_being_read_and_written_back(text):
    sent = defuse(text)
    assert extract(sent)[1] == []
    assert defuse(sent) == defuse(restore(sent)) == sent
    assert restore(sent) == text.replace("\r", "\n")
