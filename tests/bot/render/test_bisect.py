"""What `!bisect` says of searches that did not come to a clear end."""

import pytest

from bot.coding.bisect import Attempt, Candidate, Cause, conclude
from bot.render.bisect import bisect_blocks
from bot.render.text.blocks import as_line


def report(history, causes=()):
    """Each word of `history` is an answer's attempts, joined by commas. `-` is an untried one."""
    candidates = [
        Candidate((number,), [Attempt(each) for each in word.split(",") if each != "-"])
        for number, word in enumerate(history.split())
    ]
    blocks = bisect_blocks(
        "make", candidates, conclude(candidates), causes, lambda text: text.replace("hunter2", "*")
    )
    return as_line(blocks)


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (
            "passed,passed not_saved timed_out failed,failed",
            "make first fails somewhere from answer 1 to answer 3. "
            "Passed: the start · Failed: 3 · Timed out: 2 · Not saved: 1",
        ),
        (
            "passed,passed failed,timed_out",
            "make first fails at answer 1. A second run did not get to its end, so the command may "
            "be flaky. Passed: the start · Failed: 1",
        ),
        (
            "passed,failed failed,failed",
            "make is flaky: at the start it passed, and then failed on the same files.",
        ),
        (
            "- passed too_big",
            "make passes at answer 1, and no later answer could be tested. "
            "Passed: 1 · Too big for a checkpoint: 2",
        ),
        (
            "failed - failed",
            "make passed nowhere that I tried it, so I cannot name an answer that broke it. "
            "I stopped at my limit of 20 checkpoints. Failed: the start, 2",
        ),
        (
            "failed not_saved failed",
            "make passed nowhere that I tried it, so I cannot name an answer that broke it. "
            "Failed: the start, 2 · Not saved: 1",
        ),
        (
            "not_run not_saved",
            "make could not be tested. Could not be run: the start · Not saved: 1",
        ),
    ],
)
def test_the_report_claims_no_more_than_was_seen(history, expected):
    assert report(history) == expected


def test_prompts_are_masked_before_they_are_cut_and_only_the_first_few_are_quoted():
    causes = [Cause("prompt", f"{'x' * 395}hun\x00ter2", "Ada"), *[Cause("prompt", "more")] * 4]
    text = report("passed,passed failed,failed", causes)
    assert f"Ada asked: {'x' * 395}* forkbot asked: more forkbot asked: more That run" in text
    assert "also got 2 later prompts." in text
