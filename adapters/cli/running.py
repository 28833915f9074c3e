"""What every command needs of its process: the exit status, signals and the terminal.

`forkbot --help` imports this module, so anyio and the settings are imported only where used.
"""

import gc
import io
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from bot.problem import Problem

if TYPE_CHECKING:
    from anyio.abc import TaskStatus

    from adapters.cli.settings import Config


class OutputFormat(StrEnum):
    """How a run is printed to standard output."""

    TEXT = "text"
    JSON = "json"
    TRANSCRIPT = "transcript"


def run_with_config(
    config_file: Path | None,
    command: Callable[["Config"], Awaitable[bool]],
    repo: str | None = None,
) -> None:
    """Load the trusted settings, run an async command with them, and exit with its status.

    `repo` is the command's `--repo` option, which bears on whether the settings are trusted.
    """
    import anyio

    from adapters.cli.checkout import trusted_config
    from adapters.cli.settings import load

    def run() -> bool:
        config = trusted_config(load(config_file), repo)
        if config.ignored_env_notice:
            print(config.ignored_env_notice, file=sys.stderr)
        return anyio.run(command, config)

    run_and_exit(run)


def run_and_exit(command: Callable[[], bool]) -> None:
    """Run a command, and exit with status 1 if it returns False or raises a `Problem`.

    A `Problem` is printed without a traceback.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    gc.freeze()  # `entry.main` turned the collector off for the imports, which are now done.
    gc.enable()
    succeeded = False
    try:
        succeeded = command()
    except* Problem as problems:
        print(problems.exceptions[0], file=sys.stderr)
    sys.exit(0 if succeeded else 1)


async def on_interrupt(
    handler: Callable[[], object], *extra_signals: signal.Signals, task_status: "TaskStatus[None]"
) -> None:
    """Call `handler` at the first Ctrl-C or SIGTERM. A second one ends the process at once."""
    import anyio

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *extra_signals) as signals:
        task_status.started()
        await anext(signals)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    handler()


def has_terminal() -> bool:
    """Return whether all three standard streams are a terminal."""
    return all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def user_name() -> str:
    """Return the name under which the local user's prompts are stored."""
    return os.environ.get("USER") or "user"
