import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bot.workspace.inside.tool_server.terminal import Terminal

SECRET = "tr0ub4dor-three"


def shown(*pieces):
    scrolled = []
    terminal = Terminal(scrolled.append, [SECRET, "", "a"])
    for piece in pieces:
        terminal.feed(piece)
    terminal.feed(b"", final=True)
    return "".join(scrolled) + terminal.screen


CASES = [
    ("a\tb  \n\nc", "a\tb  \n\nc"),
    ("a\r\nb\r\r\n", "a\nb\n"),
    ("10%\r50%\r100%\r", "100%"),
    ("abcdef\rXY\n", "XYcdef\n"),
    ("working\r       \rdone\n", "done\n"),
    ("|\b/\b-\bok", "ok"),
    ("N\bNa\ba_\bm\b\b\b\b\b", "Nam"),
    ("\x1b[1;38:5:9mréd\x1b[0m\x1b(B\x1b[?25l\x1b[2 q\x1b=\a", "réd"),
    ("long line\r\x1b[Kshort", "short"),
    ("long line\x1b[2K\x1b[1Gshort", "short"),
    ("abcdef\x1b[3D\x1b[1K", "    ef"),
    ("abcdef\r\x1b[2P\x1b[C\x1b[X", "c ef"),
    ("a 1\nb 1\n\x1b[2Aa 2\nb 2\ndone\n", "a 2\nb 2\ndone\n"),
    ("kept\na\nb\n\x1b[2F\x1b[Jc\n", "kept\nc\n"),
    ("kept\na\nb\x1b[2K\x1b[1A\x1b[2K\x1b[Gc\n", "kept\nc\n"),
    ("a\nb\n\x1b[2Ac", "c\nb\n"),
    ("a \x1b7one\x1b8two \x1b[s1\x1b[u2", "a two 2"),
    ("old\nold\n\x1b[H\x1b[2J\x1b[3Jnew\n", "new\n"),
    ("old\n\x1bcnew\x1b[2;3Hx", "new\n  x"),
    ("\x1b]0;title\a\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "link"),
    ("before\n\x1b[?1049h\x1b[H\x1b[2Jfull\nscreen\x1b[?1049lafter\n", "before\nafter\n"),
    ("before\n\x1b[?1049h\x1b[Hstill on", "before\nstill on"),
    ("before\n\x1b[?1049lafter\n", "before\nafter\n"),
    ("\x1b[32m1/3\r2/3\x1b[0mWARNING\n\r2/3\r3/3", "2/3WARNING\n3/3"),
    ("a\x1b]never closed\nb\x1b", "a\nb"),
    (f"{SECRET[:5]}\x1b[31m{SECRET[5:]}", SECRET),
    (f"key {SECRET} 1\b2", f"key {SECRET} 2"),
    (f"{SECRET}\rok\n", "ok\n"),
    (f"key {SECRET}\b\b\x1b[K", "key".ljust(17)),
]


@pytest.mark.parametrize(("printed", "text"), CASES)
def test_the_text_is_what_a_terminal_would_show_however_it_arrives(printed, text):
    data = printed.encode()
    assert shown(data) == text
    assert shown(*(bytes([byte]) for byte in data)) == text


def test_a_long_output_and_a_long_line_lose_nothing():
    text = "".join(f"{number}\n" for number in range(5000)) + "x" * 100_000 + "\nend"
    pieces = [text[at : at + 999].encode() for at in range(0, len(text), 999)]
    assert shown(*pieces, b"\rEND") == text[:-3] + "END"


PIECES = ["a", "é", "\n" * 60, "\n", "\r", "\b", "\x1b", "[", "]", "9", ";", *"ABCHJKPsu78m"]


@settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join)))
def test_no_control_is_left_in_any_output(pieces):
    assert not {"\x1b", "\r", "\b"} & set(shown(*(piece.encode() for piece in pieces)))
