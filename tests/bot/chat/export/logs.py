"""Writes the messages of a run straight into a branch's log, so that no model is needed."""

from base64 import b64encode

from bot.agent.messages import AssistantMessage, Image, Text, ToolCall, ToolResult
from bot.branches.records import AcceptedMessage
from bot.branches.user_message import as_message
from bot.chat.export import export_branch
from bot.render.export.formats import ExportFormat
from bot.sessions.entries import MessageEntry
from tests.pictures import screenshot

PICTURE = Image(media_type="image/png", data=b64encode(screenshot((40, 30))).decode())


def add_message(branch, message, *sources):
    return branch.log.append(branch.name, MessageEntry(message=message, sources=sources)).id


def add_prompt(branch, text, *, speaker="alice", images=None, **more):
    said = AcceptedMessage(speaker=speaker, text=text, **more)
    return add_message(branch, as_message([said], images=images or {}), branch.accept(said))


def add_reply(branch, *parts, stop="stop"):
    parts = tuple(Text(text=part) if isinstance(part, str) else part for part in parts)
    return add_message(branch, AssistantMessage(content=parts, stop_reason=stop))


def add_tool_call(branch, name, output, *, ok=True, images=(), **arguments):
    """Add a call and its result. Every call has the same id, as with some vendors."""
    add_reply(branch, ToolCall(id="call", name=name, arguments=arguments), stop="tool_use")
    add_message(
        branch, ToolResult(tool_call_id="call", name=name, ok=ok, content=output, images=images)
    )


async def export_text(branch, form="markdown", limit=None):
    return (await export_branch(branch, ExportFormat(form), limit)).data.decode()
