"""A small cache of results that take a git process to compute."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import anyio
from cachetools import LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class AsyncCache(Generic[K, V]):
    """Keeps the most recently used results. A failure is not kept.

    Callers that ask for the same key at the same time share one computation.
    """

    def __init__(self, size: int) -> None:
        self._results = LRUCache[K, V](size)
        self._locks = LRUCache[K, anyio.Lock](size)

    async def get(self, key: K, compute: Callable[[], Awaitable[V]]) -> V:
        """Return the result for `key`, calling `compute` if there is none yet."""
        async with self._locks.setdefault(key, anyio.Lock(fast_acquire=True)):
            if key not in self._results:
                self._results[key] = await compute()
            return self._results[key]
