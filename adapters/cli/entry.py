"""The entry point of the `forkbot` command."""

import gc

from adapters.cli.needs_linux import require_linux


def main() -> None:
    """Check the platform, and only then import and run the command line."""
    require_linux()
    # Imports create many lasting objects and little garbage, so collecting would only slow the
    # start. `run_and_exit` turns the collector on again.
    gc.disable()
    from adapters.cli.main import app

    try:
        app()
    finally:
        gc.freeze()  # Otherwise Python would search every object once more as it exits.
