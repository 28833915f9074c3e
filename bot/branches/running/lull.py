"""Lets work that can wait give way to prompts that are still on their way to the model."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

_QUIET = 0.03  # seconds
_LONGEST = 1.0


class Lull:
    def __init__(self) -> None:
        self._busy = 0
        self._last = 0.0

    @contextmanager
    def busy(self) -> Iterator[None]:
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._last = anyio.current_time()

    async def wait(self) -> None:
        with anyio.move_on_after(_LONGEST):
            while self._busy or anyio.current_time() - self._last < _QUIET:
                await anyio.sleep(_QUIET)
