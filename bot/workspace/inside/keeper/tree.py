"""Folders as a Merkle tree. A folder is a JSON listing, stored as a blob, that maps names to:

    {"mode": …, "mtime": …, "listing": ID}      a folder
    {"mode": …, "mtime": …, "chunks": [ID, …]}  a file; a further name of one also has "same": PATH
    {"mode": …, "mtime": …, "target": PATH}     a symbolic link
    {"mode": …, "mtime": …}                     a FIFO

Every walk goes by descriptor and follows no link, so it stays inside the tree whatever changes
under it, and no path is too long.
"""

import errno
import os
import stat
from collections.abc import Iterator

from ..descriptors import opened

TYPE_CHECKING = False  # as in frames.py
if TYPE_CHECKING:
    from typing import Any

CHUNK = 8 << 20

Entry = dict[str, "Any"]
Listing = dict[str, Entry]


def read_chunks(name: str, folder: int | None) -> Iterator[bytes]:
    """As much as the file held when it was opened, so that a growing log cannot stall the walk."""
    with opened(name, folder, os.O_NONBLOCK) as file:
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            raise FileNotFoundError(errno.ENOENT, "replaced meanwhile")
        left = status.st_size
        while left and (chunk := os.read(file, min(left, CHUNK))):
            left -= len(chunk)
            yield chunk
