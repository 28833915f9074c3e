"""Asks a thread to approve one call of an MCP tool, and keeps what came of that in the log.

All these records are facts about the outside. They belong to the branch that asked and to no
fork, and an undo does not take them back.
"""

import json
from dataclasses import replace

from bot.branches.branch import Branch
from bot.chat.events import ChatEvent
from bot.chat.job_records import PostMessage
from bot.chat.jobs import JobRunner
from bot.chat.sender import Sender
from bot.problem import Problem
from bot.render.page import Button
from bot.render.text.blocks import Code
from bot.render.text.markdown import parse_plain
from bot.sessions.entries import Record
from bot.workspace.api import McpCall

_LONGEST_ARGUMENTS = 10_000
_MOST_OPEN = 10


class McpQuestion(Record):
    """A call that waits for a maintainer."""

    kind = "mcp_question"
    server: str
    tool: str
    arguments: str

    @property
    def subject(self) -> str:
        return f"`{self.tool}` on `{self.server}`"


class McpDecision(Record):
    """A maintainer's answer to an `McpQuestion`. There is only one."""

    kind = "mcp_decision"
    question: str
    approved: bool
    by: str


class McpCallBegun(Record):
    """An approved call is about to be made. Once this is on disk, it is never made again."""

    kind = "mcp_call_begun"
    question: str


class McpCallEnded(Record):
    """The thread and the model have been told what came of an approved call."""

    kind = "mcp_call_ended"
    question: str


def open_question(branch: Branch, entry: str) -> McpQuestion:
    """Return a question that can still be decided, or raise a `Problem` that says why not."""
    if (question := branch.own(McpQuestion).get(entry)) is None:
        raise Problem("That question is not this thread's.")
    if any(each.question == entry for each in branch.own(McpDecision).values()):
        raise Problem("That call has already been decided.")
    if entry not in branch.path.records(McpQuestion):
        raise Problem("The work that asked for that call has been undone.")
    return question


def ask(branch: Branch, sender: Sender, jobs: JobRunner, event: ChatEvent, call: McpCall) -> None:
    """Post the question with the whole arguments, unless the same call is still under way."""
    question = McpQuestion(server=call.server, tool=call.tool, arguments=call.arguments)
    if question in (under_way := _under_way(branch)):
        return
    if len(under_way) >= _MOST_OPEN:
        raise Problem(f"{_MOST_OPEN} calls already wait for approval in this thread.")
    if len(call.arguments) > _LONGEST_ARGUMENTS:
        raise Problem(f"People can approve at most {_LONGEST_ARGUMENTS:,} characters of arguments.")
    heading = parse_plain(f"I would like to call {question.subject} with:")
    arguments = sender.pages_of([*heading, Code(_with_all_visible(call.arguments))])
    text = f"May I call {question.subject} once, as above? An undo cannot take it back."
    if _was_made_before(branch, question):
        text += " The very same call has already been made in this session."
    with branch.log.together():
        entry = branch.record(question)
        buttons = Button("Run once", f"mcp_run:{entry}"), Button("Deny call", f"mcp_deny:{entry}")
        # The decision replaces this last post, and the arguments stay above it.
        [last] = sender.pages(branch.secrets, text, *buttons)
        pages = (*arguments, replace(last, mention=event.author.mention))
        jobs.enqueue(branch, event, PostMessage(pages=pages))


def _under_way(branch: Branch) -> list[McpQuestion]:
    """Return the questions that wait for a decision, or for their approved call to end."""
    approved = {each.question: each.approved for each in branch.own(McpDecision).values()}
    ended = {each.question for each in branch.own(McpCallEnded).values()}
    on_path = branch.path.records(McpQuestion)
    return [
        question
        for entry, question in branch.own(McpQuestion).items()
        if approved.get(entry, entry in on_path) and entry not in ended
    ]


def _was_made_before(branch: Branch, question: McpQuestion) -> bool:
    session = branch.log.tree.everything
    asked = session.records(McpQuestion)
    return any(asked[each.question] == question for each in session.records(McpCallBegun).values())


def _with_all_visible(arguments: str) -> str:
    """Return the same JSON, with an escape for each character that could hide or reorder text."""
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in arguments)
