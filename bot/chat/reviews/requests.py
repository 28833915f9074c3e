"""What `!review` and the button under a review do."""

import re
from dataclasses import dataclass

from bot.branches.branch import Branch
from bot.branches.records import SessionTarget
from bot.branches.reviews import ReviewAskedElsewhere, made_review, posted_review
from bot.chat.access import pick_repo, target_in, usable_repos
from bot.chat.job_records import FinishReview, OpenThread, PostReview, StartReview
from bot.chat.prompt_context import collect_context
from bot.chat.prompts import PromptOptions, require_size, split_options, which_repo
from bot.chat.proposals import own_pulls, pull_of_thread
from bot.chat.request import Request
from bot.chat.reviews.start import queue_review
from bot.chat.thread import Thread
from bot.forge.settings import leads_into
from bot.git_urls import pull_number
from bot.problem import Problem
from bot.render.text.blocks import Link

_USAGE = "Write `!review N` with a pull request's number or its link."
_NAMES_A_PULL = re.compile(r"[#!]?\d|https?://")


@dataclass(frozen=True)
class _Arguments:
    """The text of `!review [OPTIONS] [N] [all] [FOCUS]`."""

    options: PromptOptions
    number: int | None
    link: str | None
    """The address of the repository, if the pull request was given by its link."""
    in_full: bool
    focus: str


def _parse(text: str) -> _Arguments:
    options, rest = split_options(text)
    pull, first = options, "".join(rest.split()[:1])
    if names_pull := bool(_NAMES_A_PULL.match(first)):
        pull, _ = split_options(f"pr:{first.removeprefix('!').rstrip('.,:')}")
        rest = rest.lstrip().removeprefix(first)
        later, rest = split_options(rest)
        options = PromptOptions(repo=options.repo or later.repo, model=options.model or later.model)
    number = pull_number(pull.branch or "")
    if number is None and (names_pull or pull.branch):
        raise Problem(f"That names no pull request. {_USAGE}")
    word, *more = rest.split(maxsplit=1) or [""]
    in_full = word.lower() == "all"
    return _Arguments(
        options, number, pull.pull_of, in_full, "".join(more) if in_full else rest.strip()
    )


async def request_review(request: Request) -> None:
    """Queue a review here, or in a new thread if this one works on something else."""
    require_size(request, request.text)
    arguments, thread = _parse(request.text), request.thread
    number = arguments.number or (pull_of_thread(thread.branch) if thread else None)
    if number is None:
        raise Problem(f"This thread has no pull request. {_USAGE}" if thread else _USAGE)
    repo = _repo_meant(request, arguments)
    if request.forges.repository(request.repos[repo].url) is None:
        raise Problem(f"`{repo}` is on no forge that the settings name, so it has no pull request.")
    request.require_budget()
    has_begun = bool(thread and (thread.branch.base or thread.branch.was_prompted))
    own = own_pulls(thread.branch) if thread else []
    if thread and has_begun and not (repo == thread.branch.target.repo and number in own):
        await _review_in_new_thread(request, thread, arguments, repo, number)
        return
    if thread and thread.is_busy_with(StartReview, FinishReview):
        raise Problem("I am already reviewing here. `!stop` stops that.")
    branch = request.branch()
    context = await collect_context(request, branch, "")
    with request.transaction():
        if not has_begun:
            branch.record(target_in(request.event, repo))
        if thread:
            thread.add_participant(request.event.author, addressed=True)
        context.accept_background(branch)
        echo = request.echo() if thread else None  # a new thread begins with it
        if lines := [*filter(None, [echo, *context.notes])]:
            request.jobs.post_message(branch, request.event, "\n".join(lines))
        _queue(request, branch, arguments, number)


def _repo_meant(request: Request, arguments: _Arguments) -> str:
    """Return the usable repository that the link leads into, or that a prompt here would get."""
    target = request.thread.branch.target if request.thread else SessionTarget()
    wanted, name = pick_repo(request.repos, request.event, target, arguments.options.repo)
    if link := arguments.link:
        names = filter(None, [name, *usable_repos(request.repos, request.event)])
        if found := next(
            (each for each in names if leads_into(link, request.repos[each].url)), None
        ):
            return found
        raise Problem(f"That pull request is in {link}, which is not set up here.")
    if name is None:
        raise Problem(f"{which_repo(wanted)} Write `!review repo:NAME N`, or give the link.")
    return name


async def _review_in_new_thread(
    request: Request, parent: Thread, arguments: _Arguments, repo: str, number: int
) -> None:
    """Start a session for the review, so that someone else's code never runs beside this work."""
    event, origin = request.event, request.origin
    if not await request.branches.index.locate(ReviewAskedElsewhere, origin):  # before a crash
        branch = request.branches.create()
        source = Link(parent.branch.title, request.platform.link(parent.place))
        first = (f"{event.author.name} asked for a review of pull request #{number} in ", source)
        with branch.log.together():
            branch.record(ReviewAskedElsewhere(origin=origin))
            branch.record(target_in(event, repo))
            opening = OpenThread(title=f"Review pull request #{number}", first=first)
            request.jobs.enqueue(branch, event, opening)
            _queue(request, branch, arguments, number)
        await branch.commit()
    request.reply(f"This thread has work of its own, so pull request #{number} gets a new thread.")


def _queue(request: Request, branch: Branch, arguments: _Arguments, number: int) -> None:
    branch.use_model(arguments.options.model)
    focus, in_full = arguments.focus, arguments.in_full
    queue_review(request.jobs, branch, request.event, number, focus=focus, in_full=in_full)


def request_posting(request: Request, review: str) -> None:
    """Queue the posting of a review, unless it is on the forge or on its way there."""
    request.require_maintainer("post a review")
    branch = request.require_thread().branch
    if (made := made_review(branch, review)) is None:
        raise Problem("That review is not this thread's.")
    if posted := posted_review(branch, review):
        raise Problem(f"That review has been posted already: {posted.url}")
    if any(job.spec.review == review for job in request.jobs.active(branch, PostReview)):
        raise Problem("I am already posting that review.")
    request.enqueue(PostReview(review=review, number=made.content.number))
