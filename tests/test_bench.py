"""A benchmark's verdict on its figure."""

import pytest

from bench.figures import Compared


@pytest.mark.parametrize(
    ("ours", "times", "or_above", "met"),
    [(9, 0.1, 0, True), (11, 0.1, 0, False), (140, 1, 50, True), (160, 1, 50, False)],
)
def test_a_figure_is_held_to_its_ratio_or_its_distance(ours, times, or_above, met):
    assert Compared("figure", ours, 100, " ms", times, or_above).met == met
