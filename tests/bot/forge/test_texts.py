import tracemalloc

import pytest

from bot.forge.logs import LogTail
from bot.forge.text import visible_markdown
from bot.secrets import Secrets

STAMP = "2026-01-01T10:00:00.1234567Z "


def end_of(*lines, piece=7):
    log, tail = "".join(f"{STAMP}{line}\r\n" for line in lines).encode(), LogTail()
    for start in range(0, len(log), piece):
        tail.feed(log[start : start + piece])
    return tail.text(Secrets(["ghp_secret"]))


def test_a_log_ends_at_its_last_error_before_the_clean_up():
    lines = ["##[error]one", "\x1b[31mnaïve\x1b[0m ghp_secret", "1%\r99%", "##[error]two", "upload"]
    ending = ["Post job cleanup.", "##[error]no cache"]
    assert end_of(*lines, *ending) == "##[error]one\nnaïve [secret]\n99%\n##[error]two"


def test_a_log_without_an_error_ends_before_the_clean_up():
    assert end_of("##[group]Run", "##[endgroup]", "ok", "Post job cleanup.", "git") == "Run\nok"


def test_a_log_is_cut_to_whole_lines():
    assert end_of(*range(100)).split() == [str(n) for n in range(40, 100)]
    assert end_of(*["x" * 900] * 60, piece=999).split() == ["x" * 500 + "…"] * 11


def test_an_endless_line_takes_no_memory():
    tail, piece = LogTail(), b"x" * 65_536
    tracemalloc.start()
    for _ in range(300):
        tail.feed(piece)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


@pytest.mark.parametrize(
    ("markdown", "seen"),
    [
        ("a<!-- x -->b\r\n<!--\r\n\r\n```\r\nx\r\n```\r\n-->c", "ab\nc"),
        ("a\n\n<!-- never closed\n\nx", "a"),
        ("<div>\n```\n<!-- x -->\n```", "<div>\n```\n\n```"),
        ("```html\n<!-- shown -->\n```\n<!-- x -->", "```html\n<!-- shown -->\n```"),
        ("a comment starts with <!-- in HTML", "a comment starts with <!-- in HTML"),
    ],
)
def test_html_comments_go_where_the_page_hides_them(markdown, seen):
    assert visible_markdown(markdown) == seen
