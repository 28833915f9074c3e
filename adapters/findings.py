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


@dataclass(frozen=True)
class SampledPost:
    """A top-level post of another app."""

    app: str
    """The name that the post shows."""
    ids: frozenset[str]
    text: str


@dataclass(frozen=True)
class ChannelSample:
    """What the check of a watch needs to know of its channel."""

    own_ids: frozenset[str]
    """The ids of the bot itself."""
    posts: list[SampledPost]
    is_shared: bool = False
