"""Reads the index of one of git's packs, in its version 2."""

import hashlib
import os
import struct
from collections.abc import Iterator
from itertools import pairwise

_HEADER = b"\xfftOc\0\0\0\2"
_IDS_START = len(_HEADER) + 256 * 4
_ID_BYTES = 20
_IS_LARGE = 1 << 31
"""Marks an offset that is a position in the table of 64-bit offsets."""


def object_ids(pack: str) -> Iterator[bytes]:
    """Return the ids in a pack, which are sorted. `pack` is a path without its suffix."""
    index, count = _read(pack)
    ids = index[_IDS_START : _IDS_START + count * _ID_BYTES]
    return (ids[start : start + _ID_BYTES] for start in range(0, len(ids), _ID_BYTES))


def blob_sizes(pack: str) -> dict[str, int]:
    """Return the bytes that each blob takes in a pack, by its id and in the pack's order."""
    index, count = _read(pack)
    # The ids are followed by their checksums, their offsets and the large offsets.
    ids_end = _IDS_START + count * _ID_BYTES
    ids = index[_IDS_START:ids_end].hex(" ", _ID_BYTES).split()
    offsets = [
        struct.unpack_from(">Q", index, ids_end + 8 * (count + offset - _IS_LARGE))[0]
        if offset >= _IS_LARGE
        else offset
        for offset in struct.unpack_from(f">{count}I", index, ids_end + 4 * count)
    ]
    starts = sorted(zip(offsets, ids, strict=True))
    starts.append((os.path.getsize(f"{pack}.pack") - _ID_BYTES, ""))
    return {blob: end - start for (start, blob), (end, _) in pairwise(starts)}


def _read(pack: str) -> tuple[bytes, int]:
    """Return a pack's index and its number of objects. Raise `OSError` if it is gone or damaged."""
    with open(f"{pack}.idx", "rb") as file:
        index = file.read()
    checksum = hashlib.sha1(index[:-_ID_BYTES], usedforsecurity=False).digest()
    if not (index.startswith(_HEADER) and index.endswith(checksum)):
        raise OSError(f"{os.path.basename(pack)}.idx is damaged")
    [count] = struct.unpack_from(">I", index, _IDS_START - 4)
    return index, count
