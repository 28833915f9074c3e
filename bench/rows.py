"""Lists the rows in the order in which they run, runs them, and prints their reports."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from textwrap import indent
from time import perf_counter

import anyio

from bench import (
    crowd,
    disk,
    forks,
    idle,
    latency,
    long_answer,
    no_tools,
    tool_call,
    turns,
    workspaces,
)
from bench.bots import Broken
from bench.figures import Bounded, Report

Row = Callable[[], Awaitable[Report]]
ROWS: dict[str, Row] = {
    "workspaces": workspaces.targets,
    "turns": turns.targets,
    "memory": idle.memory,
    "bash": tool_call.bash,
    "mention": latency.mention,
    "first-text": latency.first_text,
    "long-answer": long_answer.cpu,
    "burst": latency.burst,
    "stored": idle.stored,
    "crowd": crowd.crowd,
    # These come last, because ext4 is slow to reuse the many inodes that they free at their end.
    "disk": disk.same_packages,
    "no-tools": no_tools.no_tools,
    "forks": forks.forks,
}
_MOSTLY_WAITING = "long-answer"  # for Slack's one post a second, so the rows after it run beside it


def main(rows: Mapping[str, Row]) -> None:
    """Run the rows that the command line names, or all. Fail if one misses its target."""
    if not set(sys.argv[1:]) <= set(rows):
        sys.exit(f"The rows are: {', '.join(rows)}.")
    chosen = {name: row for name, row in rows.items() if name in (sys.argv[1:] or rows)}
    sys.exit(0 if _measure(chosen) else 1)


def _measure(rows: Mapping[str, Row]) -> bool:
    """Run and print some rows, and return whether every target is met."""
    names, met, background = list(rows), [], None
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for name in names:
            if name == _MOSTLY_WAITING and (later := names[names.index(name) + 1 :]):
                print(f"{name} starts now, and runs beside: {', '.join(later)}", flush=True)
                background = pool.submit(_run, rows[name])
            else:
                met.append(_show(name, *_run(rows[name])))
        if background:
            met.append(_show(_MOSTLY_WAITING, *background.result()))
    return all(met)


def _run(row: Row) -> tuple[Report, float]:
    began = perf_counter()
    try:
        report = anyio.run(row)
    except Broken as broken:
        report = [Bounded("failures", 1, 0), str(broken)]
    return report, perf_counter() - began


def _show(name: str, report: Report, seconds: float) -> bool:
    print(f"{name} ({seconds:.0f} s)")
    for line in report:
        print(indent(str(line), " " * (9 if isinstance(line, str) else 2)), flush=True)
    return all(isinstance(line, str) or line.met for line in report)
