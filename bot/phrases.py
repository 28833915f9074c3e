"""Puts names and texts that come from a repository, a server or a sandbox into a sentence."""

import re
from collections.abc import Sequence

_LONGEST_NAME = 400
# Python counts these fillers and variation selectors as printable, but they show nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def plain(text: str) -> str:
    """Return the text made fit for one line of a post, and for a place between backticks."""
    return "".join(c if c.isprintable() and c != "`" else "?" for c in text[:_LONGEST_NAME])


def first_invisible(text: str) -> str | None:
    """Return the code, such as `U+202E`, of the first character that a post would not show."""
    for character in text.replace("\n", ""):
        if not character.isprintable() or _BLANK.match(character):
            return f"U+{ord(character):04X}"
    return None


def first_few(names: Sequence[str], most: int = 5) -> str:
    """Join the first names with commas, and add "and more" if some are left out."""
    shown = ", ".join(names[:most])
    return f"{shown} and more" if len(names) > most else shown


def paths_named(paths: Sequence[str], most: int = 5) -> str:
    """List the first few paths, each between backticks."""
    return first_few([f"`{plain(path)}`" for path in paths], most)


def commits_named(commits: Sequence[str]) -> str:
    """List the first few commits by their short ids, each between backticks."""
    return first_few([f"`{commit[:12]}`" for commit in commits])
