"""What the loop needs from a model."""

from collections.abc import AsyncGenerator, Sequence
from typing import Protocol

from pydantic import Field

from bot.agent.events import Error, MessageDelta, Retry, ThinkingDelta
from bot.agent.messages import AssistantMessage, Message
from bot.agent.signal import CancelSignal
from bot.agent.tools import Tool

AFTER_A_REFUSAL = "Ask in other words, or go back to an earlier answer."


class Overflow(Error):
    """The messages do not fit the model's window. To a frontend it is an error like any other."""


class ServerLimit(Overflow):
    """The messages pass a limit that the operator can raise, so people should be told of it.

    The limit is the window with which the server runs the model, or the account's tokens a minute.
    """

    window: int | None = Field(exclude=True)
    """The limit in tokens, if it is known. The real limit is at least this large."""


ProviderEvent = MessageDelta | ThinkingDelta | Retry | AssistantMessage | Error
ProviderStream = AsyncGenerator[ProviderEvent, None]


class Provider(Protocol):
    """A source of model replies."""

    def stream_response(
        self,
        *,
        model: str,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        signal: CancelSignal,
    ) -> ProviderStream:
        """Yield deltas and retries, then the whole message, an error or both.

        An attempt that fails in mid-reply may yield what it has, as a message whose stop reason is
        `error`. A retry voids all that came before it. End early on `signal`.
        """
