"""Safe ways to open and name files that the model's processes may change at any moment."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader

CHANGED_MEANWHILE = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO}
"""The errors that mean that a file was removed or replaced after it was listed."""


@contextmanager
def open_nofollow(name: str, parent: int | None, flags: int = os.O_DIRECTORY) -> Iterator[int]:
    """Open an entry of the folder `parent` and yield its descriptor. Fail if it is a link."""
    descriptor = os.open(name, flags | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_nonblocking(path: str) -> BufferedReader:
    """Open a file for reading, without hanging if it has become a FIFO."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


@contextmanager
def skip_if_gone() -> Iterator[None]:
    """Leave the block if a background process has just removed or replaced its file."""
    try:
        yield
    except OSError as error:
        if error.errno not in CHANGED_MEANWHILE:
            raise


def printable(path: str, errors: str = "backslashreplace") -> str:
    """Return a path as valid Unicode. `errors` says what becomes of bytes that are not UTF-8."""
    return os.fsencode(path).decode(errors=errors)
