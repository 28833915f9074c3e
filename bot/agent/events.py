"""The contract: fourteen events between any provider and any frontend."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from bot.agent.messages import Frozen, Message, ToolCall, ToolResult

Outcome = Literal["finished", "stopped", "failed"]


class AgentStart(Frozen):
    """A run has begun. This is always its first event."""

    type: Literal["agent_start"] = "agent_start"


class AgentEnd(Frozen):
    """A run has ended. This is always its last event."""

    type: Literal["agent_end"] = "agent_end"
    outcome: Outcome


class TurnStart(Frozen):
    """A turn has begun: any waiting prompts, one reply of the model, and the reply's tool calls."""

    type: Literal["turn_start"] = "turn_start"
    turn: int


class TurnEnd(Frozen):
    type: Literal["turn_end"] = "turn_end"
    turn: int


class MessageStart(Frozen):
    type: Literal["message_start"] = "message_start"
    role: Literal["user", "assistant"]


class MessageDelta(Frozen):
    """The next piece of the reply's text."""

    type: Literal["message_delta"] = "message_delta"
    delta: str


class ThinkingDelta(Frozen):
    """The next piece of the model's thinking."""

    type: Literal["thinking_delta"] = "thinking_delta"
    delta: str


class MessageEnd(Frozen):
    """A message is complete, and has joined the conversation."""

    type: Literal["message_end"] = "message_end"
    message: Message


class ToolExecutionStart(Frozen):
    type: Literal["tool_execution_start"] = "tool_execution_start"
    tool_call: ToolCall


class ToolExecutionUpdate(Frozen):
    type: Literal["tool_execution_update"] = "tool_execution_update"
    tool_call_id: str
    output: str
    """The latest lines of output. Each update replaces the one before."""


class ToolExecutionEnd(Frozen):
    type: Literal["tool_execution_end"] = "tool_execution_end"
    result: ToolResult


class Retry(Frozen):
    """The request will be made again. The deltas since `message_start` are void."""

    type: Literal["retry"] = "retry"
    attempt: int
    max_attempts: int
    delay_seconds: float
    message: str


class QueueUpdate(Frozen):
    """The queues have changed. The fields hold the text of each prompt that still waits."""

    type: Literal["queue_update"] = "queue_update"
    steering: tuple[str, ...]
    follow_up: tuple[str, ...]


class Error(Frozen):
    """The run has failed. `message` is written for people."""

    type: Literal["error"] = "error"
    message: str
    recoverable: bool
    """Whether another prompt may succeed without anyone mending something first."""


Event = Annotated[
    AgentStart
    | AgentEnd
    | TurnStart
    | TurnEnd
    | MessageStart
    | MessageDelta
    | ThinkingDelta
    | MessageEnd
    | ToolExecutionStart
    | ToolExecutionUpdate
    | ToolExecutionEnd
    | Retry
    | QueueUpdate
    | Error,
    Field(discriminator="type"),
]

Listener = Callable[[Event], None]
"""Receives each event. It is synchronous, so the loop never waits for a slow network."""
