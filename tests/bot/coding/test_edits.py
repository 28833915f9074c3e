import re
from itertools import takewhile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bot.coding.edits import TextEdit, apply_edits, diff_of_edits
from bot.problem import Problem


@pytest.mark.parametrize(
    ("before", "edits", "after"),
    [
        ("a b c", [("c", "a"), ("a", "c")], "c b a"),
        ("ab", [("a", "1"), ("b", "2")], "12"),
        ("a\r\nb\r\n", [("a\nb", "1\n2\n3")], "1\r\n2\r\n3\r\n"),
        ("a\nb\n", [("a\r\nb", "1\r\n2")], "1\n2\n"),
        ("a\r\nb", [("b", "b\nc")], "a\r\nb\r\nc"),
        ("a\r\nb\r\nc", [("\nb", "")], "a\r\nc"),
        ("a\r\nb\nc\r\nd\n", [("a\nb\nc\nd", "1\nb\nc\n4")], "1\r\nb\nc\r\n4\n"),
        ("a\r\nb\nc\r\n", [("a\nb\nc\n", "a\nc\n")], "a\r\nc\r\n"),
        ("a\r\nb\n", [("a", "a\n1"), ("b", "b\n2")], "a\r\n1\r\nb\n2\n"),
        ("a\rb\n", [("b", "c")], "a\rc\n"),
        ("a", [("\ufeffa", "b")], "b"),
    ],
)
def test_edits_keep_everything_else(before, edits, after):
    assert apply_edits(before, [TextEdit(*edit) for edit in edits]) == after


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ([("one", "1"), ("nine", "9")], "Edit 2: oldText is not in the file. Read"),
        ([("o", "0")], "Edit 1: oldText occurs more than once, first at lines 1 and 2"),
        ([("aa", "b")], "more than once"),
        ([("", "x")], "Edit 1: oldText is empty"),
        ([("two", "2"), ("aaa", ""), ("one\n\ttw", "")], "Edits 1 and 3 overlap"),
        ([("one\n    two", "")], "different whitespace"),
        ([(r"caf\xe9", "")], "shows a byte as"),
    ],
)
def test_a_failure_says_which_edit_and_why(edits, reason):
    with pytest.raises(Problem, match=reason):
        apply_edits("one\n\ttwo\naaa caf\xe9", [TextEdit(*edit) for edit in edits])


TEXT = st.lists(st.sampled_from(["a", "é", " ", "\n", "\r\n"])).map("".join)


@settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(TEXT, TEXT, TEXT, TEXT)
def test_only_the_match_changes_in_any_mix_of_line_ends(before, inner, after, new):
    old = f"<{inner}>"
    edited = apply_edits(f"{before}{old}{after}", [TextEdit(old, new)])
    assert edited.startswith(before)
    assert edited.endswith(after)
    assert edited.replace("\r\n", "\n") == f"{before}{new}{after}".replace("\r\n", "\n")


@settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(TEXT, TEXT, TEXT, TEXT, TEXT)
def test_the_changed_lines_are_where_the_diff_says(before, between, after, one, two):
    body, edits = f"{before}<{between}>{after}", [TextEdit("<", one), TextEdit(">", two)]
    texts = (body, apply_edits(body, edits))
    old, new = (text.replace("\r\n", "\n").split("\n") for text in texts)
    diff = [*takewhile(lambda line: line[0] != "[", diff_of_edits(body, edits, str))]
    assert diff
    for line in diff:
        if header := re.fullmatch(r"@@ -(\d+),\d+ \+(\d+),\d+ @@", line):
            old_lines, new_lines = iter(old[int(header[1]) - 1 :]), iter(new[int(header[2]) - 1 :])
            continue
        assert line[0] == "+" or next(old_lines) == line[1:]
        assert line[0] == "-" or next(new_lines) == line[1:]
