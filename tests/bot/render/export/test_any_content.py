"""Whatever the text, a page and a Markdown file keep their shape."""

import re
from datetime import UTC, datetime
from html import unescape

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.agent.messages import ToolCall, Usage
from bot.render.export.document import (
    CollapsedItem,
    ExportDocument,
    ExportedBranch,
    ExportedRun,
    MessageItem,
    NoticeItem,
    ReplyItem,
    Snippet,
    ToolCallItem,
    exported_change,
    tool_call_item,
)
from bot.render.export.html import Highlighter, SafeMarkdown
from bot.render.export.markdown import as_markdown
from bot.workspace.api import Diff, Size

NOW = datetime.now(UTC)
PIECES = [
    *(
        "```",
        "````",
        "~~~",
        "`",
        "\n",
        "\n\n",
        "    ",
        "\t",
        " ",
        "> ",
        "- ",
        "# ",
        "---",
        "|",
        "\\",
    ),
    *(
        "<script>",
        "<!--",
        "<",
        "![a](x.png)",
        "[a](javascript:a)",
        "[a](",
        "[a]: x",
        "[a]",
        "a",
        "*",
    ),
]
texts = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
VIEWER = MarkdownIt("commonmark").enable("table")
VIEWER.validateLink = lambda url: True


def markdown(text):
    step = ToolCallItem(text, text, True, (Snippet(text), Snippet(text, is_diff=True)))
    items = (
        MessageItem(text, NOW, text, text, files=(text,)),
        step,
        CollapsedItem("A", text),
        NoticeItem(f"a{text}"),
    )
    run = ExportedRun((*items, ReplyItem(text), NoticeItem("The end")))
    branch = ExportedBranch("b", text, None, text, None, (), None, (run,))
    return "".join(as_markdown(ExportDocument("s", text, text, NOW, Usage(), (branch,))))


@given(texts)
@example("- ```\n<script>")
@example("[a](\njavascript:a)")
@settings(max_examples=60, deadline=None)
def test_no_text_leaves_its_block_in_markdown(text):
    tokens = VIEWER.parse(markdown(text))
    kinds = {each.type for token in tokens for each in (token, *(token.children or ()))}
    assert kinds.isdisjoint({"html_block", "html_inline", "image", "link_open"})
    assert [t.tag for t in tokens if t.type == "heading_open" and t.level == 0] == ["h1"]
    assert (tokens[-2].content, tokens[-2].level) == ("*The end*", 1)


def test_an_ordinary_answer_stays_markdown():
    answer = "**Fixed**, as [here](https://example.com).\n\n```html\n<b>1</b>\n```"
    assert "> **Fixed**, as [here](https://example.com).\n> \n> ```html\n" in markdown(answer)


@given(texts)
@settings(max_examples=60, deadline=None)
def test_an_answer_brings_no_markup_of_its_own_into_a_page(text):
    assert not re.search("<(script|img|a |!)", SafeMarkdown(Highlighter()).as_html(text))


@pytest.mark.parametrize("text", [">" * 200 + " deep", "[note]: deep", "```raw\ndeep <b>\n```"])
def test_a_page_loses_no_words(text):
    assert "deep" in SafeMarkdown(Highlighter()).as_html(text)


@pytest.mark.parametrize("file", ["a.py", "a.md", "a.html", "a.unknown"])
def test_each_row_of_a_diff_has_its_own_line_and_number(file):
    hunks = '@@ -7,3 +9,3 @@ f\n \n-"""<a>\n+x = 1\n y\n\\ No newline\n@@ -20,0 +22 @@\n+@@'
    rows = Highlighter().diff(hunks, file)
    assert [(r.kind, r.number, unescape(re.sub("<.*?>", "", str(r.code)))) for r in rows] == [
        ("remark", None, "@@ -7,3 +9,3 @@ f"),
        ("same", 9, ""),
        ("removed", 8, '"""<a>'),
        ("added", 10, "x = 1"),
        ("same", 11, "y"),
        ("remark", None, "No newline"),
        ("remark", None, "@@ -20,0 +22 @@"),
        ("added", 22, "@@"),
    ]


def test_a_huge_diff_is_cut_and_its_counts_stay_right():
    def section(number, lines):
        return f"diff --git a/{number} b/{number}\n@@ -0,0 +1,{lines} @@\n" + "+line\n" * lines

    patch = "".join(section(number, 20_000 if number < 7 else 1) for number in range(302))
    change = exported_change(Diff(size=Size(files=302), files=(), patch=patch.encode()), str)
    assert (len(change.files), change.notes) == (300, ("And 2 more files.",))
    assert change.files[0].added == 20_000
    assert change.files[0].hunks.endswith("+line\n\\ The rest is left out.")
    assert sum(len(file.hunks) for file in change.files) < 510_000


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("bash", {"command": "ls", "retries": 4711}),
        ("bash", {"command": [4711]}),
        ("edit", {"path": "a", "edits": [{"old": 4711}]}),
        ("write", {"path": f"{'a' * 90}4711", "content": ""}),
        ("unknown", {"words": 4711}),
    ],
)
def test_a_step_shows_every_argument_whatever_its_shape(name, arguments):
    step = tool_call_item(ToolCall(id="1", name=name, arguments=arguments))
    assert any("4711" in snippet.text for snippet in step.snippets)
