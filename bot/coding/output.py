"""Formats files and command output for the model, within a size limit and with secrets masked.

Text is masked before it is cut, because a secret that is cut in two no longer matches.
`PlaceholderGuard` keeps the model from writing the placeholder back in place of the real value.
"""

import io
import re
from collections.abc import Callable, Iterable

from bot.problem import Problem
from bot.secrets import PLACEHOLDER
from bot.workspace.api import Excerpt, Printed

Mask = Callable[[str], str]
"""Replaces each secret in a text with `PLACEHOLDER`."""

MAX_LINES = 2000
MAX_BYTES = 50_000
MARGIN = 8_000
"""The bytes to drop beside a cut that the sandbox made, which may have split a secret."""
PLACEHOLDER_ADVICE = (
    f"In what you are shown, {PLACEHOLDER} stands for a hidden value, and the file holds the real "
    "one. Use edit on the text beside it, or bash with cp, sed or the value's variable."
)

_MAX_CONTENT_BYTES = MAX_BYTES - 500  # the rest is for notes
_PROGRESS_LINES = 5
_PROGRESS_WIDTH = 200
_COLOURS = re.compile(r"\x1b\[[0-9;:]*[mK]")
_PLAIN_TEXT_NOTE = (
    f"[The word {PLACEHOLDER} was taken as plain text. If you copied it from masked text, "
    "it is not the real value: put that right with bash and the value's variable.]"
)


def format_file_page(excerpt: Excerpt, offset: int, limit: int, mask: Mask) -> str:
    """Return whole lines of a file from line `offset` on, with a note on how to read further."""
    text = excerpt.body.decode("utf-8-sig", errors="backslashreplace")
    lines = [_rejoin_secrets(line, mask) for line in re.findall(r"[^\n]*\n|[^\n]+", text)]
    if not lines:
        if offset == 1:
            return "[The file is empty.]"
        end = "" if excerpt.lines is None else f", which is line {excerpt.lines}"
        raise Problem(f"Offset {offset} is past the end of the file{end}.")

    complete_lines = lines[:-1] if excerpt.more and not text.endswith("\n") else lines
    count = size = 0
    for line in complete_lines[: min(limit, MAX_LINES)]:
        size += len(mask(line).encode())
        if size > _MAX_CONTENT_BYTES:
            break
        count += 1
    if count == 0:
        start = _first_bytes(
            mask(lines[0]), _MAX_CONTENT_BYTES, margin=0 if complete_lines else MARGIN
        )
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


def _rejoin_secrets(line: str, mask: Mask) -> str:
    """Remove a line's colour codes if they split a secret, so that the secret can be masked."""
    plain = _COLOURS.sub("", line)
    return plain if plain != line and mask(plain) != _COLOURS.sub("", mask(line)) else line


def excerpt_of(text: str, skip_lines: int, max_bytes: int) -> Excerpt:
    """Return a part of decoded text, just as the sandbox returns a part of a UTF-8 file."""
    lines = io.BytesIO(text.encode(errors="surrogateescape")).readlines()
    rest = b"".join(lines[skip_lines:])
    body, more = rest[:max_bytes], len(rest) > max_bytes
    return Excerpt(
        type="excerpt", binary=False, more=more, lines=len(lines), size=len(body), body=body
    )


def format_command_output(printed: Printed, mask: Mask) -> str:
    """Return all that a command printed, or its start and end with a note between them."""
    head, tail = _masked_text(printed.head, mask), _masked_text(printed.tail, mask)
    if not printed.skipped and len(head.encode()) <= _MAX_CONTENT_BYTES:
        return head
    margin = MARGIN if printed.skipped else 0
    head, tail = (
        _first_bytes(head, _MAX_CONTENT_BYTES // 2, margin),
        _last_bytes(tail, _MAX_CONTENT_BYTES // 2, margin),
    )
    note = _truncation_note(printed, line=head.count("\n") + 1)
    return f"{head}\n\n{note}\n\n{tail}"


def _truncation_note(printed: Printed, line: int) -> str:
    """Return the note that says where to find the output that was cut, from `line` on."""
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


def format_progress(printed: Printed, mask: Mask) -> str:
    """Return the last few lines of a running command's output, for people to watch."""
    tail = _masked_text(printed.tail, mask)
    recent = _last_bytes(tail, MARGIN, margin=MARGIN if printed.skipped else 0)
    lines = recent.rstrip().splitlines()[-_PROGRESS_LINES:]
    return "\n".join(line[-_PROGRESS_WIDTH:] for line in lines)


def _masked_text(data: bytes, mask: Mask) -> str:
    return mask(data.decode(errors="backslashreplace").replace("\0", r"\x00"))


def _first_bytes(text: str, size: int, margin: int) -> str:
    """Return at most `size` bytes from the start of the text, never from its last `margin`."""
    data = text.encode()
    return data[: max(0, min(size, len(data) - margin))].decode(errors="ignore")


def _last_bytes(text: str, size: int, margin: int) -> str:
    """Return at most `size` bytes from the end of the text, never from its first `margin`."""
    return text.encode()[margin:][-size:].decode(errors="ignore")


class PlaceholderGuard:
    """Masks what the tools report, and refuses to let the model write the masked lines back.

    `masked_lines` are the lines that earlier runs masked, and `remember` is given each new one.
    `add_note` adds a note to the tool's result.
    """

    def __init__(
        self,
        mask: Mask,
        add_note: Callable[[str], None],
        masked_lines: Iterable[str] = (),
        remember: Callable[[set[str]], object] = lambda lines: None,
    ) -> None:
        self.mask_for_people = mask
        """Masks text that the model never sees, and so remembers no lines."""
        self._add_note = add_note
        self._masked_lines = set(masked_lines)
        self._remember = remember

    def mask(self, text: str) -> str:
        """Mask text for the model, and remember the lines that masking changed."""
        masked = self.mask_for_people(text)
        if masked != text:
            lines = _lines_with_placeholder(masked) - _lines_with_placeholder(text)
            if new := lines - self._masked_lines:
                self._masked_lines |= new
                self._remember(new)
        return masked

    def check_writable(self, new: str, old: str = "") -> None:
        """Raise a `Problem` if replacing `old` with `new` would put a placeholder for a secret."""
        if PLACEHOLDER not in new:
            return
        holds_secret = self.mask(old) != old
        has_more = new.count(PLACEHOLDER) > old.count(PLACEHOLDER)
        copied = (line for line in self._masked_lines if line in new and line not in old)
        if (holds_secret and has_more) or any(copied):
            raise Problem(f"That would put {PLACEHOLDER} in place of a value. {PLACEHOLDER_ADVICE}")
        if has_more:
            self._add_note(_PLAIN_TEXT_NOTE)


def _lines_with_placeholder(text: str) -> set[str]:
    """Return the stripped lines that hold the placeholder.

    A line with nothing else is left out, since any mention of the word would match it.
    """
    return {line.strip() for line in text.split("\n") if PLACEHOLDER in line} - {PLACEHOLDER}
