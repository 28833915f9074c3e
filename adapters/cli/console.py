"""What `init` and `doctor` print. No secret and no control character gets through."""

import os
import shutil
import sys
import textwrap

import typer

from adapters.findings import Finding
from bot.render.phrases import one_line, showable
from bot.secrets import Secrets

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failure": ("✗", "red")}
_WIDEST = 100
_ERASE_LINE = "\r\x1b[K"


class Screen:
    def __init__(self) -> None:
        self.secrets = Secrets()
        self._is_terminal = sys.stdout.isatty()

    def heading(self, text: str) -> None:
        self._print(typer.style(self.safe(text), bold=True))

    def say(self, text: str = "") -> None:
        self._print(self._wrapped(text, indent=""))

    def show(self, finding: Finding) -> None:
        mark, colour = _MARKS[finding.level]
        text = self._wrapped(finding.text, indent="    ").lstrip()
        self._print(f"  {typer.style(mark, fg=colour)} {text}")

    def busy(self, text: str) -> None:
        """On a terminal, until the next line takes its place."""
        if self._is_terminal:
            line = one_line(self.safe(text))[: shutil.get_terminal_size().columns - 8]
            typer.echo(f"{_ERASE_LINE}  … {line}", nl=False)

    def clear(self) -> None:
        if self._is_terminal:
            typer.echo(_ERASE_LINE, nl=False)

    def safe(self, text: str) -> str:
        return showable(text, self.secrets.mask)

    def _print(self, text: str) -> None:
        self.clear()
        try:
            typer.echo(text)
        except BrokenPipeError:  # the reader has left, as `head` does, and the work goes on
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def _wrapped(self, text: str, indent: str) -> str:
        """Only prose is wrapped, so that a link or a setting can be copied whole."""
        first, *rest = self.safe(text).split("\n")
        lines = [first]
        if self._is_terminal:
            width = min(shutil.get_terminal_size().columns - 1, _WIDEST) - len(indent)
            lines = textwrap.wrap(first, width, break_long_words=False, break_on_hyphens=False)
        return textwrap.indent("\n".join([*lines, *rest]), indent)
