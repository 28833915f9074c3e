"""Opens what the model's processes may change at any moment."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader

CHANGED_MEANWHILE = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO}


@contextmanager
def opened(name: str, folder: int | None, flags: int = os.O_DIRECTORY) -> Iterator[int]:
    """Never by way of a link."""
    descriptor = os.open(name, flags | os.O_NOFOLLOW, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_without_waiting(path: str) -> BufferedReader:
    """What was a file a moment ago may have become a FIFO."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


@contextmanager
def unless_gone() -> Iterator[None]:
    """Give up on something that a background process has just removed or replaced."""
    try:
        yield
    except OSError as error:
        if error.errno not in CHANGED_MEANWHILE:
            raise
