"""A short, seeded run of each target. `python -m tests.fuzz` runs one for as long as you like."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.seeded import seeded
from tests.fuzz.targets import TARGETS

_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"|\w+|.', re.DOTALL)


@st.composite
def changed(draw, target):
    """A seed, with a few of its words replaced or added to. So JSON often stays JSON."""
    tokens = _TOKEN.findall(draw(st.sampled_from(target.seeds)))
    values = [at for at in range(2, len(tokens)) if b":" in tokens[at - 2 : at]] or [0]
    places = st.sampled_from(values) | st.integers(0, len(tokens) - 1)
    words = st.sampled_from(target.words) | st.sampled_from(tokens[:]) | st.binary(max_size=3)
    for at, word, keep in draw(st.lists(st.tuples(places, words, st.booleans()), max_size=3)):
        tokens[at] = word + tokens[at] if keep else word
    return b"".join(tokens)


@pytest.mark.parametrize("name", TARGETS)
@seeded(30)
@given(data=st.data())
def test_a_parser_keeps_its_promises_for_any_input(name, data):
    TARGETS[name].check(data.draw(changed(TARGETS[name])))
