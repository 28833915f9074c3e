"""The account of how a thread and its forks differ."""

from bot.coding.ranking import Contender
from bot.render.race_board import differences


def test_files_are_grouped_by_who_changes_them_and_disagreements_come_first():
    contenders = [
        Contender(1, contents={"a": "x", "gone": None, "own": "x", "own too": "x"}),
        Contender(2, contents={"a": "y", "gone": None}),
        Contender(3, contents={"a": "x"}),
        Contender(4),
    ]
    assert differences(contenders) == [
        "1, 2 and 3 change `a` differently. 1 and 3 agree.",
        "Only 1 changes `own`, `own too`.",
        "1 and 2 change `gone` alike.",
    ]


def test_a_long_account_counts_what_it_leaves_out():
    contenders = [Contender(at, contents={f"{at}a": "x", f"{at}b": "x"}) for at in range(1, 13)]
    assert differences(contenders)[7:] == ["Only 8 changes `8a`, `8b`.", "That leaves out 8 files."]
