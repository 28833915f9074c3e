"""What forkbot has observed of a change by running the repository's check itself."""

import re
from dataclasses import dataclass
from typing import Literal

from bot.agent.messages import Frozen

# A bare "error" or "fails" is left out, since the names of tests that pass are full of those.
_FAILURE = re.compile(
    r"\b(?:FAIL|ERROR|panic|not ok\b)|\b\d+ (?:fail|error)|[✖✗✕●]|^E {3}|^>\s|^\s*\d+\) "
    r"|(?i:(?:error|exception|failure|failed|expected)(?::|\[| TS\d))|not found$"
)
_SUCCESS = re.compile(r"^\s*(?:[✓✔√]|ok\b|# Subtest|PASS\b)|\b(?:PASSED|ok)$")
_LINES_AFTER = 2  # that are kept after each line which reports a failure
_LAST_LINES = 6
_MOST_LINES = 40
_LONGEST_LINE = 200


class Proof(Frozen):
    """The verdict on one change. Its texts are masked, and it is stored in the log."""

    command: str
    check: Literal[
        "passed", "failed", "already_failing", "flaky", "timed_out", "needs_host", "not_checked"
    ] = "not_checked"
    passed_before: bool = False
    """Whether the check was seen to pass before the change, once it has failed after it."""
    without_change: Literal["failed", "passed"] | None = None
    """How the check went with the new tests and the old source, if that was seen."""
    fails_without_tests: bool = False
    """Whether the old source also fails with the old tests, so that the new ones show nothing."""
    needs_ignored_files: bool = False
    """Whether a check that passed was tried with only what `setup` made, and did not pass there."""
    failure: str | None = None
    """The entry of the failed run of the check whose lines people can ask for."""
    hosts: tuple[str, ...] = ()
    """The hosts that a check which `needs_host` was refused."""
    seconds: float = 0
    """How long the first run of the check took."""
    trouble: str | None = None
    """A sentence on why the work was not finished."""
    unproven: str | None = None
    """A sentence on why the tests were not run without the change, although the check passed."""
    check_files: tuple[str, ...] = ()
    removed_tests: tuple[str, ...] = ()
    skipping: tuple[str, ...] = ()
    """These three are as in `SortedChange`."""

    @property
    def is_proven(self) -> bool:
        """Whether the new tests were seen to be what fails without the change."""
        return self.without_change == "failed" and not self.fails_without_tests

    @property
    def is_regression(self) -> bool:
        """Whether the change broke the check."""
        return self.check == "failed" and self.passed_before


@dataclass(frozen=True)
class CheckProgress:
    """A command that forkbot runs in a temporary fork, as people see it meanwhile."""

    label: str
    """What the run is for, such as "Checking"."""
    command: str
    started: float | None = None
    """None while it waits for a slot."""
    output: str = ""


def failing_lines(output: str) -> str:
    """Return the first and the last failures in a command's output, and its last lines."""
    lines = [line[:_LONGEST_LINE].rstrip() for line in output.splitlines() if line.strip()]
    if len(lines) <= _MOST_LINES:
        return "\n".join(lines)
    reports = {at for at, line in enumerate(lines) if _reports_failure(line)}
    near = {at + step for at in reports for step in range(_LINES_AFTER + 1)}
    found = [at for at, line in enumerate(lines) if at in near and not _SUCCESS.search(line)]
    half = (_MOST_LINES - _LAST_LINES) // 2
    last = range(len(lines))[-(_LAST_LINES if found else _MOST_LINES) :]
    kept = {*found[:half], *found[-half:], *last}
    shown = []
    for at in sorted(kept):
        shown += ["…"] if at and at - 1 not in kept else []
        shown.append(lines[at])
    return "\n".join(shown)


def _reports_failure(line: str) -> bool:
    return bool(_FAILURE.search(line)) and not _SUCCESS.search(line)
