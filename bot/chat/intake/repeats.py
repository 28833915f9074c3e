"""Knows what has just happened before: a second delivery, a double click, a refusal."""

import math
from collections.abc import Hashable

from cachetools import TTLCache

_REMEMBERED = 10_000


class Recent:
    def __init__(self, seconds: float = math.inf) -> None:
        self._keys = TTLCache[Hashable, None](_REMEMBERED, seconds)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    def add(self, key: Hashable) -> None:
        self._keys[key] = None

    def is_first(self, key: Hashable) -> bool:
        if key in self:
            return False
        self.add(key)
        return True
