"""Lets the app end in good order after its terminal has been closed."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


@contextmanager
def outlasting_a_hang_up() -> Iterator[None]:
    """Textual draws from a thread. Should a write fail there, the app waits for it for ever."""
    real, raw = sys.__stderr__, _Forgiving(sys.stderr.fileno(), "w", closefd=False)
    forgiving = io.TextIOWrapper(io.BufferedWriter(raw), sys.stderr.encoding, "replace")
    sys.__stderr__ = forgiving  # type: ignore[misc]
    try:
        yield
    finally:
        sys.__stderr__ = real  # type: ignore[misc]
