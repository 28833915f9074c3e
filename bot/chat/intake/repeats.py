"""Knows what has just happened before: a second delivery, a double click, a refusal."""

import math
from collections.abc import Hashable

from cachetools import TTLCache

from bot.chat.incoming import Deleted, Edited, Said

_REMEMBERED = 10_000
_VERSIONS = 1000
_LATEST_RETRY = 900  # seconds; Slack tries an event again for five minutes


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


class Versions:
    """The latest edit or deletion of each message, which may arrive before an earlier version."""

    def __init__(self) -> None:
        self._changes = TTLCache[str, Edited | Deleted](_VERSIONS, _LATEST_RETRY)

    def note(self, origin: str, change: Edited | Deleted) -> None:
        if isinstance(change, Deleted) or self.latest(origin, change) is change:
            self._changes[origin] = change

    def latest(self, origin: str, said: Said) -> Said | None:
        """Return the message as it reads now, or None if it is deleted."""
        known = self._changes.get(origin)
        if isinstance(known, Deleted):
            return None
        if known and known.edited and not (said.edited and said.edited >= known.edited):
            return said if said.declined else type(said)(**vars(known))
        return said
