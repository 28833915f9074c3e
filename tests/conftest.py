import gc
from functools import partialmethod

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
