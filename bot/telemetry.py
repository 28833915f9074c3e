"""What an operator can see from outside: the ids on each log line, and the metrics."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Literal

CounterName = Literal[
    "acts", "runs", "recoveries", "platform_calls", "tokens", "dollars", "estimated_dollars"
]
GaugeName = Literal["connected", "pods", "runs_going", "runs_waiting", "sandboxes"]

log_ids: ContextVar[Mapping[str, str]] = ContextVar("log_ids", default=MappingProxyType({}))
"""The ids, such as the session's and the thread's, that the current task's log lines carry."""


@contextmanager
def log_context(**ids: str | None) -> Iterator[None]:
    """Add ids to each log line of this block, and of the tasks that it starts."""
    token = log_ids.set({**log_ids.get(), **{name: each for name, each in ids.items() if each}})
    try:
        yield
    finally:
        log_ids.reset(token)


class Meter:
    """The interface for reporting metrics. This base class discards them.

    With a `monitor.port`, `serve` uses `PrometheusMeter` instead. Only that subclass imports
    prometheus_client, so a bot that nobody monitors does not hold the library in memory.
    """

    def count(self, name: CounterName, amount: float = 1, **labels: str) -> None:
        """Add to a counter. Every call for one counter must give the same label names."""

    def watch(self, name: GaugeName, read: Callable[[], float], **labels: str) -> None:
        """Register the function that gives a gauge's value whenever the metrics are read."""
