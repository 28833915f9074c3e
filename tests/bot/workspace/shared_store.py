"""Large files for checkpoints, and a look into the shared stores with git's own tools."""

import hashlib
import random
import subprocess
from pathlib import Path

SIZE = 1_200_000
"""Enough for a checkpoint to go to the shared store."""


def write(*names):
    """Return a command that writes files whose content depends on their names alone."""
    code = (
        f"import random; [open(n, 'wb').write(random.Random(n).randbytes({SIZE})) for n in {names}]"
    )
    return f'python3 -c "{code}"'


def blob_of(name):
    return hashlib.sha1(b"blob %d\0" % SIZE + random.Random(name).randbytes(SIZE)).hexdigest()


def shared_packs(data_dir):
    return sorted(data_dir.glob("mirrors/*/prepared/objects/pack/*.pack"))


def shared(data_dir, *names):
    """Return the names whose content is in a shared store."""
    indexes = (pack.with_suffix(".idx").read_bytes() for pack in shared_packs(data_dir))
    listed = b"".join(subprocess.check_output(["git", "show-index"], input=i) for i in indexes)
    return [name for name in names if blob_of(name).encode() in listed]


def is_awaited(path):
    """Return whether a process is waiting for the lock on a file or a folder."""
    waiting = [line for line in Path("/proc/locks").read_text().splitlines() if "->" in line]
    return any(f":{path.stat().st_ino} " in line for line in waiting)
