"""One scale of thinking levels for every vendor, and the efforts that each model accepts.

A model that is missing or wrong here costs only one refused request: see `fallbacks`.
"""

import re
from functools import lru_cache
from typing import Literal, get_args

ThinkingLevel = Literal["default", "off", "low", "medium", "high", "max"]
"""Each wire format sends the nearest that a model accepts. `default` leaves it to the vendor."""

THINKING_LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)

_EFFORT_SCALE = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_USUAL = "low medium high"

# The first pattern that matches counts. A model with no efforts cannot think.
_EFFORTS_BY_MODEL = {
    r"claude-(instant|2|3-(?!7))": "",
    r"claude-(opus-(5[-.][5-9]\b|[6-9])|fable|mythos)": f"{_USUAL} max",
    r"claude-sonnet-(5[-.][6-9]\b|[6-9])": f"{_USUAL} max",
    r"claude-": f"none {_USUAL} max",
    r"gpt-[34]|chatgpt-|gpt-.*-chat": "",
    r"gpt-5-pro": "high",
    r"gpt-5\.[2-5]-pro": "medium high xhigh",
    r"gpt-5(\.[12])?-codex|gpt-oss|o[134]\b": _USUAL,
    r"gpt-5\.1": f"none {_USUAL}",
    r"gpt-5\.[2-5]": f"none {_USUAL} xhigh",
    r"gpt-(5\.6|6)-sol|gpt-.*-(luna|terra)": f"none {_USUAL} max",
    r"gpt-(5\.[6-9]|[6-9])": f"{_USUAL} max",
    r"gpt-5": f"minimal {_USUAL}",
    r"gemini-(1|2\.0)|gemma-[1-3]": "",
    r"gemini-2\.5-pro": f"minimal {_USUAL} max",
    r"gemini-2\.5": f"none {_USUAL} max",
    r"gemini-3-pro": "low high",
    r"gemini-(3(\.[1-6])?-flash|flash-lite)": f"minimal {_USUAL}",
    r"gemini-4-(argon|carbon)": _USUAL,
    r"gemini-4": f"{_USUAL} xhigh",
    r"gemini-helium": f"minimal {_USUAL} xhigh",
    r"gemini-": _USUAL,
    r"gemma-4": "minimal high",
    r"(codestral|devstral|ministral|pixtral|voxtral|open-mi[sx]tral)|mistral-\w+-2[345]\d\d": "",
    r"mistral-large": _USUAL,
    r"mistral-5": "low high max",
    r"magistral|mistral-(small|medium)": "none high",
    r"kimi-k3|zai-glm-5-[3-9]": "low high max",
    r"deepseek-(flash|v4-1-flash)": "none low high max",
    r"deepseek-(v4|chat|reasoner)": "none high max",
}


def effort(model: str, level: ThinkingLevel | None, unknown: str = f"none {_USUAL}") -> str | None:
    """Return the model's nearest effort to a thinking level, or None to leave it to the vendor.

    `unknown` holds the efforts to assume for a model that is not listed.
    """
    if level in (None, "default") or not can_think(model):
        return None
    efforts = _accepted_efforts(model) or unknown.split()
    if level == "off":
        return efforts[0]
    wanted = _EFFORT_SCALE.index(level)
    thinking = [each for each in reversed(efforts) if each not in ("none", "minimal")]
    return min(thinking, key=lambda each: abs(_EFFORT_SCALE.index(each) - wanted))


def can_think(model: str) -> bool:
    """Return whether a model can think. One that is not listed is assumed to."""
    return _accepted_efforts(model) != ()


@lru_cache(maxsize=256)
def _accepted_efforts(model: str) -> tuple[str, ...] | None:
    """Return the efforts that a model accepts, or None if it is not listed.

    The pattern may match after a prefix, since a gateway may put a vendor's name before the
    model's.
    """
    for pattern, efforts in _EFFORTS_BY_MODEL.items():
        if re.search(rf"(?:^|[/.:])(?:{pattern})", model.lower()):
            return tuple(efforts.split())
    return None
