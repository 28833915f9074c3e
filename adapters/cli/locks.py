"""Keeps a second process from doing what only one may."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bot.problem import Problem


@contextmanager
def alone(lock: Path, otherwise: str) -> Iterator[None]:
    with lock.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Problem(otherwise) from None
        yield
