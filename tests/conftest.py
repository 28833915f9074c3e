import gc
import os
from collections import defaultdict
from functools import partialmethod
from zlib import crc32

import pytest
from cachetools import TTLCache


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def clock(monkeypatch):
    """The time, in a list, for each `TTLCache` that is made from now on."""
    clock, make = [0], TTLCache.__init__
    monkeypatch.setattr(TTLCache, "__init__", partialmethod(make, timer=lambda: clock[0]))
    return clock


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Each worker imports everything, which makes much that lasts and little garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    """Keeps a run within minutes on two cores, unless FORKBOT_ALL is set."""
    if os.environ.get("FORKBOT_ALL"):
        return
    spared, variants = set(), defaultdict(list)
    for item in items:
        if item.get_closest_marker("thorough"):
            spared.add(item)
        elif item.path.parent.name == "scenarios" and not item.get_closest_marker("on_both"):
            variants[item.originalname].append(item)
    for name, alike in variants.items():  # half of them, the same half each time
        alike.sort(key=lambda item: crc32(f"{name} {item.name}".encode()))
        spared.update(alike[(len(alike) + 1) // 2 :])
    config.hook.pytest_deselected(items=[item for item in items if item in spared])
    items[:] = [item for item in items if item not in spared]
