"""Running commands, and looking after what they leave behind."""

import binascii
import os
import selectors
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from ..frames import Door, Header
from ..places import SAVED_OUTPUT
from . import files
from .desk import Desk
from .terminal import Terminal

KEPT = 1 << 16
"""How many bytes of a command's output the bot gets from its start, and how many from its end."""

_WORTH_SAVING = 12_000  # the bot cuts at 50 KB, and shows a stray byte as four characters
_MAX_SAVED_FILE = 16 << 20
_MAX_SAVED_IN_ALL = 64 << 20
_MAX_SAVED_FILES = 200

_PROGRESS_SECONDS = 0.25
_WHOLE_PIPE = 1 << 20


class Capture:
    """A command's output as a terminal would show it. Of a very long one, the middle is dropped."""

    def __init__(self, secrets: Sequence[str]) -> None:
        self.terminal = Terminal(self._keep, secrets)
        self._size = 0
        self._start = bytearray()
        self._end = b""

    def ends(self) -> tuple[bytes, int]:
        """Return the two ends, and the number of bytes between them."""
        screen = os.fsencode(self.terminal.screen)
        skipped = self._size + len(screen) - 2 * KEPT
        if skipped <= 0:
            return bytes(self._start) + screen, 0
        head = (bytes(self._start[:KEPT]) + screen)[:KEPT]
        return head + (self._end + screen)[-KEPT:], skipped

    def save(self) -> Header:
        """Write the output to a file if the bot may have to cut it, and describe that file."""
        data = (self._start + os.fsencode(self.terminal.screen))[:_MAX_SAVED_FILE]
        if len(data) == _MAX_SAVED_FILE:  # a cut within a line could split a secret
            data = data[: data.rfind(b"\n") + 1] or data
        if len(data) < _WORTH_SAVING:
            return {}
        # Named for its content, so that a call that is repeated gets the very same result.
        path = f"{SAVED_OUTPUT}/{binascii.crc32(data):08x}.txt"
        try:
            files.write(path, bytes(data))
            _delete_old_output()
        except OSError:  # the folder may be full
            return {}
        return {"saved_path": path, "saved_size": len(data)}

    def _keep(self, text: str) -> None:
        data = os.fsencode(text)
        self._size += len(data)
        self._start += data[: _MAX_SAVED_FILE - len(self._start)]
        self._end = (self._end + data)[-KEPT:]


def _delete_old_output() -> None:
    saved = sorted(os.scandir(SAVED_OUTPUT), key=lambda file: -file.stat().st_mtime_ns)
    total = 0
    for number, file in enumerate(saved, start=1):
        total += file.stat().st_size
        if total > _MAX_SAVED_IN_ALL or number > _MAX_SAVED_FILES:
            os.unlink(file)


class Job:
    """One shell, in a process group of its own, and what it has printed."""

    def __init__(self, command: str, max_output: int | None, secrets: Sequence[str] = ()) -> None:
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
        self._capture: Capture | None = Capture(secrets)
        self._max_output = max_output

    @property
    def flooded(self) -> bool:
        return self._max_output is not None and self.printed > self._max_output

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def record(self, data: bytes) -> None:
        self.printed += len(data)
        if self._capture:
            self._capture.terminal.feed(data)

    def report(self, kind: str, **details: object) -> tuple[Header, bytes]:
        assert self._capture
        body, skipped = self._capture.ends()
        return {"type": kind, "skipped": skipped, **details}, body

    def finish(self, **details: object) -> tuple[Header, bytes]:
        """Return the last report. What background processes print after it is only counted."""
        assert self._capture
        self._capture.terminal.feed(b"", final=True)
        report = self.report("finished", flooded=self.flooded, **self._capture.save(), **details)
        self._capture = None
        return report


class Shell:
    """Does the duties of process 1 while it waits: it reaps orphans and drains their pipes."""

    def __init__(self, door: Door) -> None:
        self._door = door
        self._job: Job | None = None
        self._flooded_earlier = False
        self._wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._selector = selectors.DefaultSelector()
        self._selector.register(door.requests, selectors.EVENT_READ)
        self._selector.register(self._wakeups, selectors.EVENT_READ, self._reap)
        self._desk = Desk(door, self._selector)

    def wait_for_request(self) -> None:
        self._job = None
        while not self._attend(None):
            pass

    def run(self, job: Job, timeout: float, errands: bool) -> Iterator[tuple[Header, bytes]]:
        """Report on a command until its shell exits, whoever still holds its pipe."""
        self._job = job
        self._selector.register(job.pipe, selectors.EVENT_READ, partial(self._drain, job))
        self._desk.is_open = errands
        deadline = time.monotonic() + timeout
        reported, next_report = 0, 0.0
        while job.code is None and (now := time.monotonic()) < deadline:
            if job.printed > reported and now >= next_report:
                reported, next_report = job.printed, now + _PROGRESS_SECONDS
                yield job.report("running")
            wake = min(deadline, next_report) if job.printed > reported else deadline
            if self._attend(wake - now):
                answer, text = self._door.receive()
                self._desk.answer(answer["ticket"], answer["ok"], text)
        self._desk.close()
        if (code := job.code) is None:
            job.kill()
        self._attend(0)
        earlier, self._flooded_earlier = self._flooded_earlier, False
        yield job.finish(code=code, flooded_earlier=earlier)

    def _attend(self, timeout: float | None) -> bool:
        """Deal with whatever happens next, and say whether the bot's stream is readable."""
        ready = [key for key, _ in self._selector.select(0 if self._door.unread else timeout)]
        for key in ready:
            if key.data:
                key.data()
        return bool(self._door.unread) or any(key.fd == self._door.requests for key in ready)

    def _drain(self, job: Job) -> None:
        if data := os.read(job.pipe, _WHOLE_PIPE):
            job.record(data)
        if job.flooded and job is self._job:
            job.kill()
        elif job.flooded:  # the closed pipe ends the writer, and spares what was started with it
            self._flooded_earlier = True
        if job.flooded or not data:
            self._selector.unregister(job.pipe)
            os.close(job.pipe)

    def _reap(self) -> None:
        os.read(self._wakeups, _WHOLE_PIPE)
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = child
                if self._job and pid == self._job.pid:
                    code = os.waitstatus_to_exitcode(status)
                    self._job.code = code if code >= 0 else 128 - code
