"""What GitHub last answered at each address, so that asking again costs no rate limit."""

import json
import zlib
from collections.abc import Iterator, MutableMapping
from typing import Any

Entry = tuple[str | None, str | None, Any, str | None]
"""gidgethub's: the ETag, the time of the last change, the data and the next page."""


class Cache(MutableMapping[str, Entry]):
    """Drops what was used longest ago. Entries are packed, as most of one is repeated addresses."""

    def __init__(self, max_bytes: int = 4_000_000) -> None:
        self._packed: dict[str, bytes] = {}
        self._room = max_bytes

    def __getitem__(self, url: str) -> Entry:
        self._packed[url] = self._packed.pop(url)
        etag, modified, data, more = json.loads(zlib.decompress(self._packed[url]))
        return etag, modified, data, more

    def __setitem__(self, url: str, entry: Entry) -> None:
        if url in self._packed:
            del self[url]
        self._packed[url] = zlib.compress(json.dumps(entry).encode())
        self._room -= len(url) + len(self._packed[url])
        while self._room < 0:
            del self[next(iter(self._packed))]

    def __delitem__(self, url: str) -> None:
        self._room += len(url) + len(self._packed.pop(url))

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._packed))

    def __len__(self) -> int:
        return len(self._packed)
