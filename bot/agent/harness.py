"""The harness, which holds a conversation's state and runs the stateless loop over it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing

from bot.agent.events import AgentEnd, Event, Listener, Outcome, QueueUpdate
from bot.agent.loop import run_loop
from bot.agent.messages import Message, ToolCall, UserMessage
from bot.agent.provider import Provider
from bot.agent.signal import CancelSignal
from bot.agent.tools import Tool

MAX_TURNS = 200


class Harness:
    """Owns the messages, the listeners, cancellation, and the prompts that wait for their turn.

    What still waits when a run stops or fails stays queued for this harness's next run: steering
    goes before its prompts, and follow-ups after its answer.
    """

    def __init__(
        self,
        *,
        provider: Provider,
        model: str,
        system: str,
        tools: Sequence[Tool],
        messages: Iterable[Message] = (),
        max_turns: int = MAX_TURNS,
        translate_call: Callable[[ToolCall], ToolCall] = lambda call: call,
    ) -> None:
        self.messages = list(messages)
        self._provider = provider
        self._model = model
        self._system = system
        self._tools = tools
        self._max_turns = max_turns
        self._translate_call = translate_call
        self._listeners: list[Listener] = []
        self._steering: list[UserMessage] = []
        self._follow_ups: list[UserMessage] = []
        self._signal: CancelSignal | None = None

    def subscribe(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def steer(self, message: UserMessage) -> None:
        """Give the model a message at its next turn."""
        self._steering.append(message)
        self._announce_queues()

    @property
    def steering(self) -> Sequence[UserMessage]:
        """The messages that wait for the model's next turn."""
        return self._steering

    def clear_steering(self) -> None:
        """Take back the steering that the model has not been given yet."""
        self._steering = []
        self._announce_queues()

    def follow_up(self, message: UserMessage) -> None:
        """Give the model a message once it has answered everything before it."""
        self._follow_ups.append(message)
        self._announce_queues()

    def cancel(self) -> None:
        """Stop the run that is in progress, if there is one."""
        if self._signal:
            self._signal.cancel()

    async def run(self, *prompts: UserMessage, signal: CancelSignal | None = None) -> Outcome:
        """Run the loop on these prompts until it ends, sending each event to the listeners.

        A caller that has a signal of its own passes it, so that one signal stops all its work.
        """
        if self._signal:
            raise RuntimeError("A run is in progress: steer it, or queue a follow-up.")
        opening, held = list(prompts), len(self._steering)

        def take_waiting(*, answered: bool) -> list[UserMessage]:
            queued = self._take_queued(answered=answered)
            taken = [*queued[:held], *opening, *queued[held:]]
            opening.clear()
            return taken

        self._signal = signal or CancelSignal()
        loop = run_loop(
            provider=self._provider,
            model=self._model,
            system=self._system,
            tools=self._tools,
            messages=self.messages,
            take_waiting=take_waiting,
            signal=self._signal,
            max_turns=self._max_turns,
            translate_call=self._translate_call,
        )
        try:
            async with aclosing(loop):
                async for event in loop:
                    self._emit(event)
        finally:
            self._signal = None
        assert isinstance(event, AgentEnd)
        return event.outcome

    def _take_queued(self, *, answered: bool) -> list[UserMessage]:
        """Remove and return all steering, or else one follow-up if the model has answered."""
        taken, self._steering = self._steering, []
        if answered and not taken and self._follow_ups:
            taken = [self._follow_ups.pop(0)]
        if taken:
            self._announce_queues()
        return taken

    def _announce_queues(self) -> None:
        self._emit(
            QueueUpdate(
                steering=tuple(message.content for message in self._steering),
                follow_up=tuple(message.content for message in self._follow_ups),
            )
        )

    def _emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)
