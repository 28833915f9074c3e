"""Prints the figures of docs/performance.md that need a cluster."""

import sys

from bench.cluster import sessions, threads
from bench.rows import main
from tests.cluster.cluster import IMAGE

if __name__ == "__main__":
    if not IMAGE:
        sys.exit("These rows need a cluster. Run `make bench-cluster`.")
    main({"sessions": sessions.sessions, "threads": threads.threads})
