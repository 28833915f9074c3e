"""Short phrases and text helpers that posts, exports and the terminal share."""

import re
from collections.abc import Callable, Sequence

from bot.agent.events import Retry
from bot.agent.messages import ToolCall
from bot.coding.usage import Cost, EstimatedCost
from bot.render.text.blocks import Code
from bot.workspace.api import Size

_MAX_NAMES = 12
_OUTPUT_LINES = 3
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 file" or "2 files"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """Return a duration such as "41 s" or "1 min 5 s"."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def running_time(started: float, now: float) -> str:
    """Return how long a step has run, in coarse steps since every change costs an edit."""
    seconds = (now - started) // 5 * 5
    return duration(seconds) if seconds else ""


def dollars(*costs: Cost) -> str:
    """Return the sum of the costs, such as "$3.00", saying if any part is estimated or unknown."""
    estimates = [cost.dollars for cost in costs if isinstance(cost, EstimatedCost)]
    total = sum(estimates) + sum(cost for cost in costs if isinstance(cost, int | float))
    mark = " (estimate)" if estimates else ""
    if None in costs:
        return f"at least ${total:,.2f}{mark}" if total >= 0.01 else "cost unknown"
    return f"under $0.01{mark}" if 0 < total < 0.005 else f"${total:,.2f}{mark}"


def tokens(number: int) -> str:
    """Return a rounded number of tokens, such as "9,999", "42k" or "1.05M"."""
    if number >= 999_500:
        return f"{number / 1e6:.2f}".rstrip("0").rstrip(".") + "M"
    return f"{number / 1000:.0f}k" if number >= 10_000 else f"{number:,}"


def describe_size(size: Size) -> str:
    """Return the size of a change: its number of files, and the lines added and removed."""
    return (
        f"{count(size.files, 'file')} +{size.added} −{size.removed}" if size.files else "no change"
    )


def list_names(names: Sequence[str]) -> str:
    """List the first few names in backticks, and count the rest."""
    shown = ", ".join(f"`{clip(name, 260)}`" for name in names[:_MAX_NAMES])
    return shown if len(names) <= _MAX_NAMES else f"{shown} and {len(names) - _MAX_NAMES} more"


def answer_label(number: int) -> str:
    """Return "answer N", or "the start" for 0."""
    return f"answer {number}" if number else "the start"


def dotted(*parts: str | None) -> str:
    """Join the parts that are not empty with middle dots."""
    return " · ".join(filter(None, parts))


def clip(text: str, width: int) -> str:
    """Shorten the text to `width` characters, ending with an ellipsis if it was longer."""
    return text if len(text) <= width else text[: width - 1] + "…"


def one_line(text: str) -> str:
    """Replace each run of whitespace with one space."""
    return " ".join(text.split())


def strip_controls(text: str) -> str:
    """Remove colour codes and control characters, so that the text cannot drive a terminal."""
    return _CONTROLS.sub("", text)


def mask_and_strip(text: str, mask: Callable[[str], str]) -> str:
    """Return the text without secrets or control characters.

    It is masked before and after, because removing controls can both break up a secret and bring
    one together.
    """
    return mask(strip_controls(mask(text)))


def subject(call: ToolCall) -> str:
    """Return the command or the path of a tool call, on one short line."""
    arguments = call.arguments or {}
    return clip(one_line(str(arguments.get("command") or arguments.get("path") or "")), 80)


def output_tail(output: str) -> Code:
    """Return the last few lines of a command's output as a code block."""
    lines = [shown for line in output.splitlines() if (shown := strip_controls(line)).strip()]
    return Code("\n".join(clip(line, 100) for line in lines[-_OUTPUT_LINES:]))


def describe_retry(retry: Retry) -> str:
    """Return why a request failed, and when it is tried again."""
    wait = duration(retry.delay_seconds)
    why = retry.message.removesuffix(".")
    return f"{why}. Trying again in {wait} ({retry.attempt} of {retry.max_attempts})."
