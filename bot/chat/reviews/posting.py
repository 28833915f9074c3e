"""The job that posts a review on its pull request, once however often it is tried."""

from functools import partial

from bot.branches.reviews import ReviewPosted, made_review, posted_review
from bot.chat.forge_comments import patiently
from bot.chat.job_records import JobQueued, JobSpec, PostReview, Requester
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.proposals import repository_of
from bot.chat.thread import Thread
from bot.forge.forges import Forges
from bot.forge.items import NewLineComment
from bot.forge.posting import comment_once, review_once
from bot.forge.repository import Repository
from bot.problem import explain
from bot.render.review import finding_markdown, post_button, summary_markdown
from bot.render.text.blocks import Link, MessageText

NOT_FINISHED = "forkbot could not finish this review. Its thread in chat has the cause."


def follower_of(job: Job[JobSpec]) -> Requester:
    """Return the requester of a job that follows this one. No edit of a message concerns it."""
    return job.requester.model_copy(update={"post": None})


def queue_note(thread: Thread, job: Job[JobSpec], review: str, number: int, note: str) -> None:
    """Have the pull request told why a review will not come, unless it gets an answer already."""
    queued = (each.job for each in thread.branch.own(JobQueued).values())
    if any(isinstance(each, PostReview) and each.review == review for each in queued):
        return
    spec = PostReview(review=review, number=number, by_rule=True, note=note)
    thread.jobs.enqueue(thread.branch, follower_of(job), spec)


async def post_review(forges: Forges, thread: Thread, job: Job[PostReview]) -> JobResult:
    """Post the review. If the forge refuses, the thread gets the cause and the button again."""
    spec = job.spec
    try:
        with job.signal.scope():
            await thread.branch.commit()  # or a power cut could bring another in its place
            repository = repository_of(forges, thread.branch)
            post = partial(_post_note if spec.note else _post, repository, job)
            return Done(await patiently(thread, job, post))
    except Exception as error:
        if spec.note:
            return Done(f"I could not say so on pull request #{spec.number}. {explain(error)}")
        text = f"⚠️ I could not post the review. It is kept. {explain(error)}"
        thread.jobs.post_message(thread.branch, job.event, text, post_button(spec.review))
        return Done()
    return Deferred() if job.signal.is_pause else Done(job.stop_note)


async def _post_note(repository: Repository, job: Job[PostReview]) -> None:
    pull = await repository.pull(job.spec.number)
    await comment_once(repository.forge, pull, job.spec.note, f"{_key(job)}.note")


async def _post(repository: Repository, job: Job[PostReview]) -> MessageText:
    branch, made = job.branch, made_review(job.branch, job.spec.review)
    assert made
    review, mask = made.content, branch.secrets.mask
    pull = await repository.pull(review.number)
    # Masking misses a secret that a command prints in another form, and nobody has read this.
    with_output = not (job.spec.by_rule and branch.repo and branch.repo.env)
    comments = [
        NewLineComment(
            path=each.finding.path,
            line=each.finding.line,
            body=finding_markdown(each, mask, with_output=with_output),
        )
        for each in review.findings
    ]
    body = summary_markdown(review, mask)
    url = await review_once(repository.forge, pull, review.commit, body, comments, _key(job))
    if not posted_review(branch, made.review):
        branch.record(ReviewPosted(**dict(made), pull=pull.url, url=url))
        await branch.commit()  # the next review may be another thread's
    who = "I" if job.spec.by_rule else job.requester.person.name
    has_moved = pull.commit != review.commit
    moved = " It has moved on from that commit, so the review is one comment." * has_moved
    return f"{who} posted ", Link("the review", url), f" on pull request #{pull.number}.{moved}"


def _key(job: Job[PostReview]) -> str:
    return f"review-{job.branch.log.id}-{job.spec.review}"
