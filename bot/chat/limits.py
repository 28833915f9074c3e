"""A platform's rate limits, as its adapter declares them."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

Call = Literal["post", "edit", "delete", "receipt", "thread", "upload", "rename"]


class Urgency(IntEnum):
    FINAL = 0
    FIRST_TEXT = 1
    PROGRESS = 2


@dataclass(frozen=True)
class Limit:
    """A call goes out only while fewer than `count` of `calls` went out in the last `seconds`."""

    calls: tuple[Call, ...]
    per: Literal["bot", "channel", "thread"]
    count: int
    seconds: float
    holds_back: Urgency = Urgency.FINAL
    """This urgency and the lower ones. A tighter limit for those keeps a reserve for the rest."""
    reported: bool = True
    """Whether a `RateLimited` from the adapter can be due to this limit."""
