"""Holds the figures that a row found, and decides whether each meets its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bounded:
    """A figure that must stay within a fixed limit."""

    name: str
    value: float
    limit: float
    unit: str = ""
    strictly: bool = False

    @property
    def met(self) -> bool:
        return self.value < self.limit if self.strictly else self.value <= self.limit

    def __str__(self) -> str:
        target = f"{'under' if self.strictly else 'at most'} {self.limit:g}{self.unit}"
        return f"{_verdict(self.met)} {self.name}: {_short(self.value)}{self.unit}; target {target}"


@dataclass(frozen=True)
class Compared:
    """A figure that must stay within a multiple of its floor, or within a distance of it."""

    name: str
    ours: float
    floor: float
    unit: str
    times: float | None
    """None for a figure that has no target."""
    or_above: float = 0
    """A distance from the floor that is good enough at any ratio."""
    floor_name: str = "floor"

    @property
    def met(self) -> bool:
        is_near = self.or_above > 0 and self.ours <= self.floor + self.or_above
        return self.times is None or is_near or self.ours <= self.floor * self.times

    def __str__(self) -> str:
        ours, floor = (f"{_short(value)}{self.unit}" for value in (self.ours, self.floor))
        figure = f"{self.name}: {ours}, {self.floor_name} {floor}, {self.ours / self.floor:#.3g}x"
        if self.times is None:
            return f"       {figure}"
        ratio, distance = f"{self.times:g}x", f"{self.or_above:g}{self.unit} above"
        target = ratio
        if self.or_above:
            target = distance if self.times == 1 else f"{ratio}, or {distance}"
        return f"{_verdict(self.met)} {figure}; target {target}"


Figure = Bounded | Compared
Report = list[Figure | str]
"""Figures, and notes on how they were taken."""


def spread(samples: list[float], unit: str) -> str:
    return f"{_short(min(samples))} to {_short(max(samples))}{unit}"


def _verdict(met: bool) -> str:
    return "met   " if met else "MISSED"


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
