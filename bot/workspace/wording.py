"""Names that come from a repository, a server or a sandbox, as they go into a sentence."""

from collections.abc import Sequence

_LONGEST = 400


def plain(text: str) -> str:
    """Fit for one line of a post, and for a place between backticks."""
    return "".join(c if c.isprintable() and c != "`" else "?" for c in text[:_LONGEST])


def first_few(names: Sequence[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and more" if len(names) > most else shown


def paths_named(paths: Sequence[str], most: int = 5) -> str:
    return first_few([f"`{plain(path)}`" for path in paths], most)


def commits_named(commits: Sequence[str]) -> str:
    return first_few([f"`{commit[:12]}`" for commit in commits])
