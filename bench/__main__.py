"""Prints the figures of docs/performance.md, and fails if one misses its target."""

import sys

from bench.rows import ROWS, measure

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(ROWS):
        sys.exit(f"The rows are: {', '.join(ROWS)}.")
    sys.exit(0 if measure([name for name in ROWS if name in (sys.argv[1:] or ROWS)]) else 1)
