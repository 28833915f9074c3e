"""Serves the requests of one push, one at a time."""

import json
import os
import sys

from .. import lfs
from ..differ.repository import GIT_DIR
from ..frames import Door, Header
from . import clone, packs
from .attribution import Attribution
from .drafting import draft
from .replaying import merge, replay
from .unready import Unready

_PIECE = 4 << 20


def main() -> None:
    door = Door()
    while True:
        request, body = door.receive()
        try:
            if request["type"] == "export":
                export(door, packs.pack(request["revisions"]))
            elif request["type"] == "export_lfs":
                export(door, lfs.find(lfs.Pointer(*request["pointer"]), GIT_DIR) or os.devnull)
            else:
                door.send({"type": "data"}, json.dumps(respond(request, body)).encode())
        except Unready as reason:
            door.send({"type": "refused", "reason": str(reason)[:650]})
        except OSError as error:
            sys.exit(str(error))


def respond(request: Header, body: bytes) -> Header:
    match request["type"]:
        case "begin":
            packs.begin(request["shallow"], body)
        case "head":
            return dict.fromkeys(("head", "commit"), clone.finished_head())
        case "draft":
            return draft(request, {os.fsdecode(path) for path in body.split(b"\0") if path})
        case "merge":
            merged = merge(request["commit"], request["theirs"], request["message"])
            return attributed(merged, request)
        case "replay":
            ends = request["commit"], request["base"], request["merged"]
            return attributed(replay(*ends, request["message"]), request)
        case "name":
            clone.name(request["ref"], request["commit"])
        case "commit":
            clone.take_commit(request["head"], request["commit"])
        case "check_out":
            clone.check_out(request["head"], request["commit"])
    return {}


def attributed(made: Header, request: Header) -> Header:
    return made | {"commit": Attribution(request["attribution"]).apply(made["commit"])}


def export(door: Door, path: str) -> None:
    """Send a file in pieces, of which the last is empty."""
    with open(path, "rb") as file:
        while piece := file.read(_PIECE):
            door.send({"type": "data"}, piece)
    door.send({"type": "data"})


if __name__ == "__main__":
    main()
