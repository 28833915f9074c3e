"""Reads a run back from the log, in order to show it again or to resume it after a restart."""

from collections.abc import Iterator
from itertools import dropwhile, takewhile

from bot.agent import events
from bot.agent.events import Event
from bot.agent.messages import AssistantMessage, Message, Text, ToolCall, ToolResult
from bot.branches.branch import Branch
from bot.branches.records import Answer, RunResumed, RunStarted, ShellBegun, ShellEnded
from bot.coding.calls import translate_call
from bot.sessions.entries import BranchSummary, Entry, MessageEntry


def messages_of(branch: Branch, run: str) -> list[Message]:
    """Return the messages that a run has logged."""

    def is_in_run(entry: Entry) -> bool:
        ends_run = Answer.is_kind_of(entry) or RunStarted.is_kind_of(entry)
        return entry.id == run or not ends_run

    entries = takewhile(is_in_run, dropwhile(lambda entry: entry.id != run, branch.own_entries))
    return [entry.message for entry in entries if isinstance(entry, MessageEntry)]


def open_calls(messages: list[Message]) -> list[ToolCall]:
    """Return the tool calls of the last reply that have no result."""
    results = [*takewhile(lambda message: message.role == "tool", reversed(messages))]
    reply = messages[-1 - len(results)] if len(messages) > len(results) else None
    return reply.tool_calls[len(results) :] if isinstance(reply, AssistantMessage) else []


def is_answer(message: Message) -> bool:
    """Return whether the message is a complete reply with no tool call, which ends a run."""
    if not isinstance(message, AssistantMessage):
        return False
    return message.stop_reason == "stop" and not message.tool_calls


def events_of(branch: Branch, run: str) -> Iterator[Event]:
    """Yield the events that show a logged run's messages and tool calls."""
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
        yield shell_output_event(ended)


def last_model_answer(branch: Branch) -> Answer | None:
    """Return the latest answer on the branch's path that is neither a `!sh` nor an adoption."""
    answers, answer = branch.answers, None
    for entry in reversed(branch.path):
        if entry.id in answers:
            answer = answers[entry.id]
        elif isinstance(entry, BranchSummary) or ShellBegun.is_kind_of(entry):
            answer = None
        elif answer and entry.id == answer.run:
            return answer
    return None


def shell_runs(branch: Branch) -> dict[str, ShellEnded]:
    """Return how each of the branch's own `!sh` commands ended, by the id of its run."""
    return {ended.run: ended for ended in branch.own(ShellEnded).values()}


def tries_of(branch: Branch, run: str) -> int:
    """Return how often a run has been tried. A resumed run counts only once it has got a slot."""
    return 1 + [*branch.own(RunResumed).values()].count(RunResumed(run=run))


def shell_output_event(ended: ShellEnded) -> Event:
    """Return the event that shows the output of a `!sh` command as if it were a reply."""
    shown = AssistantMessage(content=(Text(text=ended.text),), stop_reason="stop")
    return events.MessageEnd(message=shown)
