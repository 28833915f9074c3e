"""Reads and edits the indexes that scans keep, which spares each scan three runs of git.

gitformat-index(5) describes them. Only version 2 is understood, which git writes unless it is told
otherwise, so this is not for the agent's own index.
"""

import os
from _struct import Struct

from ..cheap import Iterator
from ..cheap_sha1 import sha1

_HEADER = Struct(">4sII")  # the signature, the version, and the number of entries
_ENTRY = Struct(">I20xI12x20s2x")  # the ctime's seconds, the mode, and the id; the path follows
_STATUS = Struct(">24xI12x")  # the part of an entry that describes the file on the disk
_SUBMODULE_MODE = 0o160000
_CHECKSUM_BYTES = 20


def is_intact(index: bytes) -> bool:
    """Return whether an index has its checksum, which git does not check when it reads one."""
    return index == _with_checksum(index[:-_CHECKSUM_BYTES])


def without_statuses_since(index: bytes, second: int) -> bytes:
    """Return the index without the status of each file whose ctime is `second` or later."""
    edited = bytearray(index[:-_CHECKSUM_BYTES])
    for offset, _ in _entry_offsets(index):
        ctime, mode, _ = _ENTRY.unpack_from(index, offset)
        if ctime >= second:
            _STATUS.pack_into(edited, offset, mode)
    return _with_checksum(bytes(edited))


def submodules(index: bytes) -> dict[str, str]:
    """Return the commit of each submodule, by its path."""
    found = {}
    for offset, end in _entry_offsets(index):
        _, mode, commit = _ENTRY.unpack_from(index, offset)
        if mode == _SUBMODULE_MODE:
            found[os.fsdecode(index[offset + _ENTRY.size : end])] = commit.hex()
    return found


def _entry_offsets(index: bytes) -> Iterator[tuple[int, int]]:
    """Yield where each entry begins, and where its path ends."""
    signature, version, count = _HEADER.unpack_from(index)
    if (signature, version) != (b"DIRC", 2):
        raise OSError("git wrote an index of an unknown version")
    offset = _HEADER.size
    for _ in range(count):
        end = index.index(b"\0", offset + _ENTRY.size)
        yield offset, end
        offset += (end - offset) // 8 * 8 + 8  # one to eight NULs follow the path


def _with_checksum(content: bytes) -> bytes:
    return content + sha1(content)
