"""Reading and writing files for the tools. Paths mean what they mean to a shell in the sandbox."""

import os
import stat
from contextlib import suppress
from io import BufferedReader

from ..descriptors import open_without_waiting
from ..frames import Header
from ..places import HOME

GRADLE_INIT_SCRIPT = "/forkbot/mirrors/init.gradle"
_BLOCK = 1 << 16
_WORTH_COUNTING = 64 << 20


def read(path: str, skip_lines: int, max_bytes: int) -> tuple[Header, bytes]:
    path = os.path.expanduser(path)
    _require_regular(os.stat(path))
    with open_without_waiting(path) as file:
        binary = b"\0" in file.read(_BLOCK)
        small = os.fstat(file.fileno()).st_size <= _WORTH_COUNTING
        lines = _count_lines(file) if small else None
        file.seek(0)
        if not binary:
            _skip_lines(file, skip_lines)
        data = file.read(max_bytes)
        more = bool(file.read(1))
    binary = binary or b"\0" in data
    return {"type": "excerpt", "binary": binary, "lines": lines, "more": more}, data


def write(path: str, data: bytes) -> None:
    """Replace the file in one step, so that nobody sees half of it."""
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


def link_gradle_script() -> None:
    """Have Gradle use the operator's mirror. It reads init scripts only from the home folder."""
    if os.path.exists(GRADLE_INIT_SCRIPT):
        with suppress(OSError):  # the link is there already, or the agent has put something else
            os.makedirs(f"{HOME}/.gradle/init.d", exist_ok=True)
            os.symlink(GRADLE_INIT_SCRIPT, f"{HOME}/.gradle/init.d/forkbot.gradle")
