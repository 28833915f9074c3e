"""The job that proves a pushed commit, and writes the proof into the thread's pull request."""

from functools import partial

import anyio

from bot.branches.branch import Branch
from bot.branches.checks import SavedFiles, check_of
from bot.branches.proof import Prover, checks_answers
from bot.branches.push import is_theirs, last_pushed
from bot.branches.pushed_files import files_of_commit
from bot.branches.records import CommitPacked, PullClosed
from bot.chat.check_posts import CheckPost
from bot.chat.job_records import JobSpec, ProveAnswer, ProvePull
from bot.chat.jobs import Job, JobResult
from bot.chat.proof import ask_about_hosts
from bot.chat.pull_requests import ThreadPulls
from bot.chat.records import Following
from bot.chat.thread import Thread
from bot.coding.proof import CheckProgress, Proof
from bot.forge.forges import Forges
from bot.forge.items import ProofPart, PullRequest
from bot.problem import Problem, explain
from bot.render.page import Page
from bot.render.proof import proof_buttons, proof_report
from bot.render.pull_request import proof_table

_SUPERSEDED = "A later push has taken the place of this one."
_HEAD_WAITS = (0, 1, 2, 4)
"""The seconds before each look at the head. A pull request follows a push only after a moment."""


def queue_pull_proof(thread: Thread, job: Job[JobSpec], pull: PullRequest, commit: str) -> None:
    """Queue the proof of a commit that the thread has pushed, unless it is there or on its way."""
    branch, spec = thread.branch, ProvePull(number=pull.number, commit=commit)
    packed = (each for each in branch.own(CommitPacked).values() if each.commit == commit)
    # Nobody has asked forkbot to write in the description of someone else's pull request.
    is_ours = any(not is_theirs(branch, each.git_branch) for each in packed)
    is_shown = pull.proof is not None and pull.proof.commit == commit
    is_queued = any(each.spec.commit == commit for each in _unstopped(thread))
    if checks_answers(branch) and is_ours and not (is_shown or is_queued):
        # With no post, an edit of the message that asked for the push is no edit of this job's.
        thread.jobs.enqueue(branch, job.requester.model_copy(update={"post": None}), spec)


def proof_of_last_push(branch: Branch) -> ProvePull | None:
    """Return the job for the last push, if it has the latest answer and an open pull request."""
    packed, following = last_pushed(branch), branch.own_entries.latest(Following)
    if not (packed and following and following.git_branch == packed.git_branch):
        return None
    is_over = any(each.pull == following.key() for each in branch.own(PullClosed).values())
    if is_over or is_theirs(branch, packed.git_branch) or packed.answer != branch.latest_number:
        return None
    return ProvePull(number=following.number, commit=packed.commit, afresh=True)


async def withdraw_pull_proof(thread: Thread, pulls: ThreadPulls, pull: PullRequest | None) -> None:
    """Stop any proof in progress and take out the one that is shown, before the head moves.

    In this order, no crash leaves a proof under another commit.
    """
    thread.jobs.stop(_unstopped(thread), _SUPERSEDED)
    if pull is None:
        return
    try:
        await pulls.repository.remove_proof(pull.number)
    except Problem as problem:
        raise Problem(
            f"The last commit's proof must first be taken out of pull request #{pull.number}. "
            f"{problem}"
        ) from None


def _unstopped(thread: Thread) -> list[Job[ProvePull]]:
    return [each for each in thread.jobs.active(thread.branch, ProvePull) if not each.stop_note]


async def prove_pull(forges: Forges, thread: Thread, job: Job[ProvePull]) -> JobResult:
    """Prove all that the thread has changed as of a commit, in a post and in the pull request."""
    heading = f"Proof of commit `{job.spec.commit[:12]}` for pull request #{job.spec.number}"
    post = CheckPost(thread, job, heading)

    async def work() -> list[Page]:
        proof = await _prove_commit(thread, job, post)
        await ask_about_hosts(thread, job, proof.hosts)
        try:
            outcome = await _publish(forges, thread, job.spec, proof)
        except Exception as error:
            again = f"`{'!prove' if job.spec.afresh else '!pr'}` tries again."
            outcome = f"⚠️ The pull request lacks this proof. {explain(error)}\n{again}"
        lines = [heading, *proof_report(proof), outcome]
        return thread.pages("\n".join(lines), *proof_buttons(proof))

    return await post.follow(work)


async def _prove_commit(thread: Thread, job: Job[ProvePull], post: CheckPost) -> Proof:
    branch, payer = thread.branch, job.requester.person.id
    runner = post.runner(check_of(branch), reuse=not job.spec.afresh)
    show_wait = partial(post.show, CheckProgress("Checking", runner.shown_command))
    for each in thread.jobs.active(branch, ProveAnswer):  # its runs may well be the ones needed
        show_wait()
        await each.work_ended.wait()
    pushed = await files_of_commit(branch, job.spec.commit, payer, show_wait)
    prover = Prover(runner)
    await prover.prove(SavedFiles(), pushed)
    return await prover.confirm_without_ignored_files(pushed)


async def _publish(forges: Forges, thread: Thread, spec: ProvePull, proof: Proof) -> str:
    """Write the proof into the pull request if that is still at its commit, and say what is so."""
    if proof.check == "not_checked":
        return "The pull request claims nothing."
    repository, start = ThreadPulls(forges, thread).repository, thread.branch.base
    assert start
    part = ProofPart(spec.commit, proof_table(proof, spec.commit, start.commit))
    for seconds in _HEAD_WAITS:
        await anyio.sleep(seconds)
        if await repository.show_proof(spec.number, part):
            return "The pull request shows this."
    return "The pull request is no longer at that commit, so it does not show this."
