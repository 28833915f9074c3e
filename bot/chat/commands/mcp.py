"""The buttons under a question about an MCP call, and the job that makes an approved call."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

from bot.branches import files
from bot.branches.attachments import store_attachment
from bot.branches.branch import Branch
from bot.branches.records import AcceptedMessage, AttachedFile
from bot.chat.events import ButtonEvent
from bot.chat.job_records import CallMcpTool, RunPrompt
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.mcp_questions import (
    McpCallBegun,
    McpCallEnded,
    McpDecision,
    McpQuestion,
    open_question,
)
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem
from bot.render.phrases import clip, one_line
from bot.workspace.api import McpCall

_LONGEST_RESULT = 20_000
_LONGEST_CAUSE = 300
_MOST_FILES = 10
_MAY_HAVE_RUN = "may have been made, and is not repeated"


@dataclass(frozen=True)
class _Outcome:
    """What came of an approved call."""

    verdict: str
    """The end of a sentence about the call."""
    text: str
    """Its result or, if it has none, the cause."""
    is_result: bool = False
    files: tuple[tuple[str, bytes], ...] = ()


async def press_decision(
    request: Request, click: ButtonEvent, entry: str, *, approved: bool
) -> None:
    """Record a maintainer's decision, and queue the call if it is approved."""
    branch = request.require_thread().branch
    request.require_maintainer("decide on a call")
    subject = open_question(branch, entry).subject
    with request.transaction():
        branch.record(McpDecision(question=entry, approved=approved, by=click.author.id))
        if approved:
            request.enqueue(CallMcpTool(question=entry))
        else:
            branch.accept(request.as_accepted(f"I denied the call of {subject}.", background=True))
    verb = "approved" if approved else "denied"
    request.replace_clicked_post(click, f"{click.author.name} {verb} one call of {subject}.")


async def call_approved(thread: Thread, job: Job[CallMcpTool]) -> JobResult:
    """Make the call, unless an earlier process has begun it. Then tell the thread and the model."""
    branch, entry = thread.branch, job.spec.question
    if McpCallEnded(question=entry) in branch.own(McpCallEnded).values():
        return Done()
    thread.last_requester = thread.last_requester or job.event
    outcome = None
    if not _has_begun(branch, entry):
        with job.signal.scope():
            await thread.wait_until_current()
            outcome = await _make_call(branch, entry)
    if outcome is None and job.signal.is_pause:
        return Deferred()
    if outcome is None:
        verdict = _MAY_HAVE_RUN if _has_begun(branch, entry) else "was not made"
        outcome = _Outcome(verdict, job.stop_note or "forkbot was restarted during it.")
    await _report(thread, job, outcome)
    return Done()


def _has_begun(branch: Branch, entry: str) -> bool:
    return McpCallBegun(question=entry) in branch.own(McpCallBegun).values()


async def _make_call(branch: Branch, entry: str) -> _Outcome:
    from bot.branches.mcp_calls import find_tool, make_call

    question, servers = branch.own(McpQuestion)[entry], branch.services.mcp
    call = McpCall(question.server, question.tool, question.arguments)
    settings = servers.settings.get(call.server) if servers else None
    try:
        async with AsyncExitStack() as stack:
            if settings and settings.runs_in_workspace:  # it may change the files
                await stack.enter_async_context(branch.locked_for_change())
                await (await files.recovered_workspace(branch)).prepare()
            await find_tool(branch, call)
            if entry not in branch.path.records(McpQuestion):
                raise Problem("The work that asked for it has been undone.")
            branch.record(McpCallBegun(question=entry))
            await branch.commit()
            output = await make_call(branch, call)
    except Problem as problem:
        verdict = _MAY_HAVE_RUN if _has_begun(branch, entry) else "was not made"
        return _Outcome(verdict, branch.secrets.mask(str(problem)))
    if output.is_error:
        return _Outcome("failed", output.text, files=output.files)
    return _Outcome("was made", output.text, is_result=True, files=output.files)


async def _report(thread: Thread, job: Job[CallMcpTool], outcome: _Outcome) -> None:
    """Post the verdict, and give the model the outcome. Unless someone has stopped, it goes on."""
    branch, entry, person = thread.branch, job.spec.question, job.requester.person
    question = branch.own(McpQuestion)[entry]
    verdict = f"The call of {question.subject} {outcome.verdict}."
    cause = "" if outcome.is_result else f" {clip(one_line(outcome.text), _LONGEST_CAUSE)}"
    quoted = AcceptedMessage(
        speaker=question.server,
        text=clip(outcome.text, _LONGEST_RESULT),
        files=await _stored_files(branch, outcome),
        background=True,
        source="app",
    )
    said = AcceptedMessage(
        speaker=person.name,
        speaker_id=person.id,
        text=f"I approved it. {verdict}{'' if job.stop_note else ' Go on.'}",
        background=bool(job.stop_note),
    )
    with branch.log.together():
        branch.record(McpCallEnded(question=entry))
        thread.jobs.post_message(branch, job.event, verdict + cause)
        branch.accept(quoted)
        prompt = branch.accept(said)
        if not job.stop_note:
            thread.jobs.enqueue(branch, job.event, RunPrompt(prompt=prompt))


async def _stored_files(branch: Branch, outcome: _Outcome) -> tuple[AttachedFile, ...]:
    """Keep the result's files as attachments, and its text too if that is long."""
    whole_text = [(".txt", outcome.text.encode())] if len(outcome.text) > _LONGEST_RESULT else []
    found, stored = [*whole_text, *outcome.files], []
    for suffix, content in found[:_MOST_FILES]:
        name = f"result{suffix}"
        try:
            stored.append(await store_attachment(branch, name, content))
        except Problem as problem:
            stored.append(AttachedFile(name=name, size=len(content), trouble=f"is lost: {problem}"))
    if found[_MOST_FILES:]:
        stored.append(AttachedFile(name="the rest", trouble="is left out, as it is too many files"))
    return tuple(stored)
