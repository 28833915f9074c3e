"""What counts as new in a pull request, as the same failure, and as the same finding."""

import pytest

from bot.coding.review import Finding, is_same_failure, patch_difference, surroundings_of


def patch(*hunks, path="a.py", blobs="1..2", at=1):
    header = f"diff --git a/{path} b/{path}\nindex {blobs} 100644\n--- a/{path}\n+++ b/{path}\n"
    return header + "".join(f"@@ -{at},2 +{at},3 @@ def f{at}():\n{hunk}" for hunk in hunks)


def binary(blobs):
    return f"diff --git a/x.png b/x.png\nindex {blobs} 100644\nBinary files differ\n"


LOCK, LOG = " a\n+lock()\n b\n", " c\n+log()\n d\n"


def test_a_moved_base_makes_nothing_new():
    assert patch_difference(patch(LOCK), patch(LOCK, blobs="3..4", at=40)) is None


def test_only_the_hunks_that_differ_are_returned_under_their_file():
    difference = patch_difference(patch(LOCK) + patch(LOG, path="b.py"), patch(LOCK, LOG))
    assert (difference.added, difference.dropped) == (patch(LOG), patch(LOG, path="b.py"))


@pytest.mark.parametrize(
    ("earlier", "present"),
    [
        (patch(LOCK), patch(" b\n+lock()\n c\n")),
        (patch(LOCK), patch(LOCK, LOCK)),
        (patch(LOCK), patch(" a\n+    lock()\n b\n")),
        (binary("1..2"), binary("1..3")),
    ],
    ids=["moved", "repeated", "indented", "binary"],
)
def test_a_change_with_the_same_words_can_still_be_new(earlier, present):
    assert patch_difference(earlier, present).added


def test_failures_are_alike_despite_times_and_lines_but_not_despite_values():
    def output(line, seconds, value):
        return f'File "a.py", line {line}\na.py:{line}: got {value}\nRan 1 test in {seconds}s'

    assert is_same_failure(output(3, "0.001", 4), output(9, "0.020", 4))
    assert not is_same_failure(output(3, "0.001", 4), output(3, "0.001", 5))


def test_a_finding_is_recognised_where_its_code_has_moved_to():
    def at(lines, line, text, path="a.py"):
        return Finding(path=path, line=line, text=text, surroundings=surroundings_of(lines, line))

    old, new = ["a", "}", "b"], ["x", "}", "a", "}", "b"]
    first = at(old, 2, "It leaks.")
    assert at(new, 4, "Other words.").repeats(first)
    assert at(new, 1, "it  leaks.").repeats(first)
    assert not at(new, 2, "Other words.").repeats(first)
    assert not at(old, 2, "It leaks.", "b.py").repeats(first)
