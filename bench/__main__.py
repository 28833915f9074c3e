"""Prints the figures of docs/performance.md that need no cluster."""

from bench.rows import ROWS, main

if __name__ == "__main__":
    main(ROWS)
