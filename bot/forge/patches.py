"""Finds a line of a file in that file's unified diff."""

import re
from dataclasses import dataclass

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")


@dataclass(frozen=True)
class DiffLine:
    """A line that a diff shows."""

    old: int | None
    """Its number in the old file, unless it was added."""
    hunk: str
    """Its hunk, from the `@@` up to and including this line."""


def find_line(patch: str, number: int, *, on_old_side: bool = False) -> DiffLine | None:
    """Return the line with a number in the new file, or in the old, if the diff shows it."""
    lines, start, old, new = patch.split("\n"), None, 0, 0
    for index, line in enumerate(lines):
        if header := _HUNK.match(line):
            start, old, new = index, int(header[1]), int(header[2])
        elif start is not None and line.startswith((" ", "+", "-")):
            in_old, in_new = line[0] != "+", line[0] != "-"
            if (in_old and old == number) if on_old_side else (in_new and new == number):
                return DiffLine(old if in_old else None, "\n".join(lines[start : index + 1]))
            old, new = old + in_old, new + in_new
    return None
