"""Reads from the checkpoint store, and from the repositories that it borrows from."""

import fcntl
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from .store import GIT
from .tree import CHUNK

_PIPE_BYTES = 1 << 20


class Blobs:
    """What `git cat-file --batch` prints."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def take(self, count: int) -> Iterator[bytes]:
        """The next blobs, in pieces: a file that comes from the mirror is one blob of any size."""
        for _ in range(count):
            header = self._stream.readline().split()
            if len(header) != 3:
                raise OSError("the checkpoint store lacks a part of it")
            left = int(header[2])
            while left and (piece := self._stream.read(min(left, CHUNK))):
                left -= len(piece)
                yield piece
            if self._stream.read(1) != b"\n":
                raise OSError("the checkpoint store is damaged")


@contextmanager
def reading(blobs: Iterable[str]) -> Iterator[Blobs]:
    with _cat_file("--batch", blobs) as stream:
        yield Blobs(stream)


@contextmanager
def looking_up() -> Iterator[Callable[[str], bytes]]:
    """A function that returns the blob with an id."""
    command = [*GIT, "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git:
        assert git.stdin and git.stdout
        questions, answers = git.stdin.fileno(), Blobs(git.stdout)

        def get(blob: str) -> bytes:
            os.write(questions, f"{blob}\n".encode())
            return b"".join(answers.take(1))

        yield get


def missing(blobs: Iterable[str]) -> set[str]:
    """Those that neither the store nor anything that it borrows from holds."""
    with _cat_file("--batch-check", blobs) as answers:
        return {line[:40].decode() for line in answers if line.endswith(b" missing\n")}


@contextmanager
def _cat_file(mode: str, blobs: Iterable[str]) -> Iterator[IO[bytes]]:
    # From a file, so that neither side can wait for the other on a full pipe.
    with open(os.memfd_create("blobs"), "w+") as questions:
        questions.writelines(f"{blob}\n" for blob in blobs)
        questions.seek(0)
        command = [*GIT, "cat-file", mode, "--buffer"]
        with subprocess.Popen(command, _PIPE_BYTES, stdin=questions, stdout=subprocess.PIPE) as git:
            assert git.stdout
            with suppress(PermissionError):  # the user's pipes may be at their limit
                fcntl.fcntl(git.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            yield git.stdout
    if git.returncode:
        raise OSError("git could not read the checkpoint store")
