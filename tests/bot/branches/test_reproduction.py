"""What the runs of a finding's command show, and what the forge is told of a refused host."""

import pytest

from bot.branches.records import CheckRun
from bot.branches.reviews import judge_reproduction
from bot.coding.proof import Proof
from bot.coding.review import Review
from bot.render.review import summary_markdown

HOSTS = ("rates.example.com",)


def run(outcome, hosts=()):
    return CheckRun(work="review", subject="command", outcome=outcome, hosts=hosts)


@pytest.mark.parametrize(
    ("head", "base", "outcome"),
    [
        (run("timed_out"), None, "timed_out"),
        (run("failed"), run("timed_out"), "not_run"),
        (run("failed", HOSTS), run("passed"), "needs_host"),
        (run("failed", HOSTS), run("failed", HOSTS), "needs_host"),
        (run("failed", HOSTS), run("passed", HOSTS), "reproduced"),
    ],
)
def test_a_failure_that_a_limit_or_a_host_may_explain_is_not_reproduced(head, base, outcome):
    assert judge_reproduction(head, base).outcome == outcome


def test_the_forge_is_not_told_which_host_the_check_was_refused():
    proof = Proof(command="make test", check="needs_host", hosts=HOSTS)
    body = summary_markdown(Review(number=1, commit="a", merge_base="b", proof=proof), str)
    assert "was refused a host" in body and "example.com" not in body
