"""Exact replacements in a file's text, whatever its line ends, and the lines that they change."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from bot.coding.output import EXPLANATION, Mask
from bot.problem import Problem
from bot.secrets import PLACEHOLDER

_LINE_END = re.compile(r"\r?\n")
_MOST_MATCHES = 10_000
_SHOWN_LINES = 40
_SHOWN_IN_A_ROW = 15
_SHOWN_WIDTH = 200
_COMPARED_LINES = 1000
_NOT_SHOWN = "[Further changes are not shown.]"


class Change(NamedTuple):
    old: str
    new: str
    times: int | None = 1
    """How often the old text must occur. With None, every occurrence is replaced."""
    after_line: int | None = None
    """Where to insert the new text, in place of an old text."""


Changes = Sequence[Change | tuple[str, str]]


@dataclass(frozen=True, order=True)
class _Match:
    """Where an edit applies, in the text with every line end as LF."""

    start: int
    end: int
    number: int
    new: str


def apply_edits(body: str, edits: Changes, first_number: int = 1) -> str:
    """Replace each old text by its new one. All are looked up in the file as it was."""
    if _has_only_carriage_returns(body):
        edited = apply_edits(body.replace("\r", "\n"), _with_line_feeds(edits), first_number)
        return edited.replace("\n", "\r")
    text = body.replace("\r\n", "\n")
    matches = _matches(text, edits, first_number)
    crlfs = [found.start() - seen for seen, found in enumerate(re.finditer("\r\n", body))]
    pieces, done = list[str](), 0
    for match in matches:
        start, end, new = _narrow(text, match)
        start, end = start + bisect_left(crlfs, start), end + bisect_left(crlfs, end)
        pieces += [body[done:start], _with_line_ends(new, body, start, end)]
        done = end
    return "".join([*pieces, body[done:]])


def changed_lines(body: str, edits: Changes, mask: Mask) -> Iterator[str]:
    """Yield the hunks of a unified diff for edits that apply, with a line of context."""
    if _has_only_carriage_returns(body):
        body, edits = body.replace("\r", "\n"), _with_line_feeds(edits)
    text = body.replace("\r\n", "\n")
    line, counted, shift = 1, 0, 0
    for start, end, new in _regions(text, _matches(text, edits, 1)):
        line, counted = line + text.count("\n", counted, start), start
        # Masked first, since the marks of a diff would split a secret of several lines.
        before, after = (_lines(mask(_printable(each))) for each in (text[start:end], new))
        yield from _hunks(before, after, line, line + shift)
        shift += new.count("\n") - text.count("\n", start, end)


def abridged_diff(lines: Iterator[str]) -> str:
    shown = [*islice(lines, _SHOWN_LINES)]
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


def _next_line(text: str, position: int) -> int:
    return text.find("\n", position) + 1 or len(text)


def _hunks(old: list[str], new: list[str], old_line: int, new_line: int) -> Iterator[str]:
    from difflib import SequenceMatcher  # an idle bot does without it

    comparison = SequenceMatcher(None, old[:_COMPARED_LINES], new[:_COMPARED_LINES])
    is_partial = max(len(old), len(new)) > _COMPARED_LINES
    groups = [*comparison.get_grouped_opcodes(1)]
    # Where the comparison stops early, its last difference may be only that stop.
    for group in groups[:-1] if is_partial and len(groups) > 1 else groups:
        (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        yield f"@@ -{old_line + a},{a_end - a} +{new_line + b},{b_end - b} @@"
        for kind, a, a_end, b, b_end in group:
            removed, added = old[a:a_end], new[b:b_end]
            if kind == "equal":
                yield from _marked(" ", removed, 0)
                continue
            column = _shared_length(removed[0], added[0]) if removed and added else 0
            yield from _marked("-", removed, column)
            yield from _marked("+", added, column)
    if is_partial:
        yield _NOT_SHOWN


def _marked(sign: str, lines: list[str], column: int) -> Iterator[str]:
    """Yield the first lines behind a sign. Of a long one, the part around a column is shown."""
    for line in lines[:_SHOWN_IN_A_ROW]:
        start = max(0, min(column - _SHOWN_WIDTH // 4, len(line) - _SHOWN_WIDTH))
        end = start + _SHOWN_WIDTH
        yield sign + "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
    if len(lines) > _SHOWN_IN_A_ROW:
        yield f"[More {sign} lines follow.]"


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _printable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _has_only_carriage_returns(body: str) -> bool:
    return "\r" in body and "\n" not in body


def _with_line_feeds(edits: Changes) -> list[Change]:
    changes, ends = (Change(*edit) for edit in edits), re.compile(r"\r\n?")
    return [c._replace(old=ends.sub("\n", c.old), new=ends.sub("\n", c.new)) for c in changes]


def _matches(text: str, edits: Changes, first_number: int) -> list[_Match]:
    matches = sorted(
        match
        for number, edit in enumerate(edits, start=first_number)
        for match in _find(text, Change(*edit), number)
    )
    for first, second in pairwise(matches):
        if second.start < first.end:
            low, high = sorted((first.number, second.number))
            raise Problem(f"Edits {low} and {high} overlap. Merge them into one.")
    return matches


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _find(text: str, edit: Change, number: int) -> list[_Match]:
    old, new = _plain(edit.old), _plain(edit.new)
    if not old and edit.after_line is not None:
        return [_insertion(text, edit.after_line, new, number)]
    if not old and text:
        raise Problem(f"Edit {number}: oldText is empty. Give the text to replace, or use write.")
    start = text.find(old)
    if start < 0:
        raise Problem(f"Edit {number}: oldText is not in the file. {_hint(text, old)}")
    if edit.times == 1 and (again := text.find(old, start + 1)) >= 0:
        first, second = (text.count("\n", 0, position) + 1 for position in (start, again))
        raise Problem(
            f"Edit {number}: oldText occurs more than once, first at lines {first} and {second}. "
            "Add some of the text around it to make it unique."
        )
    if text.count(old) > _MOST_MATCHES:
        raise Problem(f"Edit {number}: oldText occurs over {_MOST_MATCHES:,} times. Use sed.")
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
