"""Serves one request."""

import json
import os
import sys
from contextlib import suppress

from ..frames import Door, Header
from ..mending import take_back_edits
from . import snapshots
from .answers import Answer, describe, diff, leftovers, merge
from .baselines import Baselines, combined_tree
from .repository import in_use, remove_torn_objects
from .scanning import scan
from .snapshots import Snapshot
from .upstream import Clone, Pushes

_UNKNOWN = (
    "a snapshot of the files is gone from the data folder. "
    "Send the thread a message, so that it takes a new one."
)
_UNFINISHED = (
    "the fork has an unfinished rebase or merge. Ask the agent there to finish or abort it."
)


class Unfinished(Exception):
    """A snapshot that was taken in the middle of a rebase or a merge cannot be adopted."""


def main() -> None:
    door = Door()
    request, _ = door.receive()
    try:
        with in_use():
            answer, patch = respond_despite_damage(request)
    except snapshots.Unknown:
        door.send({"type": "refused", "reason": _UNKNOWN})
    except Unfinished:
        door.send({"type": "refused", "reason": _UNFINISHED})
    except OSError as error:
        sys.exit(str(error))
    else:
        door.send({"type": "data"}, json.dumps(answer).encode() + b"\n" + patch)


def respond_despite_damage(request: Header) -> tuple[Answer, bytes]:
    """Respond, and clear away whatever a power cut has torn if that stands in the way.

    Git fails on a torn object rather than misread it, and a snapshot reads all that it adds. So
    the store is searched only after a failure, and before the requests that must work at once.
    """
    if request["type"] not in ("merge", "replace", "mark_start", "mark_rerun"):
        with suppress(OSError, snapshots.Unknown):
            return respond(request, snapshots.marked_start())
    remove_torn_objects()
    return respond(request, snapshots.whole_marked_start(request["commit"]))


def respond(request: Header, marked: Snapshot | None) -> tuple[Answer, bytes]:
    start = marked or Snapshot(combined_tree([request["commit"]]), {})
    branch = request["branch"]
    baselines = Baselines(request["commit"], start, snapshots.reruns(request["commit"]))

    def named(field: str) -> Snapshot:
        return start if request[field] is None else snapshots.load(request[field])

    def present(since: Snapshot) -> Snapshot:
        pushes = Pushes(**request.get("pushes", {}))
        return Clone(baselines, request["git_branch"], pushes).snapshot(since, branch)

    match request["type"]:
        case "snapshot":
            try:
                since = named("since")
            except snapshots.Unknown:  # its loss must not cost every later snapshot
                since = start
            return describe(present(since), since, baselines), b""
        case "diff":
            return diff(named("old"), named("new"), baselines, request["secrets"])
        case "merge" | "replace":
            theirs = named("theirs")
            if theirs.unfinished:
                raise Unfinished
            take_back_edits()
            ours = present(start)
            # From our files as the base, all our work counts as taken back, on any git branch.
            replaces = request["type"] == "replace"
            base = ours._replace(git_branch=theirs.git_branch) if replaces else named("base")
            return merge(base, ours, theirs, baselines, request["label"]), b""
        case "leftovers" if marked or baselines.reruns:
            paths = leftovers(scan(start, branch), baselines)
            return {}, os.fsencode("\0".join(paths))
        case "mark_start" if not marked:
            snapshots.mark_start(scan(start, branch))
        case "mark_rerun":
            snapshots.mark_rerun(scan(start, branch))
    return {}, b""


if __name__ == "__main__":
    main()
