"""The agent loop: ask the model, run the tools that it calls, and ask again."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from typing import Protocol

from bot.agent import events
from bot.agent.events import Event
from bot.agent.messages import (
    AssistantMessage,
    Message,
    Reminder,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from bot.agent.provider import AFTER_A_REFUSAL, Provider, ProviderStream
from bot.agent.repeats import RepeatGuard
from bot.agent.reply_check import Defect, find_defect
from bot.agent.signal import CancelSignal
from bot.agent.tools import Progress, Tool

EventStream = AsyncGenerator[Event, None]

_CUT_SHORT = {
    "error": "The model's reply ended early. Ask again.",
    "length": "The reply was cut off at the model's length limit. Ask it to go on.",
    "refusal": f"The model refused this. {AFTER_A_REFUSAL}",
}


class TakeWaiting(Protocol):
    """The callback through which the loop collects the prompts that wait."""

    def __call__(self, *, answered: bool) -> Sequence[UserMessage]:
        """Remove and return the waiting prompts that should join the conversation now.

        `answered` says that the model has given its answer, which is what follow-ups wait for.
        """


async def run_loop(
    *,
    provider: Provider,
    model: str,
    system: str,
    tools: Sequence[Tool],
    messages: list[Message],
    take_waiting: TakeWaiting,
    signal: CancelSignal,
    max_turns: int,
    translate_call: Callable[[ToolCall], ToolCall],
) -> EventStream:
    """Run until the model has answered, appending to `messages`, which the caller owns.

    Each call runs as `translate_call` returns it, and stays in `messages` as the model wrote it.
    """
    yield events.AgentStart()
    failure: events.Error | None = None
    prompts = take_waiting(answered=False)
    reminder: Reminder | None = None
    repeats = RepeatGuard()
    turn = 0
    while turn < max_turns:
        turn += 1
        yield events.TurnStart(turn=turn)
        for prompt in prompts:
            yield events.MessageStart(role="user")
            messages.append(prompt)
            yield events.MessageEnd(message=prompt)

        calls: list[ToolCall] = []
        response = provider.stream_response(
            model=model, system=system, messages=tuple(messages), tools=tools, signal=signal
        )
        may_retry, reminder = not reminder and turn < max_turns, None
        async with aclosing(_translate(response, tools, signal, may_retry)) as stream:
            async for event in stream:
                match event:
                    case Reminder():
                        reminder = event
                        continue
                    case events.MessageEnd(message=AssistantMessage() as reply):
                        messages.append(reply)
                        calls = reply.tool_calls
                    case events.Error():
                        failure = event
                yield event

        was_warned = repeats.is_repeating
        for call in map(translate_call, calls):
            if failure or signal.cancelled:
                break
            async with aclosing(_execute(call, tools, signal, repeats)) as stream:
                async for event in stream:
                    if isinstance(event, events.ToolExecutionEnd):
                        messages.append(event.result)
                    yield event
        yield events.TurnEnd(turn=turn)

        if failure or signal.cancelled:
            break
        prompts = take_waiting(answered=not (calls or reminder)) if turn < max_turns else ()
        if prompts:  # a person has spoken, so the count starts again
            repeats = RepeatGuard()
        elif calls and was_warned and repeats.reason_to_end:
            yield (failure := events.Error(message=repeats.reason_to_end, recoverable=True))
            break
        if reminder:
            prompts = [reminder, *prompts]
        if not calls and not prompts:
            break
    else:
        reason = f"The run reached its limit of {max_turns} turns. Ask it to go on."
        yield (failure := events.Error(message=reason, recoverable=True))
    yield events.AgentEnd(
        outcome="failed" if failure else "stopped" if signal.cancelled else "finished"
    )


async def _translate(
    response: ProviderStream, tools: Sequence[Tool], signal: CancelSignal, may_retry: bool
) -> AsyncGenerator[Event | Reminder, None]:
    """Frame a response with one `message_start` and one `message_end`, however it ends.

    After a reply with a defect comes a reminder for the next turn if `may_retry`, or else an error.
    """
    yield events.MessageStart(role="assistant")
    streamed: list[str] = []
    reply: AssistantMessage | None = None
    error: events.Error | None = None
    async with aclosing(response):
        async for item in response:
            match item:
                case AssistantMessage():
                    reply = item
                case events.Error():
                    error = item
                case events.MessageDelta():
                    streamed.append(item.delta)
                    yield item
                case events.Retry():
                    reply, streamed = None, []
                    yield item
                case events.ThinkingDelta():
                    yield item

    reply = reply or AssistantMessage(
        content=(Text(text="".join(streamed)),) if streamed else (),
        stop_reason="aborted" if signal.cancelled else "error",
    )
    if reply.stop_reason == "error" and signal.cancelled and not error:
        reply = reply.model_copy(update={"stop_reason": "aborted"})  # stopped before its retry
    if defect := find_defect(reply, tools):
        for ending in _reject(reply, defect, may_retry):
            yield ending
        return
    yield events.MessageEnd(message=reply)
    if reason := _CUT_SHORT.get(reply.stop_reason):
        yield error or events.Error(message=reason, recoverable=True)


def _reject(reply: AssistantMessage, defect: Defect, may_retry: bool) -> Iterator[Event | Reminder]:
    """End a reply as a failed one, which keeps it out of later requests."""
    failed = reply.model_copy(update={"stop_reason": "error"})
    if may_retry:
        yield events.Retry(attempt=2, max_attempts=2, delay_seconds=0, message=defect.cause)
        yield events.MessageEnd(message=failed.model_copy(update={"content": ()}))
        yield Reminder(content=defect.reminder)
    else:
        yield events.MessageEnd(message=failed)
        yield events.Error(message=f"{defect.cause} {defect.remedy}", recoverable=True)


async def _execute(
    call: ToolCall, tools: Sequence[Tool], signal: CancelSignal, repeats: RepeatGuard
) -> EventStream:
    """Run one call. It always ends in a result, so that the model can read what went wrong."""
    yield events.ToolExecutionStart(tool_call=call)
    result = ToolResult.failed(call, "Stopped before it finished. It may have run in part.")
    try:
        tool = next((tool for tool in tools if tool.name == call.name), None)
        if tool is None:
            names = ", ".join(tool.name for tool in tools)
            raise LookupError(f"There is no tool named {call.name}. The tools are: {names}.")
        if call.arguments is None:
            raise ValueError("The arguments were not a valid JSON object, so nothing ran.")
        async with aclosing(signal.guard(tool.execute(call.arguments))) as stream:
            async for item in stream:
                if isinstance(item, Progress):
                    yield events.ToolExecutionUpdate(tool_call_id=call.id, output=item.output)
                else:
                    result = ToolResult(
                        tool_call_id=call.id,
                        name=call.name,
                        ok=item.ok,
                        content=item.content,
                        images=item.images,
                    )
    except Exception as error:
        result = ToolResult.failed(call, _reason(error))
    yield events.ToolExecutionEnd(result=repeats.noted(call, result))


def _reason(error: BaseException) -> str:
    """Return an exception's text for the model to read."""
    if isinstance(error, BaseExceptionGroup):  # its own text only counts what is in it
        return "\n".join(map(_reason, error.exceptions))
    return str(error) or type(error).__name__
