"""What a set of edits is about to do, on disk, so that it can be taken back after a kill too.

The model can write a journal, so no path in one may pass through a link or leave the workspace.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .descriptors import opened
from .mending import ASIDE
from .places import WORKSPACE

_STEPS = "steps"


class Journal:
    """A folder in the workspace. What an edit displaces waits there, which needs no room."""

    def __init__(self, durable: bool) -> None:
        """A durable journal syncs each step before it is taken, and so outlives a power cut."""
        self._durable = durable
        self.name = ASIDE + os.urandom(8).hex()
        self._folder = f"{WORKSPACE}/{self.name}"
        self._displaced = 0
        os.mkdir(self._folder)

    def will_make(self, kind: str, path: str) -> None:
        with open(f"{self._folder}/{_STEPS}", "a") as steps:
            steps.write(json.dumps([kind, path]) + "\n")
            if self._durable:
                steps.flush()
                os.fsync(steps.fileno())

    def move_aside(self, path: str) -> None:
        self._displaced += 1
        self.will_make(str(self._displaced), path)
        with parent(path) as folder:
            aside = f"{self._folder}/{self._displaced}"
            os.rename(os.path.basename(path), aside, src_dir_fd=folder)

    def commit(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{_STEPS}")
        shutil.rmtree(self._folder)


def take_back(name: str) -> None:
    """Undo the edits of a journal that has not committed, the last first, and remove it."""
    with opened(f"{WORKSPACE}/{name}", None) as aside:
        if _STEPS in os.listdir(aside):
            with opened(_STEPS, aside, os.O_RDWR | os.O_NONBLOCK) as steps:
                data = os.read(steps, os.fstat(steps).st_size)
                data = data.partition(b"\0")[0]  # a power cut can leave zeros for the last step
                end = data.rfind(b"\n") + 1
                for line in reversed(data[:end].splitlines(keepends=True)):
                    _undo(line, aside)
                    end -= len(line)
                    os.ftruncate(steps, end)  # a second try must not delete what has come back
            if os.listdir(aside) != [_STEPS]:
                raise OSError("the journal does not say where some displaced files belong")
    shutil.rmtree(f"{WORKSPACE}/{name}")


def _undo(line: bytes, aside: int) -> None:
    kind, path = map(str, json.loads(line))
    name = os.path.basename(path)
    with suppress(FileNotFoundError), parent(path) as folder:  # the step was never taken
        if kind == "file":
            os.unlink(name, dir_fd=folder)
        elif kind == "folder":
            os.rmdir(name, dir_fd=folder)
        else:
            os.rename(str(int(kind)), name, src_dir_fd=aside, dst_dir_fd=folder)


@contextmanager
def parent(path: str) -> Iterator[int]:
    if ".." in path.split("/"):
        raise OSError(f"{path} lies outside the workspace")
    with ExitStack() as stack:
        folder = stack.enter_context(opened(WORKSPACE, None))
        for name in path.split("/")[:-1]:
            folder = stack.enter_context(opened(name, folder))
        yield folder
