"""The tool server: process 1 of a branch's sandbox. It serves the bot's requests one at a time."""

import os
import signal
from collections.abc import Iterator

from ..protocol import JOURNAL_PREFIX, WORKSPACE, BotConnection, JsonDict
from . import files, git_repair, relay, stdio
from .shell import CommandRunner, ShellProcess


def main() -> None:
    # The kernel spares process 1 every signal from inside that it has no handler for.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    relay.start()
    stdio.start()
    files.link_gradle_script()
    connection = BotConnection()
    runner = CommandRunner(connection)
    while True:
        runner.wait_for_request()
        request, body = connection.receive()
        if request["type"] == "answer":  # it answers a host call whose command has ended since
            continue
        try:
            _enter_workspace()
            for frame in _serve(request, body, runner):
                connection.send(*frame)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            connection.send({"type": "refused", "reason": reason})


def _serve(
    request: JsonDict, body: bytes, runner: CommandRunner
) -> Iterator[tuple[JsonDict, bytes]]:
    """Carry out a request, and yield the header and the body of each frame of the reply."""
    match request["type"]:
        case "run":
            secrets = request.get("secrets", ())
            process = ShellProcess(request["command"], request.get("max_output"), secrets)
            yield from runner.run(process, request["timeout"], request.get("host_calls", False))
        case "read":
            yield files.read(request["path"], request["skip_lines"], request["max_bytes"])
        case "write":
            files.write(request["path"], body)
            yield {"type": "done"}, b""
        case "look":
            yield {"type": "data"}, files.look(request["path"], request["max_bytes"])
        case "folders_holding":
            yield {"type": "data"}, files.folders_holding(request["paths"], request["names"])
        case "repair":
            yield {"type": "data"}, _repair_workspace()


def _enter_workspace() -> None:
    try:
        os.chdir(WORKSPACE)
    except PermissionError:  # a stray chmod must not lock the tools out for good
        os.chmod(WORKSPACE, 0o755)
        os.chdir(WORKSPACE)


def _repair_workspace() -> bytes:
    """Clear up after a sandbox that was killed. No command may be running yet.

    Return the git locks that were removed, two NULs, and the journals that could not be undone.
    A NUL separates the names within each list.
    """
    git_repair.drop_lax_settings()
    locks = git_repair.remove_locks()
    journals: list[str] = []
    if any(name.startswith(JOURNAL_PREFIX) for name in os.listdir(WORKSPACE)):
        from ..worktree import undo_interrupted_edits  # seldom needed, and slow to import

        journals = undo_interrupted_edits()
    return os.fsencode("\0".join(locks) + "\0\0" + "\0".join(journals))
