"""A cancellation signal that also works inside async generators."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import TypeVar

import anyio

T = TypeVar("T")


class CancelSignal:
    """Set once, by whoever owns a run, to interrupt everything that the run is waiting for."""

    def __init__(self) -> None:
        self.cancelled = False
        self._scopes: set[anyio.CancelScope] = set()

    def cancel(self) -> None:
        self.cancelled = True
        for scope in self._scopes:
            scope.cancel()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Leave the block early on cancellation. Never `yield` inside it: use `guard`."""
        with anyio.CancelScope() as scope:
            if self.cancelled:
                scope.cancel()
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)

    async def guard(self, stream: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        """Pass on a stream's items until it ends or the signal is set."""
        async with aclosing(stream):
            while not self.cancelled:
                with self.scope():
                    try:
                        item = await anext(stream)
                    except StopAsyncIteration:
                        return
                if not self.cancelled:
                    yield item
