"""Commits, merges and packs a branch's work, in a sandbox with no network and no secrets."""

import json
import os
import sys
from contextlib import suppress

from . import snapshots
from .drafting import Unready, clone_git, draft, finished_head
from .frames import Door, Header
from .replaying import merge, replay
from .scanning import WORKSPACE
from .snapshots import GIT_DIR, git

_PIECE = 4 << 20


def main() -> None:
    door = Door()
    while True:
        request, body = door.receive()
        try:
            if request["type"] == "export":
                export(door, request["revisions"])
            else:
                door.send({"type": "data"}, json.dumps(respond(request, body)).encode())
        except Unready as reason:
            door.send({"type": "refused", "reason": str(reason)[:650]})
        except OSError as error:
            sys.exit(str(error))


def respond(request: Header, body: bytes) -> Header:
    match request["type"]:
        case "begin":
            begin(request["shallow"], body)
        case "head":
            return dict.fromkeys(("head", "commit"), finished_head())
        case "draft":
            return draft(request, {os.fsdecode(path) for path in body.split(b"\0") if path})
        case "merge":
            return merge(request["commit"], request["theirs"], request["message"])
        case "replay":
            return replay(request["commit"], request["base"], request["merged"], request["message"])
        case "name":
            _hand_over(request["commit"])
            clone_git("update-ref", "--no-deref", request["ref"], request["commit"])
        case "commit":
            _hand_over(request["commit"])
            clone_git("read-tree", "--reset", request["commit"])
            _move_head(request)
        case "check_out":
            check_out(request)
    return {}


def begin(shallow: str, pack: bytes) -> None:
    """The scratch repository borrows the clone's objects, but no settings, refs or grafts."""
    snapshots.create()
    lenders = f"/mirror/objects\n{WORKSPACE}/.git/objects\n"
    snapshots.put_file("objects/info/alternates", lenders.encode())
    if shallow:
        snapshots.put_file("shallow", shallow.encode())
    if pack:
        with git.start("index-pack", "--stdin") as process:
            _, errors = process.communicate(pack)
        if process.returncode:
            raise OSError(errors[-500:].decode(errors="replace"))


def export(door: Door, revisions: list[str]) -> None:
    """In pieces, of which the last is empty."""
    with open(_pack(revisions), "rb") as pack:
        while piece := pack.read(_PIECE):
            door.send({"type": "data"}, piece)
    door.send({"type": "data"})


def check_out(request: Header) -> None:
    """Git changes no file unless it can change all."""
    _hand_over(request["commit"])
    _refresh_index()
    try:
        clone_git("read-tree", "--no-recurse-submodules", "-mu", request["head"], request["commit"])
    except OSError as error:
        raise Unready(str(error).strip().removeprefix("error: ").rstrip(".")) from None
    _move_head(request)


def _move_head(request: Header) -> None:
    clone_git("update-ref", "-m", "forkbot: publish", "HEAD", request["commit"], request["head"])
    _refresh_index()


def _refresh_index() -> None:
    with suppress(OSError):
        clone_git("update-index", "-q", "--ignore-submodules", "--refresh")


def _hand_over(tip: str) -> None:
    """Give the clone the objects that only the scratch repository has."""
    head = clone_git("rev-parse", "HEAD")
    with open(_pack([tip, f"^{head}"], "--local"), "rb") as pack:
        clone_git("unpack-objects", "-q", given=pack.read())


def _pack(revisions: list[str], *options: str) -> str:
    with git.start("pack-objects", "--quiet", "--revs", *options, f"{GIT_DIR}/out") as process:
        name, errors = process.communicate("".join(f"{line}\n" for line in revisions).encode())
    if process.returncode:
        raise OSError(errors[-500:].decode(errors="replace"))
    return f"{GIT_DIR}/out-{name.decode().strip()}.pack"


if __name__ == "__main__":
    main()
