"""Serves one request.

Each request imports only what it needs, because starting takes most of a checkpoint's time.
"""

import gc
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice

from ..frames import Door

_MOST_PATHS_NAMED = 1000
_MOST_FINDS_NAMED = 5


def main() -> None:
    # A walk takes a descriptor and a few frames for each level of folders.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.setrecursionlimit(50_000)
    gc.disable()  # it would go through a survey again and again, and find nothing
    door = Door()
    request, body = door.receive()
    try:
        match request["type"]:
            case "clone":
                from .cloning import clone

                clone(request["branch"], request["commit"], body.decode(), request["submodules"])
                door.send({"type": "done"})
            case "restore":
                from .restoring import restore

                restore(request["checkpoint"])
                door.send({"type": "done"})
            case "copy":
                from .moving import move
                from .restoring import copy

                copy(request["checkpoint"])
                move(request["old"], request["new"], body.decode())
                door.send({"type": "done"})
            case "search":
                from .searching import search

                found = islice(search(body.split(b"\0")), _MOST_FINDS_NAMED)
                door.send({"type": "data"}, b"\0".join(map(os.fsencode, found)))
            case "discard_saved":
                from .salvaging import discard_saved

                discard_saved(request["old"], request["checkpoint"])
                door.send({"type": "done"})
            case "salvage":
                from .salvaging import salvage

                kept = salvage(request["old"], request["restored"], request["destination"])
                door.send({"type": "data"}, b"\0".join(map(os.fsencode, kept[:_MOST_PATHS_NAMED])))
            case "measure":
                from .measuring import measure

                door.send({"type": "data"}, b"%d" % measure())
            case "save":
                from .saving import save

                mapped = None if request["mapped"] is None else set(request["mapped"])
                pause = nullcontext(set[int]()) if mapped is None else _paused(door)
                limits = request["budget"], request["disk"]
                checkpoint, left_out = save(*limits, request["commit"], mapped, pause)
                names = b"\0".join(map(os.fsencode, left_out[:_MOST_PATHS_NAMED]))
                door.send({"type": "saved", "checkpoint": checkpoint}, names)
    except OSError as error:
        sys.exit(str(error))


@contextmanager
def _paused(door: Door) -> Iterator[set[int]]:
    """Have the bot pause the background processes for the block. Gives their mapped inodes."""
    door.send({"type": "done"})
    paused, _ = door.receive()
    yield set(paused["mapped"])
    door.send({"type": "done"})


if __name__ == "__main__":
    main()
