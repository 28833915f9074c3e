"""Applies exact replacements to a file's text, whatever its line ends, and makes their diff."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from bot.coding.output import PLACEHOLDER_ADVICE, Mask
from bot.problem import Problem
from bot.secrets import PLACEHOLDER

_LINE_END = re.compile(r"\r?\n")
_MAX_MATCHES = 10_000
_MAX_DIFF_LINES = 40
_MAX_LINES_IN_A_ROW = 15
_MAX_LINE_WIDTH = 200
_MAX_COMPARED_LINES = 1000
_NOT_SHOWN = "[Further changes are not shown.]"


class TextEdit(NamedTuple):
    """One replacement or insertion."""

    old: str
    new: str
    times: int | None = 1
    """How often the old text must occur. With None, every occurrence is replaced."""
    after_line: int | None = None
    """If `old` is empty, the line after which to insert the new text."""


@dataclass(frozen=True, order=True)
class _Match:
    """One place where an edit applies. Positions are in the text with every line end as LF."""

    start: int
    end: int
    number: int
    new: str


def apply_edits(body: str, edits: Sequence[TextEdit], first_number: int = 1) -> str:
    """Return the text with the edits applied, or raise a `Problem` that names the failed edit.

    Every old text is looked up in `body` as given. Messages number the edits from `first_number`.
    """
    if _has_only_carriage_returns(body):
        edited = apply_edits(body.replace("\r", "\n"), _with_line_feeds(edits), first_number)
        return edited.replace("\n", "\r")
    text = body.replace("\r\n", "\n")
    matches = _find_all(text, edits, first_number)
    # The matches are in `text`. Each CRLF before a position moves it by one in `body`.
    crlfs = [found.start() - seen for seen, found in enumerate(re.finditer("\r\n", body))]
    pieces, done = list[str](), 0
    for match in matches:
        start, end, new = _trim_unchanged(text, match)
        start, end = start + bisect_left(crlfs, start), end + bisect_left(crlfs, end)
        pieces += [body[done:start], _with_line_ends(new, body, start, end)]
        done = end
    return "".join([*pieces, body[done:]])


def _find_all(text: str, edits: Sequence[TextEdit], first_number: int) -> list[_Match]:
    """Return the matches of all the edits in order, or raise a `Problem` if two overlap."""
    matches = sorted(
        match
        for number, edit in enumerate(edits, start=first_number)
        for match in _find(text, edit, number)
    )
    for first, second in pairwise(matches):
        if second.start < first.end:
            low, high = sorted((first.number, second.number))
            raise Problem(f"Edits {low} and {high} overlap. Merge them into one.")
    return matches


def _find(text: str, edit: TextEdit, number: int) -> list[_Match]:
    """Return the matches of one edit, or raise a `Problem` if there are too few or too many."""
    old, new = _normalised(edit.old), _normalised(edit.new)
    if not old and edit.after_line is not None:
        return [_insertion(text, edit.after_line, new, number)]
    if not old and text:
        raise Problem(f"Edit {number}: oldText is empty. Give the text to replace, or use write.")
    start = text.find(old)
    if start < 0:
        raise Problem(f"Edit {number}: oldText is not in the file. {_no_match_advice(text, old)}")
    if edit.times == 1 and (again := text.find(old, start + 1)) >= 0:
        first, second = (text.count("\n", 0, position) + 1 for position in (start, again))
        raise Problem(
            f"Edit {number}: oldText occurs more than once, first at lines {first} and {second}. "
            "Add some of the text around it to make it unique."
        )
    if text.count(old) > _MAX_MATCHES:
        raise Problem(f"Edit {number}: oldText occurs over {_MAX_MATCHES:,} times. Use sed.")
    found = [_Match(*each.span(), number, new) for each in re.finditer(re.escape(old), text)]
    if edit.times not in (None, len(found)):
        raise Problem(
            f"Edit {number}: {edit.times} matches were expected, and it has {len(found)}."
        )
    return found


def _insertion(text: str, after_line: int, new: str, number: int) -> _Match:
    """Return the match that inserts whole lines."""
    lines, new = _lines(text), new.removesuffix("\n")
    if after_line > len(lines):
        raise Problem(f"Edit {number}: the file ends at line {len(lines)}.")
    at = sum(len(line) + 1 for line in lines[:after_line])
    if at > len(text):  # the last line has no line end
        return _Match(len(text), len(text), number, f"\n{new}")
    return _Match(at, at, number, f"{new}\n")


def _no_match_advice(text: str, old: str) -> str:
    if old.strip() and "".join(old.split()) in "".join(text.split()):
        return "It is there with different whitespace: copy the spaces and tabs exactly."
    if PLACEHOLDER in old:
        return PLACEHOLDER_ADVICE
    if re.search(r"\\x[89a-f][0-9a-f]", old):
        return r"Where read shows a byte as \xNN, match only the text beside it, or use bash."
    return "Read the file again and copy the text exactly."


def _trim_unchanged(text: str, match: _Match) -> tuple[int, int, str]:
    """Return a match's start, end and new text without the context that the edit only repeats.

    The line ends in that context then stay as they are.
    """
    old, new = text[match.start : match.end], match.new
    before = _common_prefix_length(old, new)
    after = _common_prefix_length(old[before:][::-1], new[before:][::-1])
    return match.start + before, match.end - after, new[before : len(new) - after]


def _with_line_ends(new: str, body: str, start: int, end: int) -> str:
    """End the new lines like those that they replace, and any further ones like their neighbour."""
    replaced = iter(_LINE_END.findall(body, start, end))
    nearest = body.find("\n", start)
    if nearest < 0:
        nearest = body.rfind("\n")
    usual = "\r\n" if body.endswith("\r\n", 0, nearest + 1) else "\n"
    return re.sub("\n", lambda _: next(replaced, usual), new)


def diff_of_edits(body: str, edits: Sequence[TextEdit], mask: Mask) -> Iterator[str]:
    """Yield the lines of a unified diff for edits that apply, with one line of context."""
    if _has_only_carriage_returns(body):
        body, edits = body.replace("\r", "\n"), _with_line_feeds(edits)
    text = body.replace("\r\n", "\n")
    line, counted, shift = 1, 0, 0
    for start, end, new in _regions(text, _find_all(text, edits, 1)):
        line, counted = line + text.count("\n", counted, start), start
        # Mask first, because the + and - of a diff would split a secret of several lines.
        before, after = (_lines(mask(_printable(each))) for each in (text[start:end], new))
        yield from _hunks(before, after, line, line + shift)
        shift += new.count("\n") - text.count("\n", start, end)


def abridged_diff(lines: Iterator[str]) -> str:
    """Return the first lines of a diff, with a note if there are more."""
    shown = [*islice(lines, _MAX_DIFF_LINES)]
    rest = [_NOT_SHOWN] if next(lines, None) else []
    return "\n".join([*shown, *rest])


def _regions(text: str, matches: list[_Match]) -> Iterator[tuple[int, int, str]]:
    """Yield the start, the end and the new text of each run of whole lines around the matches."""
    start = end = done = 0
    pieces: list[str] = []
    for match in matches:
        if pieces and match.start > end:
            yield start, end, "".join([*pieces, text[done:end]])
            pieces = []
        if not pieces:
            above = text.rfind("\n", 0, max(0, text.rfind("\n", 0, match.start))) + 1
            start = done = max(end, above)
        pieces += [text[done : match.start], match.new]
        done = match.end
        if end < len(text):
            end = _next_line(text, _next_line(text, done))
    yield start, end, "".join([*pieces, text[done:end]])


def _hunks(old: list[str], new: list[str], old_line: int, new_line: int) -> Iterator[str]:
    from difflib import SequenceMatcher  # imported late, to save an idle bot's memory

    comparison = SequenceMatcher(None, old[:_MAX_COMPARED_LINES], new[:_MAX_COMPARED_LINES])
    is_partial = max(len(old), len(new)) > _MAX_COMPARED_LINES
    groups = [*comparison.get_grouped_opcodes(1)]
    # Where the comparison stops early, its last difference may be only that stop.
    for group in groups[:-1] if is_partial and len(groups) > 1 else groups:
        (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        yield f"@@ -{old_line + a},{a_end - a} +{new_line + b},{b_end - b} @@"
        for kind, a, a_end, b, b_end in group:
            removed, added = old[a:a_end], new[b:b_end]
            if kind == "equal":
                yield from _diff_lines(" ", removed, 0)
                continue
            column = _common_prefix_length(removed[0], added[0]) if removed and added else 0
            yield from _diff_lines("-", removed, column)
            yield from _diff_lines("+", added, column)
    if is_partial:
        yield _NOT_SHOWN


def _diff_lines(sign: str, lines: list[str], column: int) -> Iterator[str]:
    """Yield the first few lines behind `sign`. A long line is cut to the part around `column`."""
    for line in lines[:_MAX_LINES_IN_A_ROW]:
        start = max(0, min(column - _MAX_LINE_WIDTH // 4, len(line) - _MAX_LINE_WIDTH))
        end = start + _MAX_LINE_WIDTH
        yield sign + "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
    if len(lines) > _MAX_LINES_IN_A_ROW:
        yield f"[More {sign} lines follow.]"


def _next_line(text: str, position: int) -> int:
    return text.find("\n", position) + 1 or len(text)


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _printable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _has_only_carriage_returns(body: str) -> bool:
    return "\r" in body and "\n" not in body


def _with_line_feeds(edits: Sequence[TextEdit]) -> list[TextEdit]:
    ends = re.compile(r"\r\n?")
    return [e._replace(old=ends.sub("\n", e.old), new=ends.sub("\n", e.new)) for e in edits]


def _normalised(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _common_prefix_length(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)
