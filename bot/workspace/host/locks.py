"""A lock that holds across tasks and processes, and that a crash releases."""

import fcntl
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import IO

import anyio


@asynccontextmanager
async def file_lock(
    path: Path, *, shared: bool = False, meanwhile: Callable[[], None] = lambda: None
) -> AsyncIterator[None]:
    """Makes the file and its folder. The holder may delete both, as the last thing it does."""
    while True:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.open("a") as file:
            if _take(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
                yield
                return
        meanwhile()
        await anyio.sleep(0.05)  # a thread that blocks on it could not be cancelled


def is_free(path: Path) -> bool:
    """Whether nobody holds the lock at this moment."""
    with path.open("a") as file:
        return _take(file, fcntl.LOCK_EX)


def _take(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.fstat(file.fileno()).st_nlink > 0
