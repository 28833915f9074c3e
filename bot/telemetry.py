"""What an operator can see from outside: whom a log line is about, and some running figures."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Literal

Counter = Literal[
    "acts", "runs", "recoveries", "platform_calls", "tokens", "dollars", "estimated_dollars"
]
Gauge = Literal["connected", "runs_going", "runs_waiting", "sandboxes"]
Labels = tuple[tuple[str, str], ...]

subject: ContextVar[Mapping[str, str]] = ContextVar("subject", default=MappingProxyType({}))


@contextmanager
def log_context(**ids: str | None) -> Iterator[None]:
    """Adds ids to each log line of this block, and of the tasks that it starts."""
    token = subject.set({**subject.get(), **{name: each for name, each in ids.items() if each}})
    try:
        yield
    finally:
        subject.reset(token)


class Meter:
    def __init__(self) -> None:
        self.counts: dict[tuple[Counter, Labels], float] = defaultdict(float)
        self.gauges: dict[tuple[Gauge, Labels], Callable[[], float]] = {}

    def count(self, name: Counter, amount: float = 1, **labels: str) -> None:
        self.counts[name, tuple(sorted(labels.items()))] += amount

    def watch(self, name: Gauge, read: Callable[[], float], **labels: str) -> None:
        self.gauges[name, tuple(sorted(labels.items()))] = read
