"""The table of job handlers. A new kind of job is a spec in `job_records.py` and a row here.

`HandleEvent` has no row, because the intake handles events itself, in each thread's order.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from bot.chat.access import Access
from bot.chat.bisect import bisect_answers
from bot.chat.commands import changes, mcp, model, reviews
from bot.chat.commands.threads import post_export
from bot.chat.forge_comments import post_comments
from bot.chat.job_records import (
    AnswerOnForge,
    BisectAnswers,
    CallMcpTool,
    CompactConversation,
    CompareForks,
    FinishReview,
    JobSpec,
    LinkBack,
    MarkReady,
    OpenThread,
    PostAnswer,
    PostComments,
    PostDiff,
    PostExport,
    PostMessage,
    PostReview,
    ProveAnswer,
    ProvePull,
    ProveThread,
    PushCommits,
    ReloadInstructions,
    RunPrompt,
    RunRace,
    RunShell,
    StartReview,
    TrySetup,
)
from bot.chat.jobs import Done, Handler, Job, JobResult
from bot.chat.proof import prove_answer, prove_thread
from bot.chat.pull_proof import prove_pull
from bot.chat.push import push_commits
from bot.chat.races import compare_forks, run_race
from bot.chat.records import Posted
from bot.chat.related_proposals import link_back
from bot.chat.runs import post_answer, run_in_turn
from bot.chat.setup_trials import try_setup
from bot.chat.thread import Thread
from bot.chat.threads import Threads
from bot.forge.forges import Forges
from bot.telemetry import log_context

ThreadHandler = Callable[[Thread, Job[Any]], Awaitable[JobResult]]


def job_handlers(threads: Threads, access: Access, forges: Forges) -> dict[type[JobSpec], Handler]:
    """Return the handler for each kind of job."""

    def in_thread(handler: ThreadHandler, *, counts_try: bool = False) -> Handler:
        return Handler(partial(_run_in_thread, threads, handler), counts_try)

    return {
        OpenThread: Handler(threads.open),
        PostMessage: in_thread(_post_message),
        RunPrompt: in_thread(run_in_turn),
        RunShell: in_thread(run_in_turn),
        CallMcpTool: in_thread(mcp.call_approved),
        PostAnswer: in_thread(post_answer),
        RunRace: in_thread(run_race),
        CompareForks: in_thread(compare_forks),
        ProveAnswer: in_thread(prove_answer),
        ProveThread: in_thread(prove_thread),
        BisectAnswers: in_thread(bisect_answers),
        TrySetup: in_thread(try_setup),
        ProvePull: in_thread(partial(prove_pull, forges)),
        StartReview: in_thread(partial(reviews.start, forges)),
        FinishReview: in_thread(partial(reviews.finish, forges)),
        PostReview: in_thread(partial(reviews.post, forges), counts_try=True),
        PushCommits: in_thread(partial(push_commits, access, forges)),
        PostComments: in_thread(partial(post_comments, forges), counts_try=True),
        AnswerOnForge: in_thread(_answer_on_forge),
        MarkReady: in_thread(partial(changes.mark_ready, forges), counts_try=True),
        LinkBack: in_thread(_link_back),
        PostDiff: in_thread(changes.post_diff, counts_try=True),
        PostExport: in_thread(post_export, counts_try=True),
        CompactConversation: in_thread(model.compact_conversation, counts_try=True),
        ReloadInstructions: in_thread(model.reload_instructions, counts_try=True),
    }


async def _run_in_thread(threads: Threads, handler: ThreadHandler, job: Job[JobSpec]) -> JobResult:
    """Call a handler once the job's thread is open. If it cannot be opened, the job is over."""
    if (thread := await threads.once_open(job.branch)) is None:
        return Done()
    with log_context(thread=thread.place.thread):
        return await handler(thread, job)


async def _answer_on_forge(thread: Thread, job: Job[AnswerOnForge]) -> JobResult:
    from bot.chat.forge_triggers.answers import answer_on_forge  # most bots do without it

    return await answer_on_forge(thread, job)


async def _link_back(thread: Thread, job: Job[LinkBack]) -> Done:
    return await link_back(thread.jobs, job, thread.sender.platform.link(thread.place))


async def _post_message(thread: Thread, job: Job[PostMessage]) -> Done:
    posts = await thread.sender.post_all(thread.place, job.spec.pages, job.id, job.tried)
    if job.spec.pages[-1].buttons:  # it asks something, so a reply to it needs no mention
        for post in posts:
            thread.branch.record(Posted(run=job.id, post=post))
    return Done()
