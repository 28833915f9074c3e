"""What a check of the set-up has found. A check that cannot go on raises a `Problem` instead."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "failure"]
    text: str
    """Unless all is well, it ends with the remedy."""
