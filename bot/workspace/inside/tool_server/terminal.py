"""Turns a command's output into the plain text that a terminal would show in the end.

It runs in the sandbox, before any cut, so that a progress bar's frames cannot crowd out the rest.
"""

import codecs
import re
from collections.abc import Callable, Sequence

_ROWS = 100
"""How many lines the cursor can reach. Those above have scrolled off, and are final."""
_COLUMNS = 8192
"""Text beyond this width is kept too, but the cursor cannot go back over all of it."""
_SHORTEST_SECRET = 8  # the bot masks nothing shorter
_FARTHEST_MOVE = 500
_LONGEST_SEQUENCE = 1 << 16

_FOLLOWED = r"(?:[0-9;]*[A-HJKPX`dfsu]|\?1049[hl])"
"""The control sequences that move the cursor, erase, or switch screens."""
# Titles, links and pictures; colours and modes; character sets; and controls that show nothing.
# A string that is never closed ends with its line, so that a stray escape cannot hide the rest.
_INVISIBLE = re.compile(
    r"\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    rf"|\x1b\[(?!{_FOLLOWED})[0-?]*[ -/]*[@-~]"
    r"|\x1b(?![\[78DEMc])[ -/]*[0-~]"
    r"|[\x01-\x07\x0e-\x1a\x1c-\x1f\x7f]"
)
_MOVEMENT = re.compile(rf"(\x1b\[{_FOLLOWED}|\x1b[78DEMc]?|[\r\b\v\f])")
_UNFINISHED = re.compile(r"\x1b(?:[\]PX^_][^\x07\x1b\n]*\x1b?|\[[0-?]*[ -/]*|[ -/]*)\Z")
_CONTROL = re.compile(r"[\x01-\x08\x0b-\x1f\x7f]")


class Terminal:
    """Emulates a terminal's screen, and passes text that can no longer change to `scroll_off`."""

    def __init__(self, scroll_off: Callable[[str], None], secrets: Sequence[str] = ()) -> None:
        self._scroll_off = scroll_off
        self._secrets = [each for each in secrets if len(each.strip()) >= _SHORTEST_SECRET]
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._unfinished = ""
        self._lines = [""]
        self._row = self._column = 0
        self._saved = (0, 0)
        self._is_full_screen = False

    @property
    def screen(self) -> str:
        """The text that follows all that has scrolled off."""
        lines = self._lines[:]
        while len(lines) > self._row + 1 and not any(lines[-2:]):
            lines.pop()
        return "\n".join(lines)

    def feed(self, data: bytes, *, final: bool = False) -> None:
        """Process the next piece of output, which may end within a character or a sequence."""
        text, self._unfinished = self._unfinished + self._decoder.decode(data, final), ""
        if not _CONTROL.search(text):
            self._print(text)
            return
        if unfinished := _UNFINISHED.search(text):
            text = text[: unfinished.start()]
            if len(unfinished[0]) <= _LONGEST_SEQUENCE:
                self._unfinished = unfinished[0]
        pieces = _MOVEMENT.split(_INVISIBLE.sub("", text).replace("\r\n", "\n"))
        self._print(pieces[0])
        for movement, piece in zip(pieces[1::2], pieces[2::2], strict=True):
            if movement.startswith("\x1b[?"):
                self._switch_screen(full=movement.endswith("h"))
            else:
                self._move(movement)
            self._print(piece)

    def _print(self, text: str) -> None:
        first, newline, rest = text.partition("\n")
        self._write(first)
        while newline and self._row < len(self._lines) - 1:
            self._row, self._column = self._row + 1, 0
            first, newline, rest = rest.partition("\n")
            self._write(first)
        if newline:  # at the bottom, where there is nothing to write over
            self._lines += rest.rsplit("\n", _ROWS)
            self._row, self._column = len(self._lines) - 1, len(self._lines[-1])
            self._scroll(len(self._lines) - _ROWS)
        if self._column > 2 * _COLUMNS:
            self._scroll(self._row)
            line, self._column = self._lines[0], self._column - _COLUMNS
            self._scroll_off(line[: self._column])
            self._lines[0], self._column = line[self._column :], _COLUMNS

    def _scroll(self, count: int) -> None:
        if count > 0:
            self._scroll_off("\n".join(self._lines[:count]) + "\n")
            del self._lines[:count]
            self._row -= count
            self._saved = (self._saved[0] - count, self._saved[1])

    def _write(self, text: str) -> None:
        if text:
            self._replace(self._column, self._column + len(text), text)
            self._column += len(text)

    def _replace(self, start: int, end: int, text: str) -> None:
        """Put text in place of some columns of the cursor's line."""
        line = self._lines[self._row]
        if line[start:end] == text:
            return
        # What is left of a secret could not be recognised and masked, so all of it goes.
        for secret in self._secrets:
            reach = len(secret) - 1
            while (at := line.find(secret, max(0, start - reach), end + reach)) >= 0:
                line = line[:at] + " " * len(secret) + line[at + len(secret) :]
        self._lines[self._row] = line[:start].ljust(start) + text + line[end:].rstrip(" ")

    def _switch_screen(self, *, full: bool) -> None:
        """Enter or leave a full-screen program, which overwrites nothing and leaves no trace."""
        if full and not self._is_full_screen:
            self._scroll(self._row)
        elif self._is_full_screen and not full:
            self._lines, self._row, self._column = [""], 0, 0
        self._is_full_screen = full

    def _move(self, sequence: str) -> None:
        """Move the cursor, or erase."""
        row, column = self._row, self._column
        numbers = [min(int(each[:9] or 0), _FARTHEST_MOVE) for each in sequence[2:-1].split(";")]
        count = numbers[0] or 1
        match sequence[:-1][:2].removeprefix("\x1b") + sequence[-1]:
            case "\r":
                column = 0
            case "\b":
                column -= 1
            case "\v" | "\f" | "D" | "E":
                self._print("\n")
                return
            case "[A" | "M":
                row -= count
            case "[B":
                row += count
            case "[C":
                column += count
            case "[D":
                column -= count
            case "[E":
                row, column = row + count, 0
            case "[F":
                row, column = row - count, 0
            case "[G" | "[`":
                column = count - 1
            case "[d":
                row = count - 1
            case "[H" | "[f":
                row, column = count - 1, numbers[1] - 1 if numbers[1:] else 0
            case "[s" | "7":
                self._saved = (row, column)
            case "[u" | "8":
                row, column = self._saved
            case "[K":
                self._erase_in_line(numbers[0])
            case "[J":
                self._erase_in_screen(numbers[0])
            case "[P":
                self._replace(column, column + count, "")
            case "[X":
                self._replace(column, column + count, " " * count)
            case "c":
                self._lines, row, column = [""], 0, 0
        self._row, self._column = min(max(row, 0), _ROWS - 1), max(column, 0)
        self._lines += [""] * (self._row + 1 - len(self._lines))

    def _erase_in_line(self, part: int) -> None:
        """Erase from the cursor on (0), up to the cursor (1), or all of the line (2)."""
        if part == 0:
            self._replace(self._column, len(self._lines[self._row]), "")
        elif part == 1:
            self._replace(0, self._column + 1, " " * (self._column + 1))
        else:
            self._lines[self._row] = ""

    def _erase_in_screen(self, part: int) -> None:
        """Erase from the cursor on (0), up to it (1) or all (2), but never the scrollback (3)."""
        if part in (0, 2):
            del self._lines[self._row + 1 :]
        if part in (1, 2):
            self._lines[: self._row] = [""] * self._row
        if part < 3:
            self._erase_in_line(part)
