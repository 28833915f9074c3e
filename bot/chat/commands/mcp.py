"""The buttons under a question about an MCP call, and the job that makes an approved call."""

from bot.branches.branch import Branch
from bot.branches.mcp import require_offered
from bot.branches.records import AcceptedMessage
from bot.chat.events import ButtonEvent
from bot.chat.job_records import CallMcpTool, RunPrompt
from bot.chat.jobs import Done, Job
from bot.chat.mcp_questions import McpCallStep, McpDecision, McpQuestion, open_questions
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem

_LONGEST_RESULT = 20_000
_MAY_HAVE_RUN = "It may have run, and it is not repeated."


async def press_decision(
    request: Request, click: ButtonEvent, entry: str, *, approved: bool
) -> None:
    """Record a maintainer's decision, and queue the call if it is approved."""
    branch = request.require_thread().branch
    request.require_maintainer("decide on a call")
    if (question := open_questions(branch).get(entry)) is None:
        raise Problem("That call has already been decided.")
    name = f"`{question.tool}` on `{question.server}`"
    with request.transaction():
        branch.record(McpDecision(question=entry, approved=approved, by=click.author.id))
        if approved:
            request.enqueue(CallMcpTool(question=entry))
        else:
            branch.accept(request.as_accepted(f"I denied the call of {name}.", background=True))
    verb = "approved" if approved else "denied"
    request.replace_clicked_post(click, f"{click.author.name} {verb} one call of {name}.")


async def call_approved(thread: Thread, job: Job[CallMcpTool]) -> Done:
    """Make the call, unless an earlier process has begun it, and let the model go on."""
    branch, entry = thread.branch, job.spec.question
    question, steps = branch.own(McpQuestion)[entry], branch.own(McpCallStep).values()
    begun, over = (McpCallStep(question=entry, is_over=each) for each in (False, True))
    if over in steps:
        return Done()
    if begun in steps:
        outcome = f"forkbot went down during the call. {_MAY_HAVE_RUN}"
    else:
        require_offered(branch, question.server)
        branch.record(begun)
        await branch.commit()
        outcome = await _outcome_of(branch, question)
    result = AcceptedMessage(speaker=question.server, text=outcome, background=True, source="app")
    person = job.requester.person
    text = f"I approved the call of `{question.tool}`. Its outcome is quoted. Go on."
    with branch.log.together():
        branch.record(over)
        branch.accept(result)
        prompt = branch.accept(
            AcceptedMessage(speaker=person.name, speaker_id=person.id, text=text)
        )
        thread.jobs.enqueue(branch, job.event, RunPrompt(prompt=prompt))
    return Done()


async def _outcome_of(branch: Branch, question: McpQuestion) -> str:
    from bot.mcp.tools import text_and_files

    try:
        result = await branch.services.mcp.call(question.server, question.tool, question.arguments)
    except Problem as problem:
        return f"{problem} {_MAY_HAVE_RUN}"
    text, files = text_and_files(result)
    text = branch.secrets.mask(text)
    lines = ["The call failed:" if result.is_error else "The result:", text[:_LONGEST_RESULT]]
    if files or len(text) > _LONGEST_RESULT:
        lines.append("[The rest of the result is left out.]")
    return "\n".join(lines)
