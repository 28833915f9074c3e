"""The results of `doctor`'s and `init`'s checks. A check that cannot go on raises a `Problem`."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One result of a check. The text of a warning or a failure ends with the remedy."""

    level: Literal["ok", "warning", "failure"]
    text: str


Findings = AsyncGenerator[Finding, None]
"""A check that yields each result as soon as it has it."""
