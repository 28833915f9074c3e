"""Stops on macOS and Windows, before an import of what only Linux has can fail."""

import sys
from pathlib import Path


def require_linux() -> None:
    """On any other system, exit with the steps for getting Linux."""
    if sys.platform != "linux":
        # The text is a file because `make run` prints it too, where there may be no Python.
        sys.exit(Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").rstrip())
