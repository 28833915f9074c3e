"""Runs git inside a sandbox, never with the hooks that `setup` or the model has installed."""

import os
import select
import time

from .cheap import Iterable, Mapping, Sequence, signal, suppress
from .protocol import MIRROR_ALTERNATE

# The modes that git reports for a path.
ABSENT = "000000"
SYMLINK = "120000"
SUBMODULE = "160000"

NO_ENTRY = f"0 {'0' * 40}"
"""Removes a path from the index, when it is given in place of a mode and an id."""

_COMMAND = ["git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"]
_NEUTRAL_GIT_DIR = "/tmp/neutral.git"
_MAX_ERROR_BYTES = 2000
_PIPE_BYTES = 1 << 16


class PathChange:
    """One record of git's raw diff format."""

    def __init__(self, record: str, path: str) -> None:
        fields = record.removeprefix(":").split()
        self.old_mode, self.new_mode, self.old_blob, self.new_blob, _ = fields
        self.path = path


class GitProcess:
    """A git that is running, with pipes for its three streams. Leaving its block waits for it."""

    def __init__(self, pid: int, stdin: int, stdout: int, stderr: int) -> None:
        self.pid = pid
        self.stdin = open(stdin, "wb")  # noqa: SIM115
        self.stdout = open(stdout, "rb")  # noqa: SIM115
        self.stderr = open(stderr, "rb")  # noqa: SIM115
        self.returncode: int | None = None

    def __enter__(self) -> "GitProcess":
        return self

    def __exit__(self, *error: object) -> None:
        self.stdout.close()
        self.stderr.close()
        with suppress(BrokenPipeError):  # the exit code says more
            self.stdin.close()
        self.wait()

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = _wait(self.pid)
        return self.returncode

    def kill(self) -> None:
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)


class Git:
    """Git in one folder, with some environment variables.

    A command that fails raises OSError, and one that outlasts `timeout` raises TimeoutError.
    """

    def __init__(
        self,
        folder: str | None,
        env: Mapping[str, str] | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        self._command = [*_COMMAND, "-C", folder] if folder else _COMMAND
        self._env = {**os.environ, **(env or {})}
        self._timeout = timeout

    def __call__(self, *arguments: str, items: Iterable[str] = ()) -> str:
        """Run a command and return its output. `items` are its input, each ended by a NUL."""
        return os.fsdecode(self.raw(*arguments, stdin=_nul_ended(items))).removesuffix("\n")

    def raw(self, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run a command, with its input and its output as bytes."""
        code, output, errors = self._run(arguments, stdin)
        if code:
            raise OSError(_error_text(errors) or f"git {arguments[0]} was killed")
        return output

    def attempt(self, *arguments: str, items: Iterable[str] = ()) -> tuple[int, str, str]:
        """Run a command that may fail, and return its exit code, its output and its errors."""
        code, output, errors = self._run(arguments, _nul_ended(items))
        return code, os.fsdecode(output), errors.decode(errors="replace")

    def start(self, *arguments: str) -> GitProcess:
        """Start a command, with pipes for all three of its streams."""
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = (
            os.pipe() for _ in range(3)
        )
        try:
            pid = self._spawn(arguments, [stdin, stdout, stderr])
        finally:
            for end in (stdin, stdout, stderr):
                os.close(end)
        return GitProcess(pid, to_stdin, from_stdout, from_stderr)

    def records(self, command: str, *arguments: str) -> list[str]:
        """Run a command with `-z`, and return the records that it prints."""
        return self(command, "-z", *arguments).split("\0")[:-1]

    def changes(self, command: str, *arguments: str) -> list[PathChange]:
        """Run one of git's diff commands, and return what it says of each path."""
        records = self.records(command, "--raw", *arguments)
        return [PathChange(*pair) for pair in zip(records[::2], records[1::2], strict=True)]

    def update_index(self, entries: Iterable[str]) -> None:
        """Put entries into the index. Each is a mode, an id, a tab and a path."""
        self("update-index", "-z", "--index-info", items=entries)

    def _run(self, arguments: Iterable[str], stdin: bytes) -> tuple[int, bytes, bytes]:
        # The input and the errors are files, so that neither side can wait on a full pipe.
        reader, writer = os.pipe()
        with (
            open(reader, "rb"),
            open(writer, "wb") as output,
            open(os.memfd_create("input"), "wb") as given,
            open(os.memfd_create("errors"), "rb") as errors,
        ):
            given.write(stdin)
            given.seek(0)
            pid = self._spawn(arguments, [given.fileno(), writer, errors.fileno()])
            output.close()
            try:
                printed = _read_to_end(reader, self._timeout)
            except TimeoutError:
                os.kill(pid, signal.SIGKILL)
                _wait(pid)
                raise
            code = _wait(pid)
            errors.seek(0)
            return code, printed, errors.read()

    def _spawn(self, arguments: Iterable[str], streams: Sequence[int]) -> int:
        """Start git with these descriptors as its standard streams, and return its process id."""
        return os.posix_spawnp(
            "git",
            [*self._command, *arguments],
            self._env,
            file_actions=[(os.POSIX_SPAWN_DUP2, each, n) for n, each in enumerate(streams)],
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
        )


def neutral_git(work_tree: str, index: str, *, timeout: float | None = None) -> Git:
    """Return git on a repository's files and index, without that repository's settings or filters.

    Its git directory is an empty one that reads the mirror's objects.
    """
    if not os.path.exists(_NEUTRAL_GIT_DIR):
        Git("/tmp")("init", "--quiet", "--bare", "--template=", _NEUTRAL_GIT_DIR)
        use_mirror_objects(_NEUTRAL_GIT_DIR)
    env = {"GIT_DIR": _NEUTRAL_GIT_DIR, "GIT_WORK_TREE": work_tree, "GIT_INDEX_FILE": index}
    return Git(work_tree, env, timeout=timeout)


def use_mirror_objects(git_dir: str) -> None:
    """Let a new repository read the mirror's objects."""
    with open(f"{git_dir}/objects/info/alternates", "w") as file:
        file.write(MIRROR_ALTERNATE)


def is_object_id(text: str) -> bool:
    return len(text) == 40 and not text.strip("0123456789abcdef")


def as_lines(items: Iterable[str]) -> bytes:
    """Return the input for a command that reads one item from each line."""
    return os.fsencode("".join(f"{item}\n" for item in items))


def is_loose_object_intact(path: str) -> bool:
    """Return whether a loose object's content matches its name. Mirror repair uses this too."""
    import zlib

    from .cheap_sha1 import sha1

    try:
        with open(path, "rb") as file:
            content = zlib.decompress(file.read())
    except zlib.error:
        return False
    name = "".join(path.split("/")[-2:])
    return sha1(content).hex() == name


def _read_to_end(pipe: int, timeout: float | None) -> bytes:
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    began = time.monotonic()
    pieces: list[bytes] = []
    while True:
        if timeout is not None:
            left = began + timeout - time.monotonic()
            if left <= 0 or not poll.poll(left * 1000):
                raise TimeoutError("git took too long")
        if not (piece := os.read(pipe, _PIPE_BYTES)):
            return b"".join(pieces)
        pieces.append(piece)


def _wait(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _nul_ended(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\0" for item in items))


def _error_text(stderr: bytes) -> str:
    return stderr[-_MAX_ERROR_BYTES:].decode(errors="replace").strip()
