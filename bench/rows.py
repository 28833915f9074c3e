"""Lists the rows in the order in which they run, runs them, and prints their reports."""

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

ROWS = {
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


def measure(names: list[str]) -> bool:
    """Run and print some rows, and return whether every target is met."""
    met, background = [], None
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for name in names:
            if name == _MOSTLY_WAITING and (later := names[names.index(name) + 1 :]):
                print(f"{name} starts now, and runs beside: {', '.join(later)}", flush=True)
                background = pool.submit(_run, name)
            else:
                met.append(_show(name, *_run(name)))
        if background:
            met.append(_show(_MOSTLY_WAITING, *background.result()))
    return all(met)


def _run(name: str) -> tuple[Report, float]:
    began = perf_counter()
    try:
        report = anyio.run(ROWS[name])
    except Broken as broken:
        report = [Bounded("failures", 1, 0), str(broken)]
    return report, perf_counter() - began


def _show(name: str, report: Report, seconds: float) -> bool:
    print(f"{name} ({seconds:.0f} s)")
    for line in report:
        print(indent(str(line), " " * (9 if isinstance(line, str) else 2)), flush=True)
    return all(isinstance(line, str) or line.met for line in report)
