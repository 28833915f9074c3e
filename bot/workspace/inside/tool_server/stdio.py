"""Starts programs whose standard input and output are a connection to the bot.

The tool server's own stream is busy while a command runs, so these go through a socket of their
own. One connection always waits there, until the bot sends it a command as a line of JSON.
"""

import json
import os
import select
import signal
import socket
from contextlib import ExitStack, suppress
from threading import Thread

from ..protocol import WORKSPACE

SOCKET = "/forkbot/stdio.sock"

_GRACE_SECONDS = 1
_LAST_BYTES = 4096
_WHOLE_PIPE = 1 << 20
_SCRIPT = f'cd {WORKSPACE} && "$@"; echo "Exit code $?." >&2'


def start() -> None:
    """Wait for commands in a background thread, if the bot has mounted the socket."""
    if os.path.exists(SOCKET):
        Thread(target=_wait_for_commands, daemon=True).start()


def _wait_for_commands() -> None:
    with suppress(OSError):  # the bot no longer listens
        while True:
            bot = socket.socket(socket.AF_UNIX)
            bot.connect(SOCKET)
            with bot.makefile("rb", buffering=0) as stream:  # a buffer would take the input
                line = stream.readline()
            Thread(target=_run, args=[bot, line], daemon=True).start()


def _run(bot: socket.socket, line: bytes) -> None:
    """Run a command until it ends or the bot hangs up, and then kill its process group.

    Its stderr would garble its output, so only the end of that is sent, after its exit.
    """
    with bot, suppress(OSError, ValueError), ExitStack() as stack:
        errors, writer = os.pipe()
        stack.callback(os.close, errors)
        with open(writer, "wb"):
            group = _spawn(json.loads(line), bot.fileno(), writer)
        stack.callback(os.killpg, group, signal.SIGKILL)
        last_errors = _watch(group, bot, errors)
        bot.sendall(b"\n" + last_errors)
        bot.shutdown(socket.SHUT_RDWR)  # a child of the program may still hold it


def _spawn(command: list[str], stream: int, stderr: int) -> int:
    descriptors = enumerate((stream, stream, stderr))
    return os.posix_spawnp(
        "bash",
        ["bash", "-c", _SCRIPT, "bash", *command],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for target, source in descriptors],
        setpgroup=0,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
    )


def _watch(process: int, bot: socket.socket, errors: int) -> bytes:
    """Wait until a process exits or the bot hangs up. Return the last whole lines of `errors`."""
    events, last = select.poll(), b"\n"
    events.register(errors, select.POLLIN)
    events.register(bot, select.POLLRDHUP)
    with suppress(ProcessLookupError), open(os.pidfd_open(process), "rb") as exited:
        events.register(exited, select.POLLIN)
        while [each for each, _ in events.poll()] == [errors]:
            if not (piece := os.read(errors, _WHOLE_PIPE)):
                break
            last = (last + piece)[-_LAST_BYTES:]
        select.select([exited], [], [], _GRACE_SECONDS)  # most programs end with their input
    if select.select([errors], [], [], 0)[0]:
        last = (last + os.read(errors, _WHOLE_PIPE))[-_LAST_BYTES:]
    return last.partition(b"\n")[2]  # half a line could hold half a secret, which no mask finds
