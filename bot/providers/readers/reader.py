"""What every reader does."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import inf, isfinite
from typing import Any

from pydantic_core import from_json

from bot.agent.events import MessageDelta, ThinkingDelta
from bot.agent.messages import JsonObject, Part, StopReason, Usage

Json = dict[str, Any]
Delta = MessageDelta | ThinkingDelta

_MOST_LEVELS = 100  # a log's reader takes 200, its own included


def is_storable(value: object, levels: int = _MOST_LEVELS) -> bool:
    """JSON can be read that cannot be written again: `1e999` becomes infinity."""
    match value:
        case dict() | list():
            inner = value.values() if isinstance(value, dict) else value
            return levels > 0 and all(is_storable(each, levels - 1) for each in inner)
        case float():
            return isfinite(value)
    return True


def reported_cost(usage: Json) -> float | None:
    """Return the dollars in a usage object, where OpenRouter and similar gateways put them.

    With the account's own vendor key (BYOK), `cost` is only the gateway's fee.
    """
    parts: list[Any] = [usage.get("cost")]
    if usage.get("is_byok"):
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    valid = all(isinstance(part, int | float) and 0 <= part < inf for part in parts)
    return sum(parts) if valid else None


class Reader(ABC):
    """Puts one response together from its chunks."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.five_minute_writes = 0
        """The tokens that the server says it has cached for five minutes only."""
        self.cost: float | None = None
        """In dollars, if the server reports it."""
        self.fingerprint = ""
        """What the server calls its own software, if the format has a field for that."""
        self.finish = ""
        """The vendor's word for why the reply ended."""
        self.explanation = ""
        """Of a refusal, where the vendor gives one apart from the text."""
        self.progress = 0
        """Grows with each chunk that adds to the reply, and not with a ping."""
        self.closed = False
        """Whether the format's last event has come."""

    @abstractmethod
    def feed(self, chunk: Json) -> Iterator[Delta]: ...

    @abstractmethod
    def parts(self) -> Iterator[Part]: ...

    @abstractmethod
    def stop_reason(self) -> StopReason:
        """What `finish` means."""

    def parse_arguments(self, raw: str) -> JsonObject | None:
        if not raw.strip():
            return None if self.stop_reason() == "length" else {}
        if raw.lstrip().startswith("*** Begin Patch"):  # elsewhere, apply_patch takes no JSON
            return {"input": raw}
        try:
            # Models leave raw line ends in strings, and some servers encode the object twice.
            value = json.loads(raw, strict=False)
            value = json.loads(value, strict=False) if isinstance(value, str) else value
            arguments = from_json(json.dumps(value), allow_inf_nan=False)
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) and is_storable(arguments) else None
