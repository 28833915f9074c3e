"""How much of the disk the folders take, and which files a checkpoint drops if that is too much."""

import os
import subprocess
from collections.abc import Iterator

from ..places import HOME, WORKSPACE
from .survey import UNREAD, Folder

OVERFULL = "/cache/overfull"
"""The bot makes it when it stops a sandbox for its use of the disk."""

_BLOCK = 512
_LEAST_FOR_A_FILE = 4096  # or empty ones could use up the disk's inodes


def measure() -> int:
    """With `find`, which copes with any depth and with files that vanish under it."""
    command = ["find", WORKSPACE, HOME, "-printf", r"%b %n %i\n"]
    total, linked = 0, set[bytes]()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as find:
        for blocks, links, inode in map(bytes.split, find.stdout or ()):
            if inode not in linked:
                total += max(int(blocks) * _BLOCK, _LEAST_FOR_A_FILE)
            if links != b"1":
                linked.add(inode)
    return total


def is_overfull(limit: int) -> bool:
    return os.path.exists(OVERFULL) or measure() > limit


def shed(top: Folder, room: int) -> list[str]:
    """The largest new files, as far as it takes for the rest to fit. None of them is read."""
    files = sorted(_new_files(top, ""), key=lambda file: file[:2], reverse=True)
    excess, paths = sum(size for size, *_ in files) - room, []
    for size, path, folder, name in files:
        if excess <= 0:
            break
        excess -= size
        paths.append(path)
        folder.contents[name] = UNREAD  # so that the budget does not hash it either
    return paths


def _new_files(folder: Folder, path: str) -> Iterator[tuple[int, str, Folder, str]]:
    for name in folder.unstored():
        yield folder.statuses[name].st_size, os.path.join(path, name), folder, name
    for name, inner in folder.folders.items():
        if not inner.listing:
            yield from _new_files(inner, os.path.join(path, name))
