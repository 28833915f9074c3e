"""A provider that needs no network: scripted in tests, and otherwise the offline model."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import takewhile

import anyio.lowlevel

from bot.agent.events import MessageDelta
from bot.agent.messages import AssistantMessage, Message, Text, ToolCall, ToolResult, UserMessage
from bot.agent.provider import ProviderEvent, ProviderStream
from bot.agent.signal import CancelSignal
from bot.agent.tools import Tool, fenced

_DISCLAIMER = (
    "I am forkbot's offline stand-in, not a real model: I only run the lines of a prompt that "
    "start with `$ `. To connect a real one, set `ANTHROPIC_API_KEY` or `OPENAI_API_KEY`, or "
    "`model` in `forkbot.toml`, then start forkbot again and open a new thread."
)


class FakeProvider:
    """Plays one list of events for each request. Without a script, it is the offline model."""

    def __init__(self, script: Iterable[Sequence[ProviderEvent]] | None = None) -> None:
        self._script = None if script is None else deque(script)

    def stream_response(
        self,
        *,
        model: str,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        signal: CancelSignal,
    ) -> ProviderStream:
        events = _offline_reply(messages) if self._script is None else self._script.popleft()
        return signal.guard(_play(events))


async def _play(events: Sequence[ProviderEvent]) -> ProviderStream:
    for event in events:
        await anyio.lowlevel.checkpoint()
        yield event


def _offline_reply(messages: Sequence[Message]) -> list[ProviderEvent]:
    """Call `bash` for each `$ ` line of the new prompts, or else show the results and a notice."""
    unanswered = [*takewhile(lambda message: message.role != "assistant", reversed(messages))][::-1]
    prompt = "\n".join(
        message.content for message in unanswered if isinstance(message, UserMessage)
    )
    calls = tuple(
        ToolCall(id=f"call_{len(messages)}_{number}", name="bash", arguments={"command": command})
        for number, command in enumerate(re.findall(r"^\$ (.*\S)", prompt, re.MULTILINE))
    )
    if calls:
        return [AssistantMessage(content=calls, stop_reason="tool_use")]
    outputs = [fenced(message.content) for message in unanswered if isinstance(message, ToolResult)]
    text = "\n\n".join([*outputs, _DISCLAIMER])
    deltas = [MessageDelta(delta=line) for line in text.splitlines(keepends=True)]
    return [*deltas, AssistantMessage(content=(Text(text=text),), stop_reason="stop")]
