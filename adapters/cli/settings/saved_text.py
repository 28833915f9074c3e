"""The text of a file that the operator saved."""

import os
from pathlib import Path

from bot.problem import Problem

_ADDED_BY_EDITORS = (".txt", ".rtf")


def read_text(file: Path, errors: str = "strict") -> str:
    """Without a BOM, and with plain line ends."""
    try:
        text = file.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise _not_utf8(file, error.object[: error.start].count(b"\n")) from None
    except PermissionError:
        raise Problem(
            f"{file} cannot be read by forkbot's user, whose id is {os.geteuid()}. "
            f"Make that user its owner: sudo chown {os.geteuid()} {file}"
        ) from None
    except OSError as error:
        raise Problem(f"{file} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise _not_utf8(file, text[: text.index("\0")].count("\n"))
    return text


def misnamed(file: Path) -> str | None:
    """The remedy, if a missing file was saved under the name that Notepad or TextEdit gives it."""
    for suffix in _ADDED_BY_EDITORS:
        if not os.path.lexists(file) and os.path.lexists(f"{file}{suffix}"):
            return f"{file}{suffix} is not read. Save it as plain text, named {file.name}."
    return None


def _not_utf8(file: Path, lines_before: int) -> Problem:
    return Problem(
        f"{file} is not UTF-8 text at line {lines_before + 1}. Save it again as UTF-8. "
        "(Windows PowerShell writes UTF-16 with `>` and `>>`.)"
    )
