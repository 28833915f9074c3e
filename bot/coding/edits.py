"""Exact replacements in a file's text, whatever its line ends."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from bot.coding.placeholders import EXPLANATION
from bot.problem import Problem
from bot.secrets import PLACEHOLDER

_LINE_END = re.compile(r"\r?\n")


@dataclass(frozen=True, order=True)
class _Match:
    """Where an edit applies, in the text with every line end as LF."""

    start: int
    end: int
    number: int
    new: str


def apply_edits(body: str, edits: Sequence[tuple[str, str]]) -> str:
    """Replace each old text by its new one. All are looked up in the file as it was."""
    if "\r" in body and "\n" not in body:  # its lines end with a carriage return alone
        edits = [(_LINE_END.sub("\r", old), _LINE_END.sub("\r", new)) for old, new in edits]
    text = body.replace("\r\n", "\n")
    matches = sorted(
        _find(text, _plain(old), _plain(new), number)
        for number, (old, new) in enumerate(edits, start=1)
    )
    for first, second in pairwise(matches):
        if second.start < first.end:
            low, high = sorted((first.number, second.number))
            raise Problem(f"Edits {low} and {high} overlap. Merge them into one.")

    crlfs = [found.start() - seen for seen, found in enumerate(re.finditer("\r\n", body))]
    pieces, done = list[str](), 0
    for match in matches:
        start, end, new = _narrow(text, match)
        start, end = start + bisect_left(crlfs, start), end + bisect_left(crlfs, end)
        pieces += [body[done:start], _with_line_ends(new, body, start, end)]
        done = end
    return "".join([*pieces, body[done:]])


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _find(text: str, old: str, new: str, number: int) -> _Match:
    if not old:
        raise Problem(f"Edit {number}: oldText is empty. Give the text to replace, or use write.")
    start = text.find(old)
    if start < 0:
        raise Problem(f"Edit {number}: oldText is not in the file. {_hint(text, old)}")
    if (again := text.find(old, start + 1)) >= 0:
        first, second = (text.count("\n", 0, position) + 1 for position in (start, again))
        raise Problem(
            f"Edit {number}: oldText occurs more than once, first at lines {first} and {second}. "
            "Add some of the text around it to make it unique."
        )
    return _Match(start, start + len(old), number, new)


def _hint(text: str, old: str) -> str:
    if old.strip() and "".join(old.split()) in "".join(text.split()):
        return "It is there with different whitespace: copy the spaces and tabs exactly."
    if PLACEHOLDER in old:
        return EXPLANATION
    if re.search(r"\\x[89a-f][0-9a-f]", old):
        return r"Where read shows a byte as \xNN, match only the text beside it, or use bash."
    return "Read the file again and copy the text exactly."


def _narrow(text: str, match: _Match) -> tuple[int, int, str]:
    """Leave out the context that an edit only repeats, so that its line ends stay as they are."""
    old, new = text[match.start : match.end], match.new
    before = _shared_length(old, new)
    after = _shared_length(old[before:][::-1], new[before:][::-1])
    return match.start + before, match.end - after, new[before : len(new) - after]


def _shared_length(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)


def _with_line_ends(new: str, body: str, start: int, end: int) -> str:
    """End the new lines like those that they replace, and any further ones like their neighbour."""
    replaced = iter(_LINE_END.findall(body, start, end))
    nearest = body.find("\n", start)
    if nearest < 0:
        nearest = body.rfind("\n")
    usual = "\r\n" if body.endswith("\r\n", 0, nearest + 1) else "\n"
    return re.sub("\n", lambda _: next(replaced, usual), new)
