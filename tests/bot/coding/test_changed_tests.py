import re

import pytest

from bot.coding.changed_tests import LINES_OF_INTEREST, sort_change
from bot.coding.proof import failing_lines
from bot.workspace.api import ChangedPath


def changed(path, added="", removed="", **more):
    """Return a path as the worker lists it, with only the lines that the bot asks for."""
    added, removed = (
        tuple(line for line in text.splitlines() if re.search(LINES_OF_INTEREST, line))
        for text in (added, removed)
    )
    return ChangedPath(path=path, added=added, removed=removed, **({"blob": path} | more))


TESTS = """tests/test_cart.py tests/data/cart.json src/shop/test_cart.py shop/cart_test.py
conftest.py shop/tests.py test/res.send.js test.js src/cart.test.tsx src/cart.spec.ts
src/__snapshots__/cart.snap cart_test.go pkg/testdata/in.txt src/test/java/Cart.java
spec/cart_spec.rb Shop.Tests/Cart.cs"""
OTHERS = """src/click/testing.py lib/contest.js latest.py attestation/sign.go README.md
package.json src/inspect.ts docs/testing.md src/main/java/Contest.java"""


def test_the_usual_conventions_tell_tests_from_other_files():
    change = sort_change([*map(changed, [*TESTS.split(), *OTHERS.split()])], "make test")
    assert (change.tests, change.others) == ((*TESTS.split(),), (*OTHERS.split(),))


def test_a_setting_replaces_the_conventions():
    paths = ["django/test/client.py", "t/cart.t", "t/lib/Shop.pm"]
    change = sort_change([*map(changed, paths)], "prove", ["/t/", "!/t/lib/*"])
    assert change.tests == ("t/cart.t",)


def test_compiled_files_that_git_does_not_ignore_are_on_neither_side():
    change = sort_change([changed("tests/__pycache__/a.pyc"), changed("__pycache__/b.pyc")], "tox")
    assert (change.tests, change.others, change.has_new_tests) == ((), (), False)


def test_a_source_file_that_gains_a_test_cannot_be_told_apart():
    files = [changed("src/lib.rs", "#[test]\nfn adds() {"), changed("run", 'test "$A" = b')]
    files.append(changed("db.py", "def test_connection():", "def testimonials():"))
    change = sort_change(files, "cargo test")
    assert (change.mixed, change.removed_tests) == (("src/lib.rs",), ())


@pytest.mark.parametrize(
    ("check", "path", "is_the_checks"),
    [
        ("./ci/run.sh --all", "ci/run.sh", True),
        ("cd . && bash 'run'", "run", True),
        ("npm test", "package.json", True),
        ("pytest", "tests/conftest.py", True),
        ("pytest tests", "tests/test_cart.py", False),
        ("./ci/run.sh", "run.sh", False),
    ],
)
def test_the_checks_own_files_are_those_that_it_names_or_that_configure_it(
    check, path, is_the_checks
):
    assert bool(sort_change([changed(path)], check).check_files) == is_the_checks


@pytest.mark.parametrize(
    ("files", "removed"),
    [
        ([changed("test_a.py", "def test_new():", "def test_old():")], ("test_old",)),
        ([changed("test_a.py", "def test_a(tmp_path):", "def test_a():")], ()),
        ([changed("a.test.js", "it.skip('adds', f)", "it('adds', f)")], ("adds",)),
        ([changed("a.test.js", '  it("adds", () => {', "it('adds', function () {")], ()),
        ([changed("a_test.go", "", "func TestAdds(t *testing.T) {")], ("TestAdds",)),
        ([changed("src/lib.rs", "", "    #[test]")], ("src/lib.rs",)),
        ([changed("tests/run.t", is_deleted=True)], ("tests/run.t",)),
        ([changed("tests/a.t", is_deleted=True, blob="1"), changed("tests/b.t", blob="1")], ()),
        (
            [
                changed("test_a.py", "", "def test_a():", is_deleted=True),
                changed("test_b.py", "def test_a():"),
            ],
            (),
        ),
        (
            [
                changed("test_a.py", "", "def test_a():", is_deleted=True),
                changed("disabled.py", "def test_a():"),
            ],
            ("test_a",),
        ),
    ],
)
def test_a_test_counts_as_removed_unless_it_was_only_edited_or_moved(files, removed):
    assert sort_change(files, "check").removed_tests == removed


@pytest.mark.parametrize(
    "line", ["@pytest.mark.skip", "@pytest.mark.xfail()", "describe.only('a', f)", "\tt.Skip()"]
)
def test_a_new_skip_is_noticed(line):
    files = [changed("tests/new", line), changed("tests/same", f" {line}", line)]
    assert sort_change(files, "check").skipping == ("tests/new",)


def test_a_short_output_is_kept_whole():
    assert failing_lines("sh: 1: mocha: not found\n\nbye\n") == "sh: 1: mocha: not found\nbye"


def test_a_failure_is_found_among_many_lines_that_passed():
    passed = ["  when an error occurs", "    ✔ throws TypeError: bad"] * 500
    failure = ["not ok 7 - adds", "  expected: 3", "  actual: 2"]
    lines = failing_lines("\n".join([*passed, *failure, *passed, "# done"])).splitlines()
    assert lines[:4] == ["…", *failure] and lines[-1] == "# done" and len(lines) < 15


def test_endless_failures_are_cut_to_the_first_and_the_last():
    lines = failing_lines("\n".join(f"FAILED {n} {'x' * 5000}" for n in range(200)))
    assert len(lines) < 9000 and "FAILED 0 " in lines and "FAILED 199" in lines
