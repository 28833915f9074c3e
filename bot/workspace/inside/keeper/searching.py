"""Looks for secrets in everything that a checkpoint would hold."""

import os
import stat
from collections.abc import Iterable, Iterator

from ..descriptors import opened
from ..places import HOME, WORKSPACE
from .tree import read_chunks


def search(values: list[bytes]) -> Iterator[str]:
    """The paths whose name, content or link target holds one of the values."""
    for top in (WORKSPACE, HOME):
        yield from _search(top, top, None, values)


def _search(path: str, name: str, parent: int | None, values: list[bytes]) -> Iterator[str]:
    mode = os.lstat(name, dir_fd=parent).st_mode
    if _occurs(values, [os.fsencode(path)]):  # the whole path, as a value may have slashes
        yield path
    elif stat.S_ISDIR(mode):
        with opened(name, parent) as folder:
            for inner in sorted(os.listdir(folder)):
                yield from _search(f"{path}/{inner}", inner, folder, values)
    elif _occurs(values, _content(name, parent, mode)):
        yield path


def _content(name: str, parent: int | None, mode: int) -> Iterable[bytes]:
    if stat.S_ISLNK(mode):
        return [os.readlink(os.fsencode(name), dir_fd=parent)]
    return read_chunks(name, parent) if stat.S_ISREG(mode) else []


def _occurs(values: list[bytes], chunks: Iterable[bytes]) -> bool:
    overlap, window = max(map(len, values)), b""
    for chunk in chunks:
        window = window[-overlap:] + chunk
        if any(value in window for value in values):
            return True
    return False
