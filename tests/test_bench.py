"""How the benchmarks measure and judge their figures."""

import subprocess
import sys

import pytest

from bench import usage
from bench.figures import Compared


@pytest.mark.parametrize(
    ("ours", "times", "or_above", "met"),
    [(9, 0.1, 0, True), (11, 0.1, 0, False), (140, 1, 50, True), (160, 1, 50, False)],
)
def test_a_figure_is_held_to_its_ratio_or_its_distance(ours, times, or_above, met):
    assert Compared("figure", ours, 100, " ms", times, or_above).met == met


def test_a_figure_without_a_target_shows_its_ratio_and_fails_no_run():
    figure = Compared("fork", 900, 100, " ms", None, floor_name="local")
    assert figure.met
    assert str(figure).strip() == "fork: 900 ms, local 100 ms, 9.00x"


def test_the_memory_of_children_includes_that_of_their_own():
    holder = "held = b'x' * 30_000_000; print(flush=True); input()"
    command = ["sh", "-c", 'sh -c \'"$@"; true\' sh "$@"; true', "sh", sys.executable, "-c", holder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        megabytes = usage.childrens_megabytes(shell.pid)
        shell.communicate(b"\n")
    assert 30 < megabytes < 60
