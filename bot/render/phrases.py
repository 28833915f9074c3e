"""Short wordings that the chat and the terminal share."""

import re
from collections.abc import Callable, Sequence

from bot.agent.events import Retry
from bot.agent.messages import ToolCall
from bot.coding.usage import Cost, Estimate
from bot.workspace.diffs import Size

_NAMED = 12
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def dollars(*costs: Cost) -> str:
    """Return the sum of the costs in words, which say if any part is estimated or unknown."""
    estimates = [cost.dollars for cost in costs if isinstance(cost, Estimate)]
    total = sum(estimates) + sum(cost for cost in costs if isinstance(cost, int | float))
    mark = " (estimate)" if estimates else ""
    if None in costs:
        return f"at least ${total:,.2f}{mark}" if total >= 0.01 else "cost unknown"
    return f"under $0.01{mark}" if 0 < total < 0.005 else f"${total:,.2f}{mark}"


def tokens(number: int) -> str:
    if number >= 999_500:
        return f"{number / 1e6:.2f}".rstrip("0").rstrip(".") + "M"
    return f"{number / 1000:.0f}k" if number >= 10_000 else f"{number:,}"


def extent(size: Size) -> str:
    return (
        f"{count(size.files, 'file')} +{size.added} −{size.removed}" if size.files else "no change"
    )


def naming(names: Sequence[str]) -> str:
    shown = ", ".join(f"`{clip(name, 260)}`" for name in names[:_NAMED])
    return shown if len(names) <= _NAMED else f"{shown} and {len(names) - _NAMED} more"


def point(number: int) -> str:
    return f"answer {number}" if number else "the start"


def dotted(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def one_line(text: str) -> str:
    return " ".join(text.split())


def inert(text: str) -> str:
    """Without colour codes and other controls: a model's or a file's text drives no terminal."""
    return _CONTROLS.sub("", text)


def showable(text: str, mask: Callable[[str], str]) -> str:
    """Masked twice: taking out controls can break up a secret, and it can bring one together."""
    return mask(inert(mask(text)))


def subject(call: ToolCall) -> str:
    """The path or the command of a call, on one line."""
    arguments = call.arguments or {}
    return clip(one_line(str(arguments.get("command") or arguments.get("path") or "")), 80)


def retrying(retry: Retry) -> str:
    wait = duration(retry.delay_seconds)
    why = retry.message.removesuffix(".")
    return f"{why}. Trying again in {wait} ({retry.attempt} of {retry.max_attempts})."
