"""`repo:NAME`, `branch:REF`, `pr:NUMBER` and `model:NAME` at the start of a first prompt."""

import re
from dataclasses import dataclass

from bot.workspace.git.refs import pull_ref

_OPTION = re.compile(
    r"\s*(repo|branch|model|pr(?=:(?:#?\d+,*(?!\S)|http))):(?!,)(\S+)\s*", re.IGNORECASE
)
_PULL = re.compile(
    r"#?(?P<number>[0-9]{1,9})|(?P<repo>https?://\S+)/pull/(?P<linked>[0-9]{1,9})(?:[/?#]\S*)?"
)


@dataclass(frozen=True)
class Options:
    repo: str | None = None
    branch: str | None = None
    """A pull request is given as the ref of its head."""
    model: str | None = None
    pull_of: str | None = None
    """The address of the repository, if a pull request was given by its link."""


def split_options(text: str) -> tuple[Options, str]:
    given: dict[str, str] = {}
    position = 0
    while match := _OPTION.match(text, position):
        name, value = match[1].lower(), match[2].rstrip(",")
        if name == "pr" or (name == "branch" and value.startswith(("#", "http"))):
            name, pull = "branch", _PULL.fullmatch(value)
            value = pull_ref(int(pull["number"] or pull["linked"])) if pull else value
            given |= {"pull_of": pull["repo"]} if pull and pull["repo"] else {}
        given[name] = value
        position = match.end()
    return Options(**given), text[position:]
