"""The order of a board, and its line on why the first is first."""

from itertools import permutations

import pytest

from bot.coding.proof import Proof
from bot.coding.ranking import Contender, Trial, rank
from bot.coding.usage import EstimatedCost
from bot.render.race_board import why_first
from bot.workspace.api import Size

NOTHING = {"lines": 0, "size": Size(), "changes_source": False}
ONLY_TESTS = {"lines": 0, "size": Size(files=1, added=5), "changes_source": False}


def contender(number, *, check="passed", lines=10, trials=(), proof=(), **fields):
    usual = {"is_finished": True, "size": Size(files=1, added=lines or 0), "changes_source": True}
    return Contender(
        number,
        source_lines=lines,
        proof=check and Proof(command="make test", check=check, **dict(proof)),
        trials={author: Trial(outcome) for author, outcome in dict(trials).items()},
        **usual | fields,
    )


def test_each_criterion_outweighs_all_later_ones_whatever_the_order_of_arrival():
    best_first = [
        contender(9, lines=90, proof={"without_change": "failed"}),
        contender(8, lines=1, costs=(1.0,), proof={"without_change": "passed"}),
        contender(7, lines=1, costs=(2.0,)),
        contender(6, lines=2),
        contender(5, **ONLY_TESTS),
        contender(4, **NOTHING),
        contender(3, lines=1, trials={9: "unclear"}, proof={"without_change": "failed"}),
        contender(2, lines=1, trials={9: "timed_out"}),
        contender(10, lines=1, trials={9: "failed", 8: "failed"}),
        contender(1, lines=1, check="flaky"),
        contender(11, lines=0, check=None, is_finished=False),
    ]
    assert rank(best_first[::-1]).order == best_first
    for some in permutations(best_first, 3):
        assert rank(some).order == sorted(some, key=best_first.index)


@pytest.mark.parametrize(
    ("one", "two", "line"),
    [
        ({"is_finished": False}, {"is_finished": False}, "No racer finished, so none is first."),
        ({"is_finished": False, "check": None}, {}, "2 is first: it alone finished."),
        ({"check": "timed_out", "lines": 1}, {}, "2 is first: it alone passes the check."),
        (
            {"lines": 1, "trials": {2: "failed"}},
            {"trials": {1: "passed"}},
            "2 is first: it does better on the others' tests than 1, which fails those of 2.",
        ),
        (
            {"lines": 1, "proof": {"without_change": "passed"}},
            {"proof": {"without_change": "failed"}},
            "2 is first: its tests fail without its change, which 1 has not shown.",
        ),
        (NOTHING, {}, "2 is first: 1 changed nothing."),
        (ONLY_TESTS, {}, "2 is first: 1 changed no source file."),
        ({"check": "failed"}, NOTHING, "2 is first: it alone passes the check. 2 changed nothing."),
        (
            {"trials": {2: "failed"}},
            {"trials": {1: "failed"}, "lines": 1},
            "2 is first only by size: it changes fewer lines outside tests than 1. "
            "⚠️ 2 does not pass the tests of 1.",
        ),
        (
            {"check": "failed", "costs": (EstimatedCost(0.5),)},
            {"check": "failed", "costs": (0.1, 0.2)},
            "Nobody passed the check. 2 is first only by cost: it spent less than 1.",
        ),
        (
            {"check": "failed"},
            {"proof": {"removed_tests": ("test_total",)}},
            "2 is first: it alone passes the check. ⚠️ 2 may have weakened the check.",
        ),
        ({"costs": (0.104,)}, {"costs": (0.101,)}, "1 and 2 tie for first."),
        ({"costs": (1.0,)}, {"costs": (None,)}, "1 and 2 tie for first."),
        ({}, {"lines": None, "size": None, "changes_source": False}, "1 and 2 tie for first."),
    ],
)
def test_the_line_names_what_decided(one, two, line):
    assert why_first(rank([contender(2, **two), contender(1, **one)]), has_check=True) == line


def test_without_a_check_the_line_says_that_nothing_was_tested():
    ranking = rank([contender(1, check=None, **NOTHING), contender(2, check=None)])
    assert why_first(ranking, has_check=False) == (
        "The repository has no `check`, so nothing was tested. 2 is first: 1 changed nothing."
    )


def test_a_change_that_no_tests_could_be_run_on_does_not_win_by_having_failed_none():
    unread = contender(1, trouble="More than 1,000 files differ.")
    tried = [contender(2, trials={3: "passed"}), contender(3, trials={2: "unclear"})]
    assert [each.number for each in rank([unread, *tried]).order] == [2, 3, 1]


def test_nobody_is_said_to_have_failed_a_check_that_could_not_be_run():
    ranking = rank([contender(number, check="not_checked") for number in (1, 2)])
    assert why_first(ranking, has_check=True) == "No check could be run. 1 and 2 tie for first."


def test_all_that_tie_for_first_are_named():
    ranking = rank([contender(1), contender(2, lines=11), contender(3), contender(4)])
    assert why_first(ranking, has_check=True) == "1, 3 and 4 tie for first."
