"""The job that follows a review's run: it runs the findings' commands and the check."""

from bot.branches.branch import Branch
from bot.branches.proof import Prover
from bot.branches.reviews import (
    ReproductionRunner,
    ReviewMade,
    ReviewStarted,
    answer_of,
    findings_of,
    made_review,
    started_review,
)
from bot.chat.check_posts import CheckPost
from bot.chat.forge_audience import private_knowledge
from bot.chat.job_records import FinishReview, PostReview
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.proof import ask_about_hosts
from bot.chat.proposals import repository_of
from bot.chat.reviews.posting import NOT_FINISHED, follower_of, queue_note
from bot.chat.thread import Thread
from bot.coding.review import CheckedFinding, Finding, Reproduction, Review
from bot.forge.forges import Forges
from bot.phrases import plain
from bot.problem import Problem
from bot.render.page import Page
from bot.render.proof import proof_buttons
from bot.render.review import post_button, review_blocks
from bot.render.text.markdown import parse_plain

_WAITS_IN_CHAT = "The review is in the team's chat. It comes here once someone there confirms it."


async def finish_review(forges: Forges, thread: Thread, job: Job[FinishReview]) -> JobResult:
    """Wait for the review's run, and then make the review in a post of its own."""
    branch, started = thread.branch, started_review(thread.branch, job.spec.review)
    assert started
    await thread.queue.wait_for(started.prompt)
    if job.signal.is_pause:
        return Deferred()
    thread.queue.withdraw(started.prompt)
    answer, findings = answer_of(branch, started), findings_of(branch, started.review)
    is_complete = answer is not None and answer.outcome == "finished"
    if job.spec.posts and not is_complete:
        queue_note(thread, job, started.review, started.number, NOT_FINISHED)
    if not (is_complete or findings):
        return Done(f"The review was not finished. `!review {started.number}` starts it again.")
    post = CheckPost(thread, job, f"Review of pull request #{started.number}")
    is_due = job.spec.posts and is_complete
    private = private_knowledge(branch) if is_due else None
    posts = is_due and not private

    async def work() -> list[Page]:
        if (made := made_review(branch, started.review)) is None:
            review = await _observe(thread, job, post, started, findings)
            content = review.model_copy(update={"is_complete": is_complete})
            made = ReviewMade(review=started.review, content=content)
            with branch.log.together():
                branch.record(made)
                if posts:
                    spec = PostReview(review=started.review, number=started.number, by_rule=True)
                    thread.jobs.enqueue(branch, follower_of(job), spec)
                elif private:
                    queue_note(thread, job, started.review, started.number, _WAITS_IN_CHAT)
        review = made.content
        has_moved = await _has_moved(forges, branch, review)
        buttons = [] if posts else [post_button(started.review)]
        buttons += proof_buttons(review.proof) if review.proof else ()
        blocks = review_blocks(review, branch.secrets.mask, has_moved=has_moved)
        if private:
            blocks += parse_plain(f"This thread's review needs a click, since {private}.")
        return thread.sender.pages_of(blocks, *buttons)

    result = await post.follow(work)
    if is_due and isinstance(result, Done):  # this does nothing unless `work` failed or was stopped
        queue_note(thread, job, started.review, started.number, NOT_FINISHED)
    return result


async def _observe(
    thread: Thread,
    job: Job[FinishReview],
    post: CheckPost,
    started: ReviewStarted,
    findings: list[Finding],
) -> Review:
    """Run the findings' commands and the check. None of that uses the thread's own files."""
    checked = [
        CheckedFinding(finding=each, reproduction=await _reproduce(job, post, started, each))
        for each in findings
    ]
    checked.sort(key=lambda each: not each.reproduction.is_reproduced)
    proof, repo = None, thread.branch.repo
    if repo and repo.check:
        prover = Prover(post.runner(repo.check))
        proof = await prover.prove(started.base_files, started.head_files)
        await ask_about_hosts(thread, job, proof.hosts)
    return Review(
        number=started.number,
        commit=started.commit,
        merge_base=started.merge_base,
        since=started.since,
        findings=tuple(checked),
        proof=proof,
    )


async def _reproduce(
    job: Job[FinishReview], post: CheckPost, started: ReviewStarted, finding: Finding
) -> Reproduction:
    if not finding.command:
        return Reproduction(outcome="no_command")
    payer = job.requester.person.id
    runner = ReproductionRunner(
        job.branch, finding.command, work=job.id, payer=payer, on_progress=post.show
    )
    return await runner.reproduce(started, f"{plain(finding.path)}:{finding.line}")


async def _has_moved(forges: Forges, branch: Branch, review: Review) -> bool:
    """Return whether the pull request is known to be at another commit by now."""
    try:
        return (await repository_of(forges, branch).pull(review.number)).commit != review.commit
    except Problem:  # the review is shown all the same, and posting it will give the cause
        return False
