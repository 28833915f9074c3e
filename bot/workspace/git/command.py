"""Reads what `git fetch --progress` prints, with `GIT_TRACE_PACKET` on.

Git on the host, for repositories that only the bot writes to. It never asks a question.

The bare repositories that the bot keeps: mirrors and outboxes.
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

from bot.problem import Problem
from bot.workspace.host import Tether, latched, replace_text, sync_paths
from bot.workspace.remedies import locate

# Only git's own stages, since a server can print what it likes.
_STAGE = re.compile(
    r"(?:remote: )?((?:Counting|Compressing|Receiving) objects|Resolving deltas): +(\d{1,3})%"
)
_CHATTER = re.compile(
    r"(remote: )?([A-Z]\w+ \w+: +\d|Total \d)|From | [ *+t=-] |[\d:.]+ (\S+ +)?packet: "
)
"""A meter, the list of the refs that came, or a traced packet."""
_KEEPALIVE = "< \\1"
_RECEIVED = re.compile(r"Receiving objects: 100%.*, done\.")


def how_far(said: str) -> str:
    """In steps of a tenth, because each change costs an edit in chat or a line in a terminal."""
    for line in reversed(said.splitlines()):
        if found := _STAGE.match(line):
            return f"{found[1].lower()}, {int(found[2]) // 10 * 10}%"
    return "waiting for the server"


def last_activity(said: str) -> str | None:
    """Return the last line that shows work being done, or None once the server has sent all."""
    if _RECEIVED.search(said):
        return None
    return next((line for line in reversed(said.splitlines()) if not line.endswith(_KEEPALIVE)), "")


def without_progress(said: str) -> str:
    return "\n".join(line for line in said.splitlines() if not _CHATTER.match(line))


_REDIRECTING = {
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
_IMPERSONAL = re.compile(
    r"PATH|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)"
)
_ANONYMOUS = {
    "HOME": os.devnull,  # without one, curl would look up the user's to find .netrc
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "https:http:file",
}
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
_HARMLESS = {"cat-file", "ls-tree", "for-each-ref"}
"""They only read, and soon end by themselves, so they are spared the latch's 2 ms."""
_MOST_SAID = 64 << 10
_REPORT_SECONDS = 2
_TRACING = {"GIT_TRACE_PACKET": "2"}
"""Git shows no meter while it lists refs or negotiates, so the packets show that it is at work."""

Report = Callable[[str, float], None]
"""Hears how far a fetch is, and for how many seconds the server has been silent."""


class GitFailed(Problem):
    """The text is git's own complaint, for the catcher to put in context."""

    def __init__(self, said: str) -> None:
        self.said = said
        """All of it, of which the text is the gist."""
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
    report: Report | None = None,
) -> bytes:
    """An anonymous git has none of the operator's credentials and settings, and no ssh.

    `codes` are the exit codes that count as success, and `limits` are resource limits.
    `report` hears now and then how far a fetch is, and never of a quick one. If it raises,
    git is stopped.
    """
    command = [locate("git"), f"--git-dir={repository}", *_NO_HOOKS, *arguments]
    # Files, not pipes: a daemon that git starts, such as ssh's master, could hold a pipe open.
    with ExitStack() as stack:
        given, output, errors = (stack.enter_context(TemporaryFile()) for _ in range(3))
        latch = stack.enter_context(latched())
        given.write(stdin)
        given.seek(0)
        with anyio.CancelScope(shield=True):
            process = await anyio.open_process(
                command if arguments[0] in _HARMLESS and not limits else latch.before(*command),
                stdin=given,
                stdout=output,
                stderr=errors,
                env={
                    **_inherited(anonymous),
                    **_ENVIRONMENT,
                    **(_TRACING if report else {}),
                    **env,
                },
                pass_fds=[latch.descriptor],
                start_new_session=True,  # with no terminal, ssh cannot prompt
            )
        async with process:
            try:
                _limit(process, limits)
                stack.callback(Tether(process.pid).release)
                latch.open()
                with anyio.fail_after(timeout):
                    await (_wait_reporting(process, errors, report) if report else process.wait())
            except TimeoutError:
                raise GitFailed(f"no result after {timeout:g} seconds") from None
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if process.returncode not in codes:
            said = without_progress(_end_of(errors)) if report else _end_of(errors)
            raise GitFailed(said or "git was stopped")
        output.seek(0)
        return output.read(max_bytes)


def as_lines(items: Iterable[str]) -> bytes:
    """For git's standard input. A name that is not UTF-8 gets its own bytes back."""
    return os.fsencode("".join(f"{item}\n" for item in items))


def _inherited(anonymous: bool) -> dict[str, str]:
    if anonymous:
        kept = {name: value for name, value in os.environ.items() if _IMPERSONAL.fullmatch(name)}
        return kept | _ANONYMOUS
    return {name: value for name, value in os.environ.items() if name not in _REDIRECTING}


def _limit(process: Process, limits: Mapping[int, int]) -> None:
    for kind, most in limits.items():
        with suppress(OSError):  # it has a lower limit already
            resource.prlimit(process.pid, kind, (most, most))


async def _wait_reporting(process: Process, errors: IO[bytes], report: Report) -> None:
    heard, silence = "", 0.0
    while True:
        with anyio.move_on_after(_REPORT_SECONDS):
            await process.wait()
            return
        said = _end_of(errors)
        activity = last_activity(said)
        silence = silence + _REPORT_SECONDS if activity == heard else 0
        heard = activity or ""
        report(how_far(said), silence)


def _end_of(errors: IO[bytes]) -> str:
    """In whole lines, because half a password could not be masked."""
    skipped = max(0, os.fstat(errors.fileno()).st_size - _MOST_SAID)
    # A seek would move git's place in the file too.
    said = os.pread(errors.fileno(), _MOST_SAID, skipped).decode(errors="replace")
    return "".join(said.splitlines(keepends=True)[1:]) if skipped else said


_CONFIG = """\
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
_FILES = {"HEAD": "ref: refs/heads/main\n", "config": _CONFIG}
_FOLDERS = ("objects/info", "objects/pack", "refs/heads", "refs/tags")


async def create(repository: Path) -> None:
    """Create a repository that never drops an object, or restore its folders and settings.

    `git init` cannot do this, because it fails on a damaged config and keeps a damaged HEAD.
    """
    missing = [repository / name for name in _FOLDERS if not (repository / name).is_dir()]
    for folder in missing:
        folder.mkdir(parents=True, exist_ok=True)
    for name, text in _FILES.items():
        path = repository / name
        if not path.exists() or path.read_bytes() != text.encode():
            replace_text(path, text)
    if missing:
        await sync_paths(repository / "objects", repository, *repository.parents[:2])


def locks_in(repository: Path) -> list[Path]:
    """Git's own, which one that is killed leaves behind."""
    return [*repository.glob("*.lock"), *repository.glob("refs/**/*.lock")]


async def commit_named(repository: Path, name: str) -> str | None:
    reply = await git(repository, "cat-file", "--batch-check", stdin=as_lines([name]))
    found = re.match(rb"([0-9a-f]{40}) commit ", reply)
    return found[1].decode() if found else None
