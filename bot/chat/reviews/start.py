"""The job that finds what a review has to cover, checks that out, and queues the agent's run."""

from contextlib import suppress
from dataclasses import dataclass

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.push import record_pull_head
from bot.branches.records import AcceptedMessage
from bot.branches.reviews import ReviewMade, ReviewPosted, ReviewStarted, started_review
from bot.branches.secrets import check_before_masking, record_committed
from bot.branches.session_start import start_session
from bot.chat.check_posts import CheckPost
from bot.chat.events import ChatEvent
from bot.chat.job_records import (
    FinishReview,
    JobSpec,
    PostReview,
    Requester,
    RunPrompt,
    StartReview,
)
from bot.chat.jobs import Done, Job, JobResult, JobRunner
from bot.chat.prompt_context import from_forge
from bot.chat.proposals import repository_of
from bot.chat.reviews.checkout import check_out
from bot.chat.reviews.posting import NOT_FINISHED, follower_of, queue_note
from bot.chat.thread import Thread
from bot.coding.review import (
    NO_REPEATS,
    Finding,
    PatchDifference,
    Review,
    follow_up_instructions,
    instructions,
    patch_difference,
)
from bot.forge.forges import Forges
from bot.forge.items import PullRequest
from bot.forge.references import pull_reference
from bot.forge.repository import Repository
from bot.forge.text import shortened
from bot.git_urls import pull_ref
from bot.problem import Problem
from bot.render.page import Page
from bot.render.review import describe_subject
from bot.workspace.api import BranchChange

_MOST_EARLIER = 20  # reviews whose findings are not repeated
_LONGEST_PATCH = 20_000  # characters that the model is given of what is new


def queue_review(
    jobs: JobRunner,
    branch: Branch,
    source: ChatEvent | Requester,
    number: int,
    *,
    focus: str = "",
    posts: bool = False,
    in_full: bool = False,
) -> None:
    """Queue a review of a pull request in a branch's thread. The branch has its repository.

    A branch that has not begun starts on the pull request. `posts` needs a rule of the operator.
    """
    with branch.log.together():
        if not (branch.base or branch.was_prompted):
            branch.record(branch.target.model_copy(update={"ref": pull_ref(number)}))
        if not branch.title:
            branch.set_title_from(f"Review pull request #{number}")
        spec = StartReview(number=number, focus=focus, in_full=in_full, posts=posts)
        jobs.enqueue(branch, source, spec)


@dataclass(frozen=True)
class _Scope:
    """What a review is to cover."""

    commit: str
    change: BranchChange
    known: tuple[Finding, ...] = ()
    since: str | None = None
    """The commit of the last review, if its patch could be compared with the present one."""
    difference: PatchDifference | None = None


async def start_review(forges: Forges, thread: Thread, job: Job[StartReview]) -> JobResult:
    """Prepare a review, in a post that ends by saying what is reviewed, or why nothing is."""
    spec = job.spec

    async def work() -> list[Page]:
        if started := started_review(thread.branch, job.id):  # before a restart
            return _announcement(thread, started)
        await _wait_for_earlier_reviews(thread, job)
        async with thread.branch.locked_for_change():
            return await _start(repository_of(forges, thread.branch), thread, job)

    result = await CheckPost(thread, job, f"Review of pull request #{spec.number}").follow(work)
    if spec.posts and isinstance(result, Done) and not started_review(thread.branch, job.id):
        queue_note(thread, job, job.id, spec.number, NOT_FINISHED)
    return result


async def _wait_for_earlier_reviews(thread: Thread, job: Job[StartReview]) -> None:
    """Wait until they are over, since they decide what is new."""
    while True:
        starts = thread.jobs.active(thread.branch, StartReview)
        earlier: list[Job[JobSpec]] = [
            *starts[: starts.index(job)],
            *thread.jobs.active(thread.branch, FinishReview),
            *thread.jobs.active(thread.branch, PostReview),
        ]
        if not (ends := [each.work_ended for each in earlier if not each.work_ended.is_set()]):
            return
        await ends[0].wait()


async def _start(repository: Repository, thread: Thread, job: Job[StartReview]) -> list[Page]:
    branch, spec = thread.branch, job.spec
    thread.last_requester = job.event  # who is told of trouble with the clone
    pull = await repository.pull(spec.number)
    if pull.state != "open":
        raise Problem(f"It is {pull.state}, so there is nothing to review.")
    scope = await _find_scope(branch, pull, spec)
    if scope.change.patch == "":
        raise Problem("It changes no file, so there is nothing to review.")
    if scope.since and not scope.difference:
        nothing = f"Nothing is new since the review of commit `{scope.since[:12]}`."
        if spec.posts:
            queue_note(thread, job, job.id, pull.number, nothing)
        return thread.pages(f"{nothing} `!review {pull.number} all` reviews it afresh.")

    quotations = await repository.quote(pull_reference(pull.number, repository.settings))
    await files.check_sandbox(branch)
    base = branch.base or await start_session(branch)
    await record_committed(branch, base.url, scope.commit)
    await check_before_masking(branch, "\n".join(each.text for each in quotations))
    # As with `pr:`, what a bystander says is no part of the task.
    quotes = [from_forge(each, requested=not each.by_bystander) for each in quotations]
    record_pull_head(branch, pull.number, scope.commit)
    checkout = await check_out(branch, pull.number, scope.commit)
    how = instructions(pull.number, scope.commit, scope.change.merge_base, checkout.description)
    with branch.log.together():
        run = _accept_prompt(job, [*quotes, *_briefing(how, scope)])
        started = ReviewStarted(
            review=job.id,
            number=pull.number,
            commit=scope.commit,
            tree=scope.change.new_tree,
            merge_base=scope.change.merge_base,
            base_tree=scope.change.old_tree,
            since=scope.since,
            folder=checkout.folder,
            prompt=run.prompt,
            known=scope.known,
        )
        branch.record(started)
        for follower in (run, FinishReview(review=job.id, posts=spec.posts)):
            thread.jobs.enqueue(branch, follower_of(job), follower)
    return _announcement(thread, started)


def _announcement(thread: Thread, started: ReviewStarted) -> list[Page]:
    subject = describe_subject(started.commit, started.since)
    return thread.pages(f"Pull request #{started.number}: the agent reviews {subject}.")


async def _find_scope(branch: Branch, pull: PullRequest, spec: StartReview) -> _Scope:
    """Fetch the pull request, and compare its patch with the one that was last reviewed."""
    assert branch.repo
    workspaces, owner = branch.services.workspaces, files.owner_of(branch)
    url = files.url_of(branch, branch.base) if branch.base else branch.repo.url
    commit = (await workspaces.fetch(url, pull_ref(pull.number), owner)).commit
    if commit != pull.commit:  # a forge moves that ref only a moment after a push
        with suppress(Problem):
            commit = (await workspaces.fetch(url, pull.commit, owner)).commit
    change = await workspaces.branch_change(url, f"refs/heads/{pull.base}", commit)
    earlier = [] if spec.in_full else await _earlier_reviews(branch, pull, only_posted=spec.posts)
    known = tuple(each.finding for review in earlier for each in review.findings)
    last = next((review for review in reversed(earlier) if review.is_complete), None)
    if last and (last.commit, last.merge_base) == (commit, change.merge_base):
        return _Scope(commit, change, known, last.commit)
    if last and change.patch is not None:
        with suppress(Problem):  # a mirror that was made anew lacks a commit that was replaced
            old = await workspaces.branch_change(url, last.merge_base, last.commit)
            if old.patch is not None:
                difference = patch_difference(old.patch, change.patch)
                return _Scope(commit, change, known, last.commit, difference)
    return _Scope(commit, change, known)


async def _earlier_reviews(branch: Branch, pull: PullRequest, *, only_posted: bool) -> list[Review]:
    """Return the reviews that the readers of a new one have seen, oldest first.

    What another thread has not posted stays there, and the forge has seen only what was posted.
    An unfinished review counts only if it was posted, since the next one takes its place.
    """
    posted = await branch.registry.index.latest(ReviewPosted, f"{pull.url} ", _MOST_EARLIER)
    made = branch.inherited_entries.records(ReviewMade) | branch.own(ReviewMade)
    shown = [each for each in made.values() if each.content.is_complete]
    by_name = {each.review: each for each in [*posted, *([] if only_posted else shown)]}
    in_order = (each.content for each in sorted(by_name.values(), key=lambda each: each.time))
    return [each for each in in_order if each.number == pull.number][-_MOST_EARLIER:]


def _briefing(how: str, scope: _Scope) -> list[AcceptedMessage]:
    """Return the instructions, with what is new and what was found before as quotations."""
    rules, quotes = [how], {}
    if scope.since and scope.difference:
        rules.append(follow_up_instructions(scope.since))
        quotes["the hunks that are new"] = scope.difference.added
        quotes["the hunks that were reviewed and are gone"] = scope.difference.dropped
    if scope.known:
        rules.append(NO_REPEATS)
        listed = (f"{each.path}:{each.line}: {each.text}" for each in scope.known)
        quotes["the findings of earlier reviews"] = "\n".join(listed)
    return [
        *(_quotation(about, text) for about, text in quotes.items() if text),
        *(AcceptedMessage(speaker=None, text=rule, background=True) for rule in rules),
    ]


def _quotation(about: str, text: str) -> AcceptedMessage:
    return AcceptedMessage(
        speaker="the pull request",
        text=text,
        background=True,
        source="github",
        about=about,
        requested=True,
    )


def _accept_prompt(job: Job[StartReview], background: list[AcceptedMessage]) -> RunPrompt:
    """Record the prompt with its background, and return the job that gives it a run of its own."""
    branch, person, entries = job.branch, job.requester.person, []
    for said in background:
        text = shortened(branch.secrets.mask(said.text), _LONGEST_PATCH)
        entries.append(
            branch.accept(said.model_copy(update={"text": text, "belongs_to": "prompt"}))
        )
    task = f"Review pull request #{job.spec.number}. {job.spec.focus}".strip()
    prompt = branch.accept(AcceptedMessage(speaker=person.name, speaker_id=person.id, text=task))
    return RunPrompt(prompt=prompt, queued=True, background=tuple(entries))
