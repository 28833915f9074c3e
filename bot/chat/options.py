"""`repo:NAME`, `branch:REF`, `pr:NUMBER` and `model:NAME` at the start of a first prompt."""

import re
from dataclasses import dataclass

_OPTION = re.compile(r"\s*(repo|branch|model|pr(?=:(?:#?\d|http))):(\S+)\s*", re.IGNORECASE)
_PULL_NUMBER = re.compile(r"#?([0-9]{1,9})")
_PULL_LINK = re.compile(r"https?://\S+/pull/([0-9]{1,9})(?:[/?#]\S*)?")
_PULL_REF = re.compile(r"refs/pull/([0-9]+)/head")


@dataclass(frozen=True)
class Options:
    repo: str | None = None
    branch: str | None = None
    """A pull request is given as the ref of its head."""
    model: str | None = None


def split_options(text: str) -> tuple[Options, str]:
    given: dict[str, str] = {}
    position = 0
    while match := _OPTION.match(text, position):
        name, value = match[1].lower(), match[2].rstrip(",")
        if name == "pr" or (name == "branch" and value.startswith(("#", "http"))):
            pull = _PULL_NUMBER.fullmatch(value) or _PULL_LINK.fullmatch(value)
            name, value = "branch", f"refs/pull/{int(pull[1])}/head" if pull else value
        given[name] = value
        position = match.end()
    return Options(**given), text[position:]


def pull_number(ref: str | None) -> int | None:
    found = _PULL_REF.fullmatch(ref or "")
    return int(found[1]) if found else None
