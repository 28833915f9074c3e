"""The entry point of the `forkbot` command."""

import gc
import sys
from pathlib import Path


def main() -> None:
    """Check the platform, and only then import and run the command line."""
    require_linux()
    # Imports create many lasting objects and little garbage, so collecting would only slow the
    # start. `run_and_exit` turns the collector on again.
    gc.disable()
    # httpx would import its own command line, and rich and pygments with it. It would also import
    # HTTP/2, which the Kubernetes client installs and nothing here uses. It does without both.
    for unused in ("httpx._main", "h2"):
        sys.modules[unused] = None  # type: ignore[assignment]
    from adapters.cli.main import app

    try:
        app()
    finally:
        gc.freeze()  # Otherwise Python would search every object once more as it exits.


def require_linux() -> None:
    """On macOS and Windows, exit with the steps for getting Linux, before an import can fail."""
    if sys.platform != "linux":
        # The text is a file because `make run` prints it too, where there may be no Python.
        sys.exit(Path(__file__).with_name("needs_linux.txt").read_text(encoding="utf-8").rstrip())
