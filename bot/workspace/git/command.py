"""Git on the host, for repositories that only the bot writes to. It never asks a question."""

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
from bot.workspace.git.progress import how_far, last_activity, without_progress
from bot.workspace.host.die_with_bot import Tether, latched
from bot.workspace.remedies import locate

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
