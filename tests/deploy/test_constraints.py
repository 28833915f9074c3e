import re
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
LINES = (ROOT / "deploy/constraints.txt").read_text().splitlines()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RENEW = "Run `make constraints UPGRADE=`."


def applies(requirement, **environment):
    return not requirement.marker or requirement.marker.evaluate(environment)


def pins(**environment):
    return {
        canonicalize_name(pin.name): next(iter(pin.specifier)).version
        for pin in map(Requirement, LINES)
        if applies(pin, **environment)
    }


def test_each_line_is_a_name_and_one_version():
    assert [line for line in LINES if not re.fullmatch(r"[\w-]+==[\w.]+( ; [^/@]+)?", line)] == []


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
def test_the_pins_satisfy_the_project(python):
    pinned = pins(python_version=python, python_full_version=f"{python}.0")
    for wanted in map(Requirement, PROJECT["dependencies"]):
        version = pinned.get(canonicalize_name(wanted.name))
        assert version and version in wanted.specifier, f"{wanted} has the pin {version}. {RENEW}"


def test_the_pins_cover_what_the_dependencies_need_in_turn():
    waiting, needed = [*map(Requirement, PROJECT["dependencies"])], set()
    while waiting:
        wanted = waiting.pop()
        needed.add(canonicalize_name(wanted.name))
        further = map(Requirement, metadata.requires(wanted.name) or ())
        extras = ("", *wanted.extras)
        waiting += [r for r in further if any(applies(r, extra=extra) for extra in extras)]
    assert len(needed) > len(PROJECT["dependencies"])
    assert needed - set(pins()) == set(), RENEW
