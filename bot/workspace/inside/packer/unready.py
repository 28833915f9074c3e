"""Why the work, as it stands, cannot be committed or merged."""

import os

MOST_NAMED = 5


class Unready(Exception):
    """The text is a sentence for the thread."""


def named(paths: list[str]) -> str:
    names = (os.fsencode(path).decode(errors="replace")[:100] for path in paths[:MOST_NAMED])
    return ", ".join(f"`{name}`" for name in names) + " and more" * (len(paths) > MOST_NAMED)
