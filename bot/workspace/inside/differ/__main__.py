"""Serves one request."""

import json
import os
import sys

from ..frames import Door, Header
from ..mending import take_back_edits
from . import snapshots
from .answers import Answer, describe, diff, leftovers, merge
from .repository import in_use
from .scanning import scan
from .snapshots import Snapshot

_UNKNOWN = (
    "a snapshot of the files is gone from the data folder. "
    "Send the thread a message, so that it takes a new one."
)


def main() -> None:
    door = Door()
    request, _ = door.receive()
    try:
        with in_use():
            answer, patch = respond(request)
    except snapshots.Unknown:
        door.send({"type": "refused", "reason": _UNKNOWN})
    except OSError as error:
        sys.exit(str(error))
    else:
        door.send({"type": "data"}, json.dumps(answer).encode() + b"\n" + patch)


def respond(request: Header) -> tuple[Answer, bytes]:
    start, branch = snapshots.start(request["commit"]), request["branch"]

    def named(field: str) -> Snapshot:
        return start if request[field] is None else snapshots.load(request[field])

    match request["type"]:
        case "snapshot":
            return describe(scan(start, branch), named("since"), start), b""
        case "diff":
            return diff(named("old"), named("new"), request["secrets"])
        case "merge":
            base, theirs = named("base"), named("theirs")
            take_back_edits()
            return merge(start, base, scan(start, branch), theirs, request["label"]), b""
        case "leftovers" if snapshots.is_start_marked():
            paths = leftovers(request["commit"], start, scan(start, branch))
            return {}, os.fsencode("\0".join(paths))
        case "mark_start" if not snapshots.is_start_marked():
            snapshots.mark_start(scan(start, branch))
    return {}, b""


if __name__ == "__main__":
    main()
