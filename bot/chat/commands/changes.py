"""Commands about the changes to the code: `!diff`, `!pr`, `!push`, `!ready` and their buttons."""

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.history import number_before, source_tree
from bot.branches.push import joined_pull, starting_pull
from bot.branches.records import AcceptedMessage, MessageWithdrawn, PullClosed
from bot.chat.commands.branching import clicked_number, only_number
from bot.chat.events import ButtonEvent
from bot.chat.job_records import MarkReady, PostDiff, PushCommits, RunPrompt
from bot.chat.jobs import Done, Job
from bot.chat.proposals import REPLACE, pull_of_thread, repository_of
from bot.chat.pull_requests import files_unchanged_since, require_unpushed
from bot.chat.records import Fixable, Following, Proposed
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.forge.forges import Forges
from bot.problem import Problem
from bot.render.replies import diff_blocks
from bot.render.text.blocks import Link
from bot.render.text.markdown import parse_plain

_FIX_RULES = "Do not commit or push: that is done for you once you have answered."
_MERGE_RULES = "Commit the merge, but do not push: that is done for you once you have answered."


# !diff


async def diff(request: Request) -> None:
    """Show what one answer changed or, without a number, all changes since the start."""
    await _queue_diff(request, only_number(request, "!diff"))


async def press_diff(request: Request, click: ButtonEvent, answer: str) -> None:
    await _queue_diff(request, clicked_number(request.require_thread(), click, answer))


async def _queue_diff(request: Request, number: int | None) -> None:
    """Find the two snapshots now, so that the job shows what was asked for even after an undo."""
    branch = request.require_thread().branch
    if number is None:
        old, new = 0, branch.latest_number
    else:
        old, new = number_before(branch, number), number
    trees = await source_tree(branch, old), await source_tree(branch, new)
    request.enqueue(PostDiff(numbers=(old, new), trees=trees))


async def post_diff(thread: Thread, job: Job[PostDiff]) -> Done:
    """Run the job of `!diff`: post the changes, and upload them as a patch."""
    secrets, (old, new) = thread.branch.secrets, job.spec.numbers
    workspace = files.workspace_of(thread.branch)
    changes = await workspace.diff(*job.spec.trees, secrets.values)
    blocks = diff_blocks(changes, old, new, secrets.mask)
    if changes.has_secret:
        blocks += parse_plain("A changed file holds a secret, so there is no patch.")
    await thread.sender.post_all(thread.place, thread.sender.pages_of(blocks), job.id, job.tried)
    if changes.patch and not changes.has_secret:
        name = f"answers-{old}-to-{new}.patch"
        await thread.sender.upload(thread.place, name, changes.patch, job.id, job.tried)
    return Done()


# !pr


async def pull_request(request: Request) -> None:
    """Queue a push of the latest answer. Any text is the pull request's title."""
    branch = _pushable_branch(request)
    title = " ".join(request.text.split())
    request.enqueue(PushCommits(answer=branch.latest_answer, title=title or None))


async def press_pull_request(request: Request, click: ButtonEvent, subject: str) -> None:
    """Queue a push of an answer, if its files are still the present ones.

    `subject` is `ANSWER`, `ANSWER:PROPOSAL` or `ANSWER:PROPOSAL:replace`, with the ids of entries.
    """
    branch = _pushable_branch(request)
    answer, *rest = subject.split(":")
    proposal = rest[0] if rest else None
    if proposal and proposal not in branch.own(Proposed):
        raise Problem("That proposal is not this thread's.")
    _require_files_of(branch, answer, "!pr")
    request.enqueue(
        PushCommits(answer=branch.latest_answer, proposal=proposal, replaces=REPLACE in rest)
    )


async def press_confirm_push(request: Request, click: ButtonEvent, entry: str) -> None:
    """Handle "Push it", which confirms a commit that could do harm, as a change to CI could."""
    require_unpushed(_pushable_branch(request), entry)
    request.enqueue(PushCommits(confirmed=entry))


async def push_to_pull(request: Request) -> None:
    """Queue a push to the branch of the pull request that the thread started from."""
    branch = _pushable_branch(request)
    if request.text.strip():
        raise Problem("`!push` takes nothing after it.")
    if starting_pull(branch) is None:
        raise Problem(
            "`!push` is for a thread that started from a pull request, with `pr:N`. "
            "Here, `!pr` pushes the work to a branch of its own."
        )
    request.enqueue(PushCommits(answer=branch.latest_answer, to_starting_pull=True))


async def press_push_to_pull(request: Request, click: ButtonEvent, answer: str) -> None:
    _require_files_of(_pushable_branch(request), answer, "!push")
    await push_to_pull(request)


def _require_files_of(branch: Branch, answer: str, command: str) -> None:
    if not files_unchanged_since(branch, answer):
        raise Problem(
            f"The files have changed since that answer. `{command}` takes them as they are now. "
            "For that answer's, fork it first."
        )


def _pushable_branch(request: Request) -> Branch:
    """Return the thread's branch, or raise a `Problem` if the author may not push it now."""
    thread = request.require_thread()
    request.require_maintainer("push")
    if thread.in_mid_run:
        raise Problem("This thread is in mid-run. Wait for its answer, or `!stop` it, then push.")
    if thread.is_busy_with(PushCommits):
        raise Problem("I am already pushing this thread's work.")
    return thread.branch


# !ready


async def ready(request: Request) -> None:
    """Have the thread's draft pull request marked as ready for review."""
    branch = request.require_thread().branch
    request.require_maintainer("mark a pull request ready")
    if request.text.strip():
        raise Problem("`!ready` takes nothing after it. It marks this thread's pull request.")
    if (number := pull_of_thread(branch)) is None:
        raise Problem("This thread has no pull request. `!pr` opens one.")
    followed = branch.own_entries.latest(Following)
    if followed and followed.number != number:  # it may be a teammate's, and no click confirms this
        raise Problem(
            f"This thread last dealt with pull request #{number}, but pushes to "
            f"#{followed.number}, so I have marked neither. Press Mark ready under the one "
            "that you mean, or mark it on the forge."
        )
    request.enqueue(MarkReady(number=number))


async def press_ready(request: Request, click: ButtonEvent, number: str) -> None:
    branch = request.require_thread().branch
    request.require_maintainer("mark a pull request ready")
    if number not in (str(each.number) for each in branch.own(Following).values()):
        raise Problem("That pull request is not this thread's.")
    request.enqueue(MarkReady(number=int(number)))


async def mark_ready(forges: Forges, thread: Thread, job: Job[MarkReady]) -> Done:
    """Run the job of `!ready`."""
    if job.stop_note:
        return Done(job.stop_note)
    number = job.spec.number
    try:
        forge = repository_of(forges, thread.branch).forge
        pull = await forge.pull(number)
        if pull.state != "open":
            return Done(f"Pull request #{number} is {pull.state}.")
        if pull.draft:
            await forge.mark_ready(number)
    except Problem as problem:
        return Done(
            f"⚠️ I did not mark pull request #{number} ready. {problem}\n`!ready` tries again."
        )
    lead = f"Pull request #{number} is already ready for review: "
    if pull.draft:
        lead = f"{job.requester.person.name} marked pull request #{number} ready for review: "
    return Done((lead, Link(pull.title, pull.url)))


# The Fix button


async def press_fix(request: Request, click: ButtonEvent, entry: str) -> None:
    """Give the agent failed checks, a review or a conflict to fix. Its answer is then pushed."""
    thread = request.require_thread()
    branch = thread.branch
    request.require_maintainer("have a fix pushed")
    fixable, origin = branch.own(Fixable).get(entry), f"fix:{entry}"
    if fixable is None or await request.branches.index.locate(AcceptedMessage, origin):
        raise Problem("I have been given that already. Write here to go on, then `!pr`.")
    if any(each.pull == fixable.pull for each in branch.own(PullClosed).values()):
        raise Problem("That pull request is over.")
    request.require_budget()
    theirs = joined_pull(branch, fixable.number)
    said = request.as_accepted(
        f"{fixable.task} {_MERGE_RULES if fixable.is_conflict else _FIX_RULES}"
    )
    push = f"push to `{theirs.git_branch}`" if theirs else "push"
    when = "once this run has ended" if thread.in_mid_run else "now"
    with request.transaction():
        quotes = tuple(_quote_as_requested(branch, key) for key in fixable.quotes)
        prompt = branch.accept(said.model_copy(update={"origin": origin}))
        thread.add_participant(click.author, addressed=True)
        request.reply(f"{click.author.name} asked me to fix that and {push}. I start {when}.")
        request.enqueue(
            RunPrompt(prompt=prompt, queued=True, background=quotes, fixes=fixable.number)
        )


def _quote_as_requested(branch: Branch, entry: str) -> str:
    """Accept a copy of the news that goes with the fix's prompt, and return the copy's entry."""
    if entry in branch.pending:  # or the model would get it twice
        branch.record(MessageWithdrawn(entry=entry))
    said = branch.own(AcceptedMessage)[entry]
    return branch.accept(said.model_copy(update={"requested": True, "belongs_to": "prompt"}))
