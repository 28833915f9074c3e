"""Notices a model that makes the same calls, and gets the same results, over and over."""

import json
import re
from collections import deque

from bot.agent.messages import ToolCall, ToolResult

_LONGEST_CYCLE = 8
_TELL_AT, _END_AT = 3, 12
_TELL_AT_WHILE_WAITING, _END_AT_WHILE_WAITING = 5, 60
_WAITS = re.compile(r"\bsleep[ (]+[\d.$]")
_TIMING = re.compile(r"(?<![\d.])\d+(\.\d+ ?(s|secs?|seconds)|(\.\d+)? ?ms)\b")
"""How long something took, which differs even when a test fails in the very same way."""


class RepeatGuard:
    """Counts the rounds of one call, or of a short cycle of calls, in which nothing changes."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, bool]] = deque(maxlen=_LONGEST_CYCLE)
        """A hash of each call with its result, and whether the call waits. The newest is first."""
        self._repeated = [0] * _LONGEST_CYCLE
        """For each length of a cycle, how many calls in a row have repeated the round before."""
        self.is_repeating = False
        """Whether the latest result got a note."""
        self.reason_to_end: str | None = None

    def noted(self, call: ToolCall, result: ToolResult) -> ToolResult:
        """Count a call, and return its result, with a note for the model if it is a repeat."""
        arguments = json.dumps(call.arguments, sort_keys=True)
        content = _TIMING.sub("", result.content)
        step = hash((call.name, arguments, result.ok, content, result.images))
        for index, (earlier, _) in enumerate(self._recent):
            self._repeated[index] = self._repeated[index] + 1 if earlier == step else 0
        self._recent.appendleft((step, bool(_WAITS.search(arguments.replace("\\n", " ")))))

        rounds_by_length = {size: 1 + n // size for size, n in enumerate(self._repeated, start=1)}
        length = max(rounds_by_length, key=rounds_by_length.__getitem__)
        rounds = rounds_by_length[length]
        is_waiting = any(waits for _, waits in [*self._recent][:length])
        tell_at = _TELL_AT_WHILE_WAITING if is_waiting else _TELL_AT
        end_at = _END_AT_WHILE_WAITING if is_waiting else _END_AT
        what = f"the same {length} calls" if length > 1 else "the same call"
        count = f"{what} {rounds} times in a row, and got the same result each time"
        self.is_repeating = rounds >= tell_at
        self.reason_to_end = None
        if not self.is_repeating:
            return result
        if rounds >= end_at:
            self.reason_to_end = (
                f"The run was ended because the model made {count}. "
                "Tell it what to try instead, or switch with `!model`."
            )
        advice = (
            "Check that what you wait for is still going on. If it is, wait longer in each call."
            if is_waiting
            else "Try something else, or answer with what is in your way. To wait, use sleep."
        )
        note = f"[forkbot: You have made {count}. {advice} The run ends at {end_at} times.]"
        return result.model_copy(update={"content": f"{result.content.rstrip()}\n\n{note}"})
