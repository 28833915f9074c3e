"""Runs git on the host, in the bare repositories that only the bot writes to.

Those are the mirrors and the staging repositories. Git never prompts and never runs a hook.
"""

import os
import re
import resource
import signal
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import anyio
from anyio.abc import Process

from bot.disk import replace_text, sync_paths
from bot.problem import Problem
from bot.workspace.remedies import locate
from bot.workspace.tether import Tether, latched

# Inherited from the bot's environment, these would point git at another repository.
_REPOSITORY_VARIABLES = {
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
}
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_DEFAULT_HASH": "sha1",
    "GIT_DEFAULT_REF_FORMAT": "files",
    "LC_ALL": "C",
}
_ANONYMOUS_KEEPS = re.compile(
    r"PATH|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)"
)
_ANONYMOUS = {
    "HOME": os.devnull,  # without one, curl would look up the user's to find .netrc
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "https:http:file",
}
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
_QUICK_READS = {"cat-file", "diff-tree", "for-each-ref", "ls-tree", "show-ref"}
"""These commands only read and soon end by themselves, so they skip the latch and its 2 ms."""
_MAX_STDERR_BYTES = 64 << 10
_REPORT_SECONDS = 2
_TRACING = {"GIT_TRACE_PACKET": "2"}
"""Git shows no meter while it lists refs or negotiates, so only the packets show activity."""

ProgressReport = Callable[[str, float], None]
"""Is called with a fetch's progress, and the seconds for which the server has been silent."""

# These read what `git fetch --progress` prints with `GIT_TRACE_PACKET` on. A meter counts only if
# it names one of git's own phases, since a server can print what it likes.
_PROGRESS_METER = re.compile(
    r"(?:remote: )?((?:Counting|Compressing|Receiving) objects|Resolving deltas): +(\d{1,3})%"
)
_PROGRESS_LINE = re.compile(
    r"(remote: )?([A-Z]\w+ \w+: +\d|Total \d)|From | [ *+t=-] |[\d:.]+ (\S+ +)?packet: "
)
"""A meter, the list of the fetched refs, or a traced packet."""
_KEEPALIVE = "< \\1"
_RECEIVED = re.compile(r"Receiving objects: 100%.*, done\.")

_BARE_CONFIG = """\
[core]
    repositoryFormatVersion = 0
    bare = true
    fsync = all
    fsyncMethod = fsync
[gc]
    auto = 0
[maintenance]
    auto = false
# A checkpoint can share only the objects that are in packs.
[fetch]
    unpackLimit = 1
    writeCommitGraph = false
"""
_BARE_FILES = {"HEAD": "ref: refs/heads/main\n", "config": _BARE_CONFIG}
_BARE_FOLDERS = ("objects/info", "objects/pack", "refs/heads", "refs/tags")


class GitFailed(Problem):
    """Git failed. The message is the gist of git's own error, for the caller to put in context."""

    def __init__(self, said: str) -> None:
        self.said = said
        """Git's error output in full."""
        lines = said.strip().splitlines()
        lines = [line for line in lines if not line.startswith("warning: ")] or lines
        remedy = [line.strip() for line in lines[2:] if "--add safe.directory" in line]
        super().__init__(" ".join([*lines[:2], *remedy])[:2000].removeprefix("fatal: ").strip(" ."))


async def git(
    repository: Path,
    *arguments: str,
    stdin: bytes = b"",
    timeout: float = 60,
    anonymous: bool = False,
    env: Mapping[str, str] = {},
    codes: Container[int] = (0,),
    max_bytes: int = -1,
    limits: Mapping[int, int] = {},
    report: ProgressReport | None = None,
) -> bytes:
    """Run a git command in a bare repository, and return its standard output.

    With `anonymous`, git has none of the operator's credentials and settings, and no ssh. `codes`
    are the exit codes that count as success, and `limits` are resource limits. `report` is called
    every few seconds, so never for a quick fetch. If it raises, git is stopped.
    """
    command = [locate("git"), f"--git-dir={repository}", *_NO_HOOKS, *arguments]
    # Files, not pipes: a daemon that git starts, such as ssh's master, could hold a pipe open.
    with ExitStack() as stack:
        input_file, stdout, stderr = (stack.enter_context(TemporaryFile()) for _ in range(3))
        latch = stack.enter_context(latched())
        input_file.write(stdin)
        input_file.seek(0)
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process(
                command if arguments[0] in _QUICK_READS and not limits else latch.before(*command),
                stdin=input_file,
                stdout=stdout,
                stderr=stderr,
                env={
                    **_inherited_variables(anonymous),
                    **_ENVIRONMENT,
                    **(_TRACING if report else {}),
                    **env,
                },
                pass_fds=[latch.descriptor],
                start_new_session=True,  # with no terminal, ssh cannot prompt
            )
        async with process:
            try:
                _apply_limits(process, limits)
                stack.callback(Tether(process.pid).release)
                latch.open()
                with anyio.fail_after(timeout):
                    await (_wait_reporting(process, stderr, report) if report else process.wait())
            except TimeoutError:
                raise GitFailed(f"no result after {timeout:g} seconds") from None
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if process.returncode not in codes:
            tail = _stderr_tail(stderr)
            raise GitFailed((_without_progress(tail) if report else tail) or "git was stopped")
        stdout.seek(0)
        return stdout.read(max_bytes)


def as_lines(items: Iterable[str]) -> bytes:
    """Encode items as lines for git's input. A name that is not UTF-8 gets its own bytes back."""
    return os.fsencode("".join(f"{item}\n" for item in items))


async def commit_named(repository: Path, name: str) -> str | None:
    """Return the id of the commit that a name resolves to, or None if there is no such commit."""
    reply = await git(repository, "cat-file", "--batch-check", stdin=as_lines([name]))
    found = re.match(rb"([0-9a-f]{40}) commit ", reply)
    return found[1].decode() if found else None


async def create_bare_repository(repository: Path) -> None:
    """Create a repository that never drops an object, or restore its folders and settings.

    `git init` cannot do this, because it fails on a damaged config and keeps a damaged HEAD.
    """
    missing = [repository / name for name in _BARE_FOLDERS if not (repository / name).is_dir()]
    for folder in missing:
        folder.mkdir(parents=True, exist_ok=True)
    for name, text in _BARE_FILES.items():
        path = repository / name
        if not path.exists() or path.read_bytes() != text.encode():
            replace_text(path, text)
    if missing:
        await sync_paths(repository / "objects", repository, *repository.parents[:2])


def lock_files(repository: Path) -> list[Path]:
    """Return git's lock files in a repository. A git that is killed leaves them behind."""
    return [*repository.glob("*.lock"), *repository.glob("refs/**/*.lock")]


def _inherited_variables(anonymous: bool) -> dict[str, str]:
    if anonymous:
        kept = filter(_ANONYMOUS_KEEPS.fullmatch, os.environ)
        return {name: os.environ[name] for name in kept} | _ANONYMOUS
    return {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}


def _apply_limits(process: Process, limits: Mapping[int, int]) -> None:
    for kind, value in limits.items():
        with suppress(OSError):  # the process has a lower limit already
            resource.prlimit(process.pid, kind, (value, value))


async def _wait_reporting(process: Process, stderr: IO[bytes], report: ProgressReport) -> None:
    """Wait for git to end, and report its progress at intervals."""
    previous_activity, silence = "", 0.0
    while True:
        with anyio.move_on_after(_REPORT_SECONDS):
            await process.wait()
            return
        tail = _stderr_tail(stderr)
        activity = _last_activity(tail)
        silence = silence + _REPORT_SECONDS if activity == previous_activity else 0
        previous_activity = activity or ""
        report(describe_progress(tail), silence)


def _stderr_tail(stderr: IO[bytes]) -> str:
    """Return the end of git's errors in whole lines, since half a password cannot be masked."""
    skipped = max(0, os.fstat(stderr.fileno()).st_size - _MAX_STDERR_BYTES)
    # A seek would move git's position in the file too.
    tail = os.pread(stderr.fileno(), _MAX_STDERR_BYTES, skipped).decode(errors="replace")
    return "".join(tail.splitlines(keepends=True)[1:]) if skipped else tail


def describe_progress(stderr: str) -> str:
    """Return a fetch's latest progress in words.

    It moves in steps of 10%, because each change costs an edit in chat or a line in a terminal.
    """
    for line in reversed(stderr.splitlines()):
        if found := _PROGRESS_METER.match(line):
            return f"{found[1].lower()}, {int(found[2]) // 10 * 10}%"
    return "waiting for the server"


def _last_activity(stderr: str) -> str | None:
    """Return the last line that shows work being done, or None once the server has sent all."""
    if _RECEIVED.search(stderr):
        return None
    newest_first = reversed(stderr.splitlines())
    return next((line for line in newest_first if not line.endswith(_KEEPALIVE)), "")


def _without_progress(stderr: str) -> str:
    return "\n".join(line for line in stderr.splitlines() if not _PROGRESS_LINE.match(line))
