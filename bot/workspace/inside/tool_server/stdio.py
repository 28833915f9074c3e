"""Starts programs whose standard input and output are a connection to the bot.

The tool server's own stream is busy while a command runs, so these go through a socket of their
own. One connection always waits there, until the bot sends it a command as a line of JSON.
"""

import json
import os
import select
import signal
import socket
from contextlib import suppress
from threading import Thread

from ..protocol import WORKSPACE

SOCKET = "/forkbot/stdio.sock"

_GRACE_SECONDS = 1
# What the program writes to stderr would garble its output, so only the end follows, at its exit.
_SCRIPT = f"""
cd {WORKSPACE} || exit
{{ "$@" 2>&1 >&3 3>&- | tail -n 20; echo "Exit code ${{PIPESTATUS[0]}}."; }} 3>&1
"""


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
    """Run a command until it ends or the bot hangs up, and then kill its process group."""
    with bot, suppress(OSError, ValueError):
        group = os.posix_spawnp(
            "bash",
            ["bash", "-c", _SCRIPT, "bash", *json.loads(line)],
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, bot.fileno(), target) for target in (0, 1, 2)],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
        )
        with open(os.pidfd_open(group), "rb", buffering=0) as process:
            events = select.poll()
            events.register(process, select.POLLIN)
            events.register(bot, select.POLLRDHUP)
            events.poll()
            events.unregister(bot)
            events.poll(_GRACE_SECONDS * 1000)  # most programs end with their input
        os.killpg(group, signal.SIGKILL)
