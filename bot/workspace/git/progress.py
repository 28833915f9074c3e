"""Reads what `git fetch --progress` prints, with `GIT_TRACE_PACKET` on."""

import re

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
