"""Knows what has just happened before: a second delivery, a double click, a refusal."""

import math
from collections import OrderedDict
from collections.abc import Hashable

import anyio

_REMEMBERED = 10_000


class Recent:
    def __init__(self, seconds: float = math.inf) -> None:
        self._seconds = seconds
        self._times: OrderedDict[Hashable, float] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return anyio.current_time() - self._times.get(key, -math.inf) < self._seconds

    def add(self, key: Hashable) -> None:
        self._times[key] = anyio.current_time()
        self._times.move_to_end(key)
        if len(self._times) > _REMEMBERED:
            self._times.popitem(last=False)

    def is_first(self, key: Hashable) -> bool:
        if key in self:
            return False
        self.add(key)
        return True
