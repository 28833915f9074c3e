"""Stops on macOS and Windows, before an import of what only Linux has can fail."""

import sys
from pathlib import Path


def require_linux() -> None:
    if sys.platform != "linux":
        # A file of its own, because `make run` prints it where there may be no Python.
        sys.exit(Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").rstrip())
