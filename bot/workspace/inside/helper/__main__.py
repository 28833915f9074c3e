"""Serves the tools' requests, one at a time."""

import os
import signal
from collections.abc import Iterator

from .. import mending
from ..frames import Door, Header
from ..places import WORKSPACE
from . import files, git_indexes, looking, relay
from .shell import Job, Shell


def main() -> None:
    # The kernel spares process 1 every signal from inside that it has no handler for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    relay.start()
    files.link_gradle_script()
    door = Door()
    shell = Shell(door)
    while True:
        shell.wait_for_request()
        request, body = door.receive()
        if request["type"] == "answer":  # to an errand whose command has ended since
            continue
        try:
            _enter_workspace()
            for reply in _serve(request, body, shell):
                door.send(*reply)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            door.send({"type": "refused", "reason": reason})


def _serve(request: Header, body: bytes, shell: Shell) -> Iterator[tuple[Header, bytes]]:
    match request["type"]:
        case "run":
            job = Job(request["command"], request.get("max_output"), request.get("secrets", ()))
            yield from shell.run(job, request["timeout"], request.get("errands", False))
        case "mend":
            git_indexes.drop_lax_settings()
            found = mending.remove_git_locks(), mending.take_back_edits()
            yield {"type": "data"}, os.fsencode("\0\0".join(map("\0".join, found)))
        case "read":
            yield files.read(request["path"], request["skip_lines"], request["max_bytes"])
        case "write":
            files.write(request["path"], body)
            yield {"type": "done"}, b""
        case "look":
            yield {"type": "data"}, looking.look(request["path"], request["max_bytes"])
        case "holders":
            yield {"type": "data"}, looking.holders(request["paths"], request["names"])


def _enter_workspace() -> None:
    try:
        os.chdir(WORKSPACE)
    except PermissionError:  # a stray chmod must not lock the tools out for good
        os.chmod(WORKSPACE, 0o755)
        os.chdir(WORKSPACE)


if __name__ == "__main__":
    main()
