"""A run as its log has it: to show it again, or to go on after a crash."""

from collections.abc import Iterator
from itertools import dropwhile, takewhile

from bot.agent import events
from bot.agent.events import Event
from bot.agent.messages import AssistantMessage, Message, Text, ToolCall, ToolResult
from bot.branches.branch import Branch
from bot.branches.records import Answer, Resumed, RunStarted, ShellEnded
from bot.coding.calls import translate_call
from bot.sessions.entries import Entry, MessageEntry


def messages_of(branch: Branch, run: str) -> list[Message]:
    def goes_on(entry: Entry) -> bool:
        is_border = Answer.is_kind_of(entry) or RunStarted.is_kind_of(entry)
        return entry.id == run or not is_border

    entries = takewhile(goes_on, dropwhile(lambda entry: entry.id != run, branch.own_entries))
    return [entry.message for entry in entries if isinstance(entry, MessageEntry)]


def open_calls(messages: list[Message]) -> list[ToolCall]:
    """Those of the last reply that have no result."""
    results = [*takewhile(lambda message: message.role == "tool", reversed(messages))]
    reply = messages[-1 - len(results)] if len(messages) > len(results) else None
    return reply.tool_calls[len(results) :] if isinstance(reply, AssistantMessage) else []


def is_answer(message: Message) -> bool:
    """Whether the model had nothing more to say or to do."""
    if not isinstance(message, AssistantMessage):
        return False
    return message.stop_reason == "stop" and not message.tool_calls


def events_of(branch: Branch, run: str) -> Iterator[Event]:
    calls: dict[str, ToolCall] = {}
    for message in messages_of(branch, run):
        if isinstance(message, ToolResult):
            yield events.ToolExecutionStart(tool_call=calls[message.tool_call_id])
            yield events.ToolExecutionEnd(result=message)
            continue
        yield events.MessageEnd(message=message)
        if isinstance(message, AssistantMessage):
            calls = {call.id: translate_call(call) for call in message.tool_calls}
    if ended := shell_runs(branch).get(run):
        yield said_by_shell(ended)


def shell_runs(branch: Branch) -> dict[str, ShellEnded]:
    """How each of the branch's own `!sh` commands ended, by its run."""
    return {ended.run: ended for ended in branch.own(ShellEnded).values()}


def tries_of(branch: Branch, run: str) -> int:
    """Waiting for a turn is no try."""
    return 1 + [*branch.own(Resumed).values()].count(Resumed(run=run))


def said_by_shell(ended: ShellEnded) -> Event:
    shown = AssistantMessage(content=(Text(text=ended.text),), stop_reason="stop")
    return events.MessageEnd(message=shown)
