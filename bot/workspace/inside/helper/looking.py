"""Looks for the files that tell a model about the project."""

import os
import stat

from ..descriptors import open_without_waiting
from ..places import WORKSPACE

LEADS_NOWHERE = "it is a link that leads nowhere"
_INSIDE = f"{WORKSPACE}/"


def look(path: str, max_bytes: int) -> bytes:
    """A letter for what is there, then a file's start, a folder's names, or what is wrong."""
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            with os.scandir(path) as entries:
                names = [e.name + "/" * (e.is_symlink() or e.is_dir()) for e in entries]
            return b"d" + os.fsencode("\0".join(sorted(names)))[:max_bytes]
        if not stat.S_ISREG(mode):
            return b"!it is not a regular file"
        with open_without_waiting(path) as file:
            return b"f" + file.read(max_bytes)
    except (FileNotFoundError, NotADirectoryError):
        return f"!{LEADS_NOWHERE}".encode() if os.path.islink(path) else b"-"
    except OSError as error:
        return f"!it cannot be read ({error.strerror})".encode()


def holders(paths: list[str], names: list[str]) -> bytes:
    """The folders below the workspace, at or above a path, that hold one of these names."""
    folders = set()
    for path in paths:
        folder = os.path.realpath(os.path.expanduser(path))
        while folder.startswith(_INSIDE) and folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    found = (f for f in folders if any(os.path.exists(f"{f}/{name}") for name in names))
    return os.fsencode("\0".join(sorted(folder.removeprefix(_INSIDE) for folder in found)))
