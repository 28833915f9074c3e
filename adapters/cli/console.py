"""The output of `init` and `doctor`, with secrets masked and control characters removed."""

import os
import shutil
import sys
import textwrap

import typer

from adapters.findings import Finding
from bot.render.phrases import mask_and_strip, one_line
from bot.secrets import Secrets

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failure": ("✗", "red")}
_MAX_WIDTH = 100
_ERASE_LINE = "\r\x1b[K"


class Console:
    """Prints headings, text, findings and a status line to standard output."""

    def __init__(self) -> None:
        self.secrets = Secrets()
        self._is_terminal = sys.stdout.isatty()

    def print(self, text: str = "") -> None:
        self._write(self._wrap(text, indent=""))

    def print_heading(self, text: str) -> None:
        self._write(typer.style(self.sanitize(text), bold=True))

    def print_finding(self, finding: Finding) -> None:
        mark, colour = _MARKS[finding.level]
        text = self._wrap(finding.text, indent="    ").lstrip()
        self._write(f"  {typer.style(mark, fg=colour)} {text}")

    def show_status(self, text: str) -> None:
        """Show a line of progress that the next output replaces. Only a terminal gets it."""
        if self._is_terminal:
            line = one_line(self.sanitize(text))[: shutil.get_terminal_size().columns - 8]
            typer.echo(f"{_ERASE_LINE}  … {line}", nl=False)

    def clear_status(self) -> None:
        if self._is_terminal:
            typer.echo(_ERASE_LINE, nl=False)

    def sanitize(self, text: str) -> str:
        """Return the text with its secrets masked and without control characters."""
        return mask_and_strip(text, self.secrets.mask)

    def _write(self, text: str) -> None:
        self.clear_status()
        try:
            typer.echo(text)
        except BrokenPipeError:  # The reader has left, as `head` does, but the work goes on.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def _wrap(self, text: str, indent: str) -> str:
        """Wrap the first line only. Later lines hold links and settings, which people copy."""
        first, *rest = self.sanitize(text).split("\n")
        lines = [first]
        if self._is_terminal:
            width = min(shutil.get_terminal_size().columns - 1, _MAX_WIDTH) - len(indent)
            lines = textwrap.wrap(first, width, break_long_words=False, break_on_hyphens=False)
        return textwrap.indent("\n".join([*lines, *rest]), indent)
