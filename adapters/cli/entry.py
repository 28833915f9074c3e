"""Where the `forkbot` command starts."""

import gc

from adapters.cli.needs_linux import require_linux


def main() -> None:
    require_linux()
    # Imports make much that lasts and little garbage. `exit_after` resumes collecting after them.
    gc.disable()
    from adapters.cli.main import app

    try:
        app()
    finally:
        gc.freeze()  # or Python would search it all once more as it exits
