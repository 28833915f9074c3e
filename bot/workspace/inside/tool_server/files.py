"""Reads, writes and finds files for the tools. A path means what it means to a shell."""

import os
import stat
from contextlib import suppress
from io import BufferedReader

from ..fs import open_nonblocking
from ..protocol import HOME, WORKSPACE, JsonDict

GRADLE_INIT_SCRIPT = "/forkbot/mirrors/init.gradle"
LEADS_NOWHERE = "it is a link that leads nowhere"

_BLOCK = 1 << 16
_MAX_COUNTED_BYTES = 64 << 20
"""The size of the largest file whose lines are counted."""


def read(path: str, skip_lines: int, max_bytes: int) -> tuple[JsonDict, bytes]:
    """Return the header and the body of an `excerpt` frame with a part of a file."""
    path = os.path.expanduser(path)
    _require_regular(os.stat(path))
    with open_nonblocking(path) as file:
        binary = b"\0" in file.read(_BLOCK)
        is_small = os.fstat(file.fileno()).st_size <= _MAX_COUNTED_BYTES
        lines = _count_lines(file) if is_small else None
        file.seek(0)
        if not binary:
            _skip_lines(file, skip_lines)
        data = file.read(max_bytes)
        more = bool(file.read(1))
    binary = binary or b"\0" in data
    return {"type": "excerpt", "binary": binary, "lines": lines, "more": more}, data


def write(path: str, data: bytes) -> None:
    """Replace a file in one step, so that nobody sees half of it."""
    if path.endswith("/"):
        raise OSError("It names a folder, not a file")
    path = os.path.realpath(os.path.expanduser(path))
    try:
        existing = os.stat(path)
    except FileNotFoundError:
        existing = None
    if existing:
        _require_regular(existing)

    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".forkbot-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb") as file:
            file.write(data)
        if existing:
            os.chmod(draft, stat.S_IMODE(existing.st_mode))
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def look(path: str, max_bytes: int) -> bytes:
    """Describe what is at a path, where the project may keep instructions or skills.

    The first byte is `f` before the start of a file, `d` before a folder's names with NULs between
    them, `!` before the reason why the path cannot be read, or `-` if nothing is there.
    """
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            with os.scandir(path) as entries:
                names = [e.name + "/" * (e.is_symlink() or e.is_dir()) for e in entries]
            return b"d" + os.fsencode("\0".join(sorted(names)))[:max_bytes]
        if not stat.S_ISREG(mode):
            return b"!it is not a regular file"
        with open_nonblocking(path) as file:
            return b"f" + file.read(max_bytes)
    except (FileNotFoundError, NotADirectoryError):
        return f"!{LEADS_NOWHERE}".encode() if os.path.islink(path) else b"-"
    except OSError as error:
        return f"!it cannot be read ({error.strerror})".encode()


def folders_holding(paths: list[str], names: list[str]) -> bytes:
    """Return the workspace's subfolders, at or above one of the paths, that hold one of the names.

    They are relative to the workspace, with NULs between them.
    """
    prefix = f"{WORKSPACE}/"
    folders = set()
    for path in paths:
        folder = os.path.realpath(os.path.expanduser(path))
        while folder.startswith(prefix) and folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    found = (f for f in folders if any(os.path.exists(f"{f}/{name}") for name in names))
    return os.fsencode("\0".join(sorted(folder.removeprefix(prefix) for folder in found)))


def link_gradle_script() -> None:
    """Have Gradle use the operator's mirror. It reads init scripts only from the home folder."""
    if os.path.exists(GRADLE_INIT_SCRIPT):
        with suppress(OSError):  # the link is there already, or the agent has put something else
            os.makedirs(f"{HOME}/.gradle/init.d", exist_ok=True)
            os.symlink(GRADLE_INIT_SCRIPT, f"{HOME}/.gradle/init.d/forkbot.gradle")


def _require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError("It is a folder, not a file. List it with bash")
    if not stat.S_ISREG(status.st_mode):
        raise OSError("It is a device, a FIFO or a socket, not a regular file")


def _count_lines(file: BufferedReader) -> int:
    file.seek(0)
    count, unfinished = 0, False
    while block := file.read(_BLOCK):
        count += block.count(b"\n")
        unfinished = not block.endswith(b"\n")
    return count + unfinished


def _skip_lines(file: BufferedReader, count: int) -> None:
    while count and (piece := file.readline(_BLOCK)):
        count -= piece.endswith(b"\n")
