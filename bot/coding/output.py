"""Fits files and command output into what a model is sent. Secrets are masked before any cut.

Keeps the `[secret]` that a model was shown in place of a value from going back into a file.
"""

import io
import re
from collections.abc import Callable, Iterable

from bot.problem import Problem
from bot.secrets import PLACEHOLDER
from bot.workspace.sandbox.channel import Excerpt, Printed

Mask = Callable[[str], str]

MAX_LINES = 2000
MAX_BYTES = 50_000
MARGIN = 8_000
"""Where the sandbox had to cut, it may have split a secret. This much beside the cut is dropped."""

_ROOM = MAX_BYTES - 500  # the rest is for notes
_PROGRESS_LINES = 5
_PROGRESS_WIDTH = 200
_COLOURS = re.compile(r"\x1b\[[0-9;:]*[mK]")


def excerpt_of(text: str, skip_lines: int, max_bytes: int) -> Excerpt:
    """Return a part of decoded text, just as the sandbox returns a part of a UTF-8 file."""
    lines = io.BytesIO(text.encode(errors="surrogateescape")).readlines()
    rest = b"".join(lines[skip_lines:])
    body, more = rest[:max_bytes], len(rest) > max_bytes
    return Excerpt(
        type="excerpt", binary=False, more=more, lines=len(lines), size=len(body), body=body
    )


def page(excerpt: Excerpt, offset: int, limit: int, mask: Mask) -> str:
    """Whole lines of a file from `offset` on, and how to get the next ones."""
    text = excerpt.body.decode("utf-8-sig", errors="backslashreplace")
    lines = [_with_secrets_whole(line, mask) for line in re.findall(r"[^\n]*\n|[^\n]+", text)]
    if not lines:
        if offset == 1:
            return "[The file is empty.]"
        end = "" if excerpt.lines is None else f", which is line {excerpt.lines}"
        raise Problem(f"Offset {offset} is past the end of the file{end}.")

    whole = lines[:-1] if excerpt.more and not text.endswith("\n") else lines
    count = size = 0
    for line in whole[: min(limit, MAX_LINES)]:
        size += len(mask(line).encode())
        if size > _ROOM:
            break
        count += 1
    if count == 0:
        start = _first(mask(lines[0]), _ROOM, margin=0 if whole else MARGIN)
        return (
            f"{start}\n\n[Line {offset} is too long, and this is only its start. See the rest with "
            f"bash (sed -n {offset}p FILE | cut -b FROM-TO), or go on with offset={offset + 1}.]"
        )

    shown = mask("".join(lines[:count]))
    if count == len(lines) and not excerpt.more:
        return shown
    last = offset + count - 1
    total = "" if excerpt.lines is None else f" of {excerpt.lines}"
    return f"{shown}\n[Lines {offset}-{last}{total}. Go on with offset={last + 1}.]"


def _with_secrets_whole(line: str, mask: Mask) -> str:
    """Take the colours out of a log's line if they split a secret, so that it can be masked."""
    plain = _COLOURS.sub("", line)
    return plain if plain != line and mask(plain) != _COLOURS.sub("", mask(line)) else line


def head_and_tail(printed: Printed, mask: Mask) -> str:
    """All that a command printed, or its two ends with a note between them."""
    head, tail = _as_text(printed.head, mask), _as_text(printed.tail, mask)
    if not printed.skipped and len(head.encode()) <= _ROOM:
        return head
    margin = MARGIN if printed.skipped else 0
    head, tail = _first(head, _ROOM // 2, margin), _last(tail, _ROOM // 2, margin)
    note = _note_on_cut(printed, line=head.count("\n") + 1)
    return f"{head}\n\n{note}\n\n{tail}"


def _note_on_cut(printed: Printed, line: int) -> str:
    total = printed.skipped + len(printed.body)
    if printed.saved_path is None:
        advice = "To see more, send the output to a file and read or grep that."
    else:
        size = printed.saved_size
        part = "All of it is" if size == total else f"Only the first {size:,} are"
        advice = (
            f"{part} in {printed.saved_path} while this sandbox runs. "
            f"Use grep on that, or read it from offset={line}."
        )
    return f"[The middle is cut: the command printed {total:,} bytes. {advice}]"


def latest_lines(printed: Printed, mask: Mask) -> str:
    tail = _as_text(printed.tail, mask)
    recent = _last(tail, MARGIN, margin=MARGIN if printed.skipped else 0)
    lines = recent.rstrip().splitlines()[-_PROGRESS_LINES:]
    return "\n".join(line[-_PROGRESS_WIDTH:] for line in lines)


def _as_text(data: bytes, mask: Mask) -> str:
    return mask(data.decode(errors="backslashreplace").replace("\0", r"\x00"))


def _first(text: str, size: int, margin: int) -> str:
    data = text.encode()
    return data[: max(0, min(size, len(data) - margin))].decode(errors="ignore")


def _last(text: str, size: int, margin: int) -> str:
    return text.encode()[margin:][-size:].decode(errors="ignore")


EXPLANATION = (
    f"In what you are shown, {PLACEHOLDER} stands for a hidden value, and the file holds the real "
    "one. Use edit on the text beside it, or bash with cp, sed or the value's variable."
)
_TAKEN_AS_TEXT = (
    f"[The word {PLACEHOLDER} was taken as plain text. If you copied it from masked text, "
    "it is not the real value: put that right with bash and the value's variable.]"
)


class PlaceholderGuard:
    """Masks what the tools report, and remembers the lines that masking has changed."""

    def __init__(
        self,
        mask: Mask,
        tell_model: Callable[[str], None],
        masked_lines: Iterable[str] = (),
        remember: Callable[[set[str]], object] = lambda lines: None,
    ) -> None:
        """`masked_lines` are those of earlier runs, and `remember` gets the new ones."""
        self.mask_for_people = mask
        """Masks what only people see, which need not be remembered."""
        self._tell_model = tell_model
        self._masked_lines = set(masked_lines)
        self._remember = remember

    def mask(self, text: str) -> str:
        masked = self.mask_for_people(text)
        if masked != text:
            lines = _lines_with_placeholder(masked) - _lines_with_placeholder(text)
            if new := lines - self._masked_lines:
                self._masked_lines |= new
                self._remember(new)
        return masked

    def check(self, new: str, old: str = "") -> None:
        """Raise a `Problem` if `new` has a placeholder that masking made, and `old` does not."""
        if PLACEHOLDER not in new:
            return
        holds_secret = self.mask(old) != old
        has_more = new.count(PLACEHOLDER) > old.count(PLACEHOLDER)
        copied = (line for line in self._masked_lines if line in new and line not in old)
        if (holds_secret and has_more) or any(copied):
            raise Problem(f"That would put {PLACEHOLDER} in place of a value. {EXPLANATION}")
        if has_more:
            self._tell_model(_TAKEN_AS_TEXT)


def _lines_with_placeholder(text: str) -> set[str]:
    """A placeholder that stands alone is left out, since any mention of the word would match it."""
    return {line.strip() for line in text.split("\n") if PLACEHOLDER in line} - {PLACEHOLDER}
