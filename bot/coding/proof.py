"""What forkbot has observed of a change by running the repository's check itself."""

import re
from dataclasses import dataclass
from typing import Literal

from bot.agent.messages import Frozen

_FAILURE = re.compile(
    r"(?i:\bfail(?:s|ed|ing|ures?)?\b|\berrors?\b|\bnot ok\b|\bpanic|\bexpected\b|\bnot found\b)"
    r"|\w(?:Error|Exception)\b|[✖✗✕●]|^E {3}|^>\s|^\s*\d+\) "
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
    """Return the lines of a failed command's output that tell of failures, and its last ones."""
    lines = [line.rstrip() for line in output.splitlines() if line.strip()]
    kept = set(range(len(lines))[-_MOST_LINES if len(lines) <= _MOST_LINES else -_LAST_LINES :])
    for at in reversed(range(len(lines))):  # test runners sum their failures up at the end
        if len(kept) < _MOST_LINES and _reports_failure(lines[at][:_LONGEST_LINE]):
            kept.update(range(at, min(at + 1 + _LINES_AFTER, len(lines))))
    shown = []
    for at in sorted(kept):
        shown += ["…"] if at and at - 1 not in kept else []
        shown.append(lines[at][:_LONGEST_LINE])
    return "\n".join(shown)


def _reports_failure(line: str) -> bool:
    return bool(_FAILURE.search(line)) and not _SUCCESS.search(line)
