"""Runs shell commands, captures their output, and looks after the processes that they leave."""

import binascii
import os
import selectors
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from ..protocol import SAVED_OUTPUT, BotConnection, JsonDict
from . import files
from .host_calls import HostCallSocket
from .terminal import Terminal

_END_BYTES = 1 << 16
"""How many bytes of a command's output the bot gets from its start, and how many from its end."""

_MIN_SAVED_BYTES = 12_000  # the bot cuts at 50 KB, and shows a stray byte as four characters
_MAX_SAVED_BYTES = 16 << 20
_MAX_SAVED_BYTES_IN_ALL = 64 << 20
_MAX_SAVED_FILES = 200

_PROGRESS_SECONDS = 0.25
_WHOLE_PIPE = 1 << 20


class CommandRunner:
    """The tool server's event loop. As process 1, it also reaps orphans and drains their pipes."""

    def __init__(self, connection: BotConnection) -> None:
        self._connection = connection
        self._foreground: ShellProcess | None = None
        self._flooded_earlier = False
        self._wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._selector = selectors.DefaultSelector()
        self._selector.register(connection.descriptor, selectors.EVENT_READ)
        self._selector.register(self._wakeups, selectors.EVENT_READ, self._reap)
        self._host_calls = HostCallSocket(connection, self._selector)

    def wait_for_request(self) -> None:
        self._foreground = None
        while not self._poll(None):
            pass

    def run(
        self, process: "ShellProcess", timeout: float, allow_host_calls: bool
    ) -> Iterator[tuple[JsonDict, bytes]]:
        """Yield reports on a command until its shell exits, even if a child keeps its pipe open."""
        self._foreground = process
        self._selector.register(process.pipe, selectors.EVENT_READ, partial(self._drain, process))
        if allow_host_calls:
            self._host_calls.start_forwarding()
        deadline = time.monotonic() + timeout
        reported, next_report = 0, 0.0
        while process.code is None and (now := time.monotonic()) < deadline:
            if process.printed > reported and now >= next_report:
                reported, next_report = process.printed, now + _PROGRESS_SECONDS
                yield process.report("running")
            wake = min(deadline, next_report) if process.printed > reported else deadline
            if self._poll(wake - now):
                answer, text = self._connection.receive()
                self._host_calls.answer(answer["ticket"], answer["ok"], text)
        self._host_calls.stop_forwarding()
        if (code := process.code) is None:
            process.kill()
        self._poll(0)
        earlier, self._flooded_earlier = self._flooded_earlier, False
        yield process.final_report(code=code, flooded_earlier=earlier)

    def _poll(self, timeout: float | None) -> bool:
        """Handle the next events, and return whether the bot has sent something."""
        connection = self._connection
        ready = [key for key, _ in self._selector.select(0 if connection.unread else timeout)]
        for key in ready:
            if key.data:
                key.data()
        return bool(connection.unread) or any(key.fd == connection.descriptor for key in ready)

    def _drain(self, process: "ShellProcess") -> None:
        if data := os.read(process.pipe, _WHOLE_PIPE):
            process.record(data)
        if process.flooded and process is self._foreground:
            process.kill()
        elif process.flooded:  # closing the pipe ends the writer, and spares the rest of its group
            self._flooded_earlier = True
        if process.flooded or not data:
            self._selector.unregister(process.pipe)
            os.close(process.pipe)

    def _reap(self) -> None:
        os.read(self._wakeups, _WHOLE_PIPE)
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = child
                if self._foreground and pid == self._foreground.pid:
                    code = os.waitstatus_to_exitcode(status)
                    self._foreground.code = code if code >= 0 else 128 - code


class ShellProcess:
    """One bash, in a process group of its own, and what it has printed."""

    def __init__(self, command: str, max_output: int | None, secrets: Sequence[str]) -> None:
        self.pipe, writer = os.pipe()
        try:
            self.pid = os.posix_spawnp(
                "bash",
                ["bash", "-c", command],
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_DUP2, writer, 2)],
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
            )
        except (OSError, ValueError):
            os.close(self.pipe)
            raise
        finally:
            os.close(writer)
        self.code: int | None = None
        self.printed = 0
        self._output: _Output | None = _Output(secrets)
        self._max_output = max_output

    @property
    def flooded(self) -> bool:
        """Whether the command has printed more than it may."""
        return self._max_output is not None and self.printed > self._max_output

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def record(self, data: bytes) -> None:
        self.printed += len(data)
        if self._output:
            self._output.terminal.feed(data)

    def report(self, kind: str, **details: object) -> tuple[JsonDict, bytes]:
        """Return the header and the body of a frame with the output so far."""
        assert self._output
        body, skipped = self._output.ends()
        return {"type": kind, "skipped": skipped, **details}, body

    def final_report(self, **details: object) -> tuple[JsonDict, bytes]:
        """Return the last report. What background processes print after it is only counted."""
        assert self._output
        self._output.terminal.feed(b"", final=True)
        report = self.report("finished", flooded=self.flooded, **self._output.save(), **details)
        self._output = None
        return report


class _Output:
    """A command's output as a terminal would show it. A very long one loses its middle."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self.terminal = Terminal(self._append, secrets)
        self._size = 0
        self._start = bytearray()
        self._end = b""

    def ends(self) -> tuple[bytes, int]:
        """Return the two ends joined together, and the number of bytes missing between them."""
        screen = os.fsencode(self.terminal.screen)
        skipped = self._size + len(screen) - 2 * _END_BYTES
        if skipped <= 0:
            return bytes(self._start) + screen, 0
        head = (bytes(self._start[:_END_BYTES]) + screen)[:_END_BYTES]
        return head + (self._end + screen)[-_END_BYTES:], skipped

    def save(self) -> JsonDict:
        """Write the output to a file if the bot may have to cut it, and describe that file."""
        data = (self._start + os.fsencode(self.terminal.screen))[:_MAX_SAVED_BYTES]
        if len(data) == _MAX_SAVED_BYTES:  # a cut within a line could split a secret
            data = data[: data.rfind(b"\n") + 1] or data
        if len(data) < _MIN_SAVED_BYTES:
            return {}
        # The file is named for its content, so that a repeated call gets the very same result.
        path = f"{SAVED_OUTPUT}/{binascii.crc32(data):08x}.txt"
        try:
            files.write(path, bytes(data))
            _delete_old_output()
        except OSError:  # the folder may be full
            return {}
        return {"saved_path": path, "saved_size": len(data)}

    def _append(self, text: str) -> None:
        data = os.fsencode(text)
        self._size += len(data)
        self._start += data[: _MAX_SAVED_BYTES - len(self._start)]
        self._end = (self._end + data)[-_END_BYTES:]


def _delete_old_output() -> None:
    saved = sorted(os.scandir(SAVED_OUTPUT), key=lambda file: -file.stat().st_mtime_ns)
    total = 0
    for number, file in enumerate(saved, start=1):
        total += file.stat().st_size
        if total > _MAX_SAVED_BYTES_IN_ALL or number > _MAX_SAVED_FILES:
            os.unlink(file)
