"""Connects the renderers to standard output and standard error."""

import os
import signal
import sys
from functools import partial
from typing import TextIO

from adapters.cli.commands.working import Output
from bot.branches.audience import Nobody
from bot.render.phrases import inert
from bot.render.renderer import Renderer
from bot.render.streams import JsonRenderer, TextRenderer, TranscriptRenderer


def renderer_for(output: Output) -> Renderer:
    out, err = partial(_write, sys.stdout), partial(_write, sys.stderr)
    match output:
        case Output.TEXT:
            return TextRenderer(out, err)
        case Output.JSON:
            return JsonRenderer(out)
        case Output.TRANSCRIPT:
            return TranscriptRenderer(out, err)


class Console(Nobody):
    """The audience of `ask`: it reads standard error, and cannot be asked anything."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def tell(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            _write(sys.stderr, f"{inert(text)}\n")

    def show_cloning(self, progress: str | None) -> None:
        if progress:
            self.tell(f"Cloning the repository: {progress}")

    def show_setup(self, output: str | None) -> None:
        self.tell("Setting up the repository…" if output is not None else "The setup has ended.")

    def show_summarising(self, going_on: bool) -> None:
        if going_on:
            self.tell("Summarising the conversation…")

    def ask_about(self, host: str) -> bool:
        self.tell(f"The sandbox may not reach {host}. Add it to the repository's `allow_hosts`.")
        return False


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:  # the reader has left, as `head` does, or its disk is full
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"The output could not be written: {error.strerror}.", file=sys.stderr)
        signal.raise_signal(signal.SIGTERM)
