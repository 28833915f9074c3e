"""Runs a command's job, and turns its result into an exit status."""

import gc
import io
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from bot.problem import Problem

if TYPE_CHECKING:
    from adapters.cli.settings import Config


def carry_out(
    config: Path | None, job: Callable[["Config"], Awaitable[bool]], repo: str | None = None
) -> None:
    """Run a job with the settings, as far as they are trusted. `repo` is the command's `--repo`."""
    import anyio  # here, like the settings, so that `--help` waits for neither

    from adapters.cli.settings import load, trusted

    def run() -> bool:
        setup = trusted(load(config), repo)
        if setup.left_out:
            print(setup.left_out, file=sys.stderr)
        return anyio.run(job, setup)

    exit_after(run)


def exit_after(job: Callable[[], bool]) -> None:
    """With status 1 if the job fails. A `Problem` is printed without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    gc.freeze()
    gc.enable()
    succeeded = False
    try:
        succeeded = job()
    except* Problem as problems:
        print(problems.exceptions[0], file=sys.stderr)
    sys.exit(0 if succeeded else 1)
