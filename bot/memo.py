"""A mapping that forgets, so that a bot which runs for months does not grow."""

import math
from collections import OrderedDict
from collections.abc import Iterator, MutableMapping
from time import monotonic
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(MutableMapping[K, V]):
    """Keeps the `most` values that were set last, each for `seconds`.

    A value can lapse between `in` and a look-up, so read with `get`.
    """

    def __init__(self, *, most: float = math.inf, seconds: float = math.inf) -> None:
        self._most = most
        self._seconds = seconds
        self._entries: OrderedDict[K, tuple[float, V]] = OrderedDict()

    def __getitem__(self, key: K) -> V:
        self._forget()
        return self._entries[key][1]

    def __setitem__(self, key: K, value: V) -> None:
        self._entries[key] = monotonic() + self._seconds, value
        self._entries.move_to_end(key)
        self._forget()

    def __delitem__(self, key: K) -> None:
        del self._entries[key]

    def __iter__(self) -> Iterator[K]:
        self._forget()
        return iter(list(self._entries))

    def __len__(self) -> int:
        self._forget()
        return len(self._entries)

    def _forget(self) -> None:
        while self._entries:
            lapses, _ = next(iter(self._entries.values()))
            if lapses > monotonic() and len(self._entries) <= self._most:
                return
            self._entries.popitem(last=False)
