"""Running commands, and looking after what they leave behind."""

import os
import selectors
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from ..frames import Door, Header
from .desk import Desk

KEPT = 1 << 16
"""How many bytes of a command's output are kept from its start, and how many from its end."""

_PROGRESS_SECONDS = 0.25
_WHOLE_PIPE = 1 << 20


class Job:
    """One shell, in a process group of its own, and the two ends of what it has printed."""

    def __init__(self, command: str, max_output: int | None) -> None:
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
        self.output = bytearray()
        self._max_output = max_output

    @property
    def flooded(self) -> bool:
        return self._max_output is not None and self.printed > self._max_output

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def record(self, data: bytes) -> None:
        self.printed += len(data)
        self.output += data
        del self.output[KEPT:-KEPT]

    def report(self, kind: str, **details: object) -> tuple[Header, bytes]:
        header = {"type": kind, "skipped": self.printed - len(self.output), **details}
        return header, bytes(self.output)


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
        yield job.report("finished", code=code, flooded=job.flooded, flooded_earlier=earlier)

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
