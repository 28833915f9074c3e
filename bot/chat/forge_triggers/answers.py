"""The job that takes a run's answer back to the forge, or says there why it has none.

The cause of a failure stays in the thread, since it may name what only the team should know.
"""

from bot.agent.messages import AssistantMessage
from bot.branches.branch import Branch
from bot.branches.records import Answer, AnswerChanges
from bot.branches.run_log import messages_of
from bot.chat.forge_audience import private_knowledge
from bot.chat.forge_comments import offer_comment, queue_comment
from bot.chat.job_records import AnswerOnForge, JobQueued, JobRunStarted, RunPrompt
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.records import RunEnded
from bot.chat.thread import Thread
from bot.problem import Problem
from bot.render.forge_text import inert_markdown
from bot.sessions.entries import Record

_HELD = "My answer is in the team's chat. It comes here once someone there confirms it."
_WHY_HELD = (
    "I have not posted this answer, because {}. On the forge, I say only that it waits here."
)
_UNPUSHED = "*My changes are not pushed. A person can push them from the team's chat.*"
_NOT_RUN = "I did not get to this, because the run before it failed or was stopped. Ask again."
_STOPPED = "I was stopped before I had an answer."
_WITHHELD = "I was stopped before I could post my answer."
_NO_BUDGET = "I had to stop, because today's budget is used up. Ask again after 00:00 UTC."
_CAPPED = "I had to stop at the limit of one run. Mention me to have me go on."
_FAILED = "My run failed. The cause is in the team's chat. Mention me to try again."
_NO_WORDS = "I have finished, and have nothing to add."


class ForgeAnswered(Record):
    """What goes back to the forge for a prompt has been queued."""

    kind = "forge_answered"
    prompt: str


async def answer_on_forge(thread: Thread, job: Job[AnswerOnForge]) -> JobResult:
    """Wait for the prompt's run, and queue one comment that answers it."""
    branch, spec = thread.branch, job.spec
    if ForgeAnswered(prompt=spec.prompt) in branch.own(ForgeAnswered).values():
        return Done()
    await thread.queue.wait_for(spec.prompt)
    if thread.tasks.is_shutting_down:
        return Deferred()
    async with branch.busy:  # the run is still measuring what it has changed
        ending = _ending_of(branch, spec.prompt)
    with branch.log.together():
        branch.record(ForgeAnswered(prompt=spec.prompt))
        if ending is None or ending.outcome == "stopped":
            thread.queue.withdraw(spec.prompt)
        if ending is None or ending.outcome != "finished":
            _comment(thread, job, _why_no_answer(branch, job.requester.person.id, ending))
        elif job.stop_note:
            thread.jobs.post_message(branch, job.event, job.stop_note)
            _comment(thread, job, _WITHHELD, is_notice=True)
        else:
            _queue_answer(thread, job, ending.run)
    return Done()


def _ending_of(branch: Branch, prompt: str) -> RunEnded | None:
    """Return how a prompt's run has ended, or None if it has had none."""
    jobs = branch.own(JobQueued).values()
    names = {q.name for q in jobs if isinstance(q.job, RunPrompt) and q.job.prompt == prompt}
    runs = {each.run for each in branch.own(JobRunStarted).values() if each.name in names}
    endings = (each for each in branch.own(RunEnded).values() if each.run in runs)
    unrecorded = (RunEnded(run=run, outcome="failed") for run in runs)
    return next(endings, None) or next(unrecorded, None)


def _queue_answer(thread: Thread, job: Job[AnswerOnForge], run: str) -> None:
    """Queue the model's last reply, or show it for a click if the thread knows too much."""
    branch, spec = thread.branch, job.spec
    replies = [each for each in messages_of(branch, run) if isinstance(each, AssistantMessage)]
    text = branch.secrets.mask(replies[-1].text).strip() if replies else ""
    if text and (knowledge := private_knowledge(branch)):
        thread.jobs.post_message(branch, job.event, _WHY_HELD.format(knowledge))
        offer_comment(
            thread, job.event, spec.number, text, is_issue=spec.is_issue, reply_to=spec.reply_to
        )
        _comment(thread, job, _HELD, is_notice=True)
        return
    answer = branch.answer_to(run)
    changes = (each for each in branch.own(AnswerChanges).values() if each.answer == answer)
    notes = [_UNPUSHED] if any(each.change.files for each in changes) else []
    _comment(thread, job, "\n\n".join([inert_markdown(text) or _NO_WORDS, *notes]))


def _why_no_answer(branch: Branch, payer: str, ending: RunEnded | None) -> str:
    if ending is None:
        return _NOT_RUN
    if ending.outcome != "failed":
        return _STOPPED
    try:
        branch.services.ledger.check(payer)
    except Problem:
        return _NO_BUDGET
    is_capped = any(each.capped for each in branch.own(Answer).values() if each.run == ending.run)
    return _CAPPED if is_capped else _FAILED


def _comment(
    thread: Thread, job: Job[AnswerOnForge], body: str, *, is_notice: bool = False
) -> None:
    spec = job.spec
    queue_comment(
        thread,
        job.event,
        spec.number,
        body,
        is_issue=spec.is_issue,
        reply_to=spec.reply_to,
        is_notice=is_notice,
    )
