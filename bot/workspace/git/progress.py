"""Reads what `git fetch --progress` prints."""

import re

# Only git's own stages, since a server can print what it likes.
_STAGE = re.compile(
    r"(?:remote: )?((?:Counting|Compressing|Receiving) objects|Resolving deltas): +(\d{1,3})%"
)
_CHATTER = re.compile(r"(remote: )?([A-Z]\w+ \w+: +\d|Total \d)|From | [ *+t=-] ")
"""A meter, or the list of the refs that came."""


def how_far(said: str) -> str:
    """In steps of a tenth, because each change costs an edit in chat or a line in a terminal."""
    for line in reversed(said.splitlines()):
        if found := _STAGE.match(line):
            return f"{found[1].lower()}, {int(found[2]) // 10 * 10}%"
    return "waiting for the server"


def without_progress(said: str) -> str:
    return "\n".join(line for line in said.splitlines() if not _CHATTER.match(line))
