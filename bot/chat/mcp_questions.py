"""Asks a thread to approve one call of an MCP tool, and keeps what came of that in the log."""

from dataclasses import replace

from bot.branches.branch import Branch
from bot.chat.events import ChatEvent
from bot.chat.job_records import PostMessage
from bot.chat.jobs import JobRunner
from bot.chat.sender import Sender
from bot.problem import Problem
from bot.render.page import Button
from bot.render.text.blocks import Code, Paragraph, Span
from bot.sessions.entries import Record
from bot.workspace.api import McpCall

_LONGEST_ARGUMENTS = 6000
_MOST_OPEN = 10


class McpQuestion(Record):
    """A call that waits for a maintainer. It belongs to the branch that asked, and to no fork."""

    kind = "mcp_question"
    server: str
    tool: str
    arguments: str


class McpDecision(Record):
    """A maintainer's answer to an `McpQuestion`. There is only one."""

    kind = "mcp_decision"
    question: str
    approved: bool
    by: str


class McpCallStep(Record):
    """An approved call is about to be made, or the model has been given its outcome."""

    kind = "mcp_call_step"
    question: str
    is_over: bool


def open_questions(branch: Branch) -> dict[str, McpQuestion]:
    decided = {each.question for each in branch.own(McpDecision).values()}
    return {key: each for key, each in branch.own(McpQuestion).items() if key not in decided}


def ask(branch: Branch, sender: Sender, jobs: JobRunner, event: ChatEvent, call: McpCall) -> None:
    """Post the question with the whole arguments, unless the same one is still open."""
    question = McpQuestion(server=call.server, tool=call.tool, arguments=call.arguments)
    waiting = open_questions(branch).values()
    if question in waiting:
        return
    if len(waiting) >= _MOST_OPEN:
        raise Problem(f"{_MOST_OPEN} calls already wait for approval in this thread.")
    if len(call.arguments) > _LONGEST_ARGUMENTS:
        raise Problem(f"People can approve at most {_LONGEST_ARGUMENTS:,} characters of arguments.")
    text = f"May I call {call.tool} on {call.server} once? An undo cannot take it back."
    # This is the same JSON, with nothing that could end the code block.
    shown = Code(call.arguments.replace("`", "\\u0060"))
    with branch.log.together():
        entry = branch.record(question)
        buttons = Button("Run once", f"mcp_run:{entry}"), Button("Deny", f"mcp_deny:{entry}")
        *pages, last = sender.pages_of([Paragraph((Span(text),)), shown], *buttons)
        last = replace(last, mention=None if event.author.bot else event.author.id)
        jobs.enqueue(branch, event, PostMessage(pages=(*pages, last)))
