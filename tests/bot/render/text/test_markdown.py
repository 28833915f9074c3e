import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.render.text.blocks import Code, Paragraph, Span
from bot.render.text.markdown import parse_markdown, parse_plain


def spans(markdown):
    (paragraph,) = parse_markdown(markdown)
    return list(paragraph.spans)


def text_of(block):
    return block.text if isinstance(block, Code) else "".join(span.text for span in block.spans)


def link(url):
    return Span(url, href=url)


def test_styles_nest():
    assert spans("**a *b*** ~~c~~ `*d*`") == [
        Span("a ", bold=True),
        Span("b", bold=True, italic=True),
        Span(" "),
        Span("c", strike=True),
        Span(" "),
        Span("*d*", code=True),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "<div>\nhello\n</div>",
        "a List<T> or a List<std::string>",
        "<!-- a comment -->",
        "Ada <ada@example.com>",
        "one line\nand the next",
        "cut off in **bold",
        "cut off in `code",
        "cut off in a [link](htt",
        "[unused]: somewhere.md 'A title'",
    ],
)
def test_what_is_not_formatting_stays_as_written(text):
    assert spans(text) == [Span(text)]


def test_headings_and_quotes_are_noted_on_their_paragraphs():
    assert parse_markdown("## Title\n> quoted\n\nplain") == [
        Paragraph((Span("Title"),), heading=2),
        Paragraph((Span("quoted"),), quote=True),
        Paragraph((Span("plain"),)),
    ]


def test_list_items_know_their_marker_and_depth():
    blocks = parse_markdown("3. a\n   - b\n   - c\n3. d\n9. e\n\n- f")
    assert [(b.marker, b.depth, b.tight, text_of(b)) for b in blocks] == [
        ("3.", 1, False, "a"),
        ("•", 2, True, "b"),
        ("•", 2, True, "c"),
        ("4.", 1, True, "d"),
        ("9.", 1, True, "e"),
        ("•", 1, False, "f"),
    ]


def test_code_in_a_list_loses_only_the_indent_of_the_list():
    assert parse_markdown("1. ```py\n   if a:\n       b()\n   ```") == [
        Paragraph((), depth=1, marker="1."),
        Code("if a:\n    b()", "py"),
    ]


def test_a_fence_that_is_still_open_is_code():
    assert parse_markdown("```sh\nmake te") == [Code("make te", "sh")]


def test_words_after_a_fence_are_kept():
    assert parse_markdown("```py title=a.py\nx\n```") == [
        Paragraph((Span("title=a.py", code=True),)),
        Code("x", "py"),
    ]


def test_a_table_becomes_aligned_code():
    table = "| name | n | ok |\n|---|--:|:-:|\n| **日本語** | 7 | y |\n| `a\\|b` | 100 | yes |"
    assert parse_markdown(table) == [
        Code("name   |   n | ok\n------ | --- | ---\n日本語 |   7 |  y\na|b    | 100 | yes")
    ]


def test_a_table_keeps_its_links_and_the_cells_without_a_heading():
    (table,) = parse_markdown("> | a |\n> |---|\n> | [docs](https://x.io/d) | extra |")
    assert table.text.split("\n")[-1] == "docs (https://x.io/d) | extra"


def test_one_huge_cell_does_not_widen_every_row():
    (table,) = parse_markdown(f"a|b\n-|-\n{'x' * 5000}|y\n" + "c|d\n" * 100)
    assert len(table.text) < 15_000


def test_images_become_links_and_titles_stay():
    assert spans('![chart](https://x.io/c.png "Sales")') == [
        Span("chart", href="https://x.io/c.png"),
        Span(' "Sales"'),
    ]
    assert spans("![](https://x.io/c.png)") == [link("https://x.io/c.png")]


@pytest.mark.parametrize("parse", [parse_markdown, parse_plain])
@pytest.mark.parametrize(
    "url", ["https://x.io/pkg/__init__.py", "http://x.io/A_(b)", "https://x.io/?a=1&copy=2#top"]
)
def test_a_bare_address_is_whole_and_ends_before_the_punctuation(parse, url):
    assert parse(f"(see {url}).") == [Paragraph((Span("(see "), link(url), Span(").")))]


def test_an_address_does_not_swallow_the_end_of_its_emphasis():
    assert spans("**https://x.io**'s") == [
        Span("https://x.io", bold=True, href="https://x.io"),
        Span("'s"),
    ]


@pytest.mark.parametrize(
    "text",
    ["> " * 200 + "bottom", "- " * 200 + "bottom", "".join(f"{'  ' * n}- x\n" for n in range(60))],
    ids=["quotes", "bullets", "indents"],
)
def test_deep_nesting_drops_nothing(text):
    text += "\n\nafter"
    shown = " ".join(map(text_of, parse_markdown(text)))
    assert re.findall(r"\w+", shown) == re.findall(r"\w+", text)


def test_plain_text_is_literal_except_for_backticks():
    assert parse_plain("# **No** such\n- file: `a*b` ```") == [
        Paragraph((Span("# **No** such\n- file: "), Span("a*b", code=True), Span(" ```")))
    ]


@pytest.mark.parametrize("parse", [parse_markdown, parse_plain])
def test_blank_text_has_no_blocks(parse):
    assert parse(" \n") == []


SYNTAX = [
    *["*", "**", "_", "~~", "`", "\\", "<", ">", "https://x.io/"],
    *["|", "[", "]", "(", ")", "](", "![", "]:", '"'],
    *[" ", "    ", "\n", "\n\n", "\n- ", "\n1. ", "\n> ", "\n# ", "\n```", "\n|-|-|\n", "\n---\n"],
]


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(SYNTAX) | st.none(), max_size=40))
def test_no_word_is_dropped_whatever_surrounds_it(pieces):
    text = "".join(piece or f"w{n}w" for n, piece in enumerate(pieces))
    kept = repr(parse_markdown(text))
    assert [word for word in re.findall(r"w\d+w", text) if word not in kept] == []
