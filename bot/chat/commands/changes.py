"""Commands about the changes to the code: `!diff` and `!pr`, with the buttons that push."""

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.history import number_before, source_tree
from bot.branches.records import AcceptedMessage, MessageWithdrawn, PullClosed
from bot.chat.commands.branching import clicked_number, only_number
from bot.chat.events import ButtonEvent
from bot.chat.job_records import PostDiff, PushCommits, RunPrompt
from bot.chat.jobs import Done, Job
from bot.chat.proposals import REPLACE
from bot.chat.pull_requests import files_unchanged_since, require_unpushed
from bot.chat.records import Fixable, Proposed
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem
from bot.render.replies import diff_blocks
from bot.render.text.markdown import parse_plain

_FIX_RULES = "Do not commit or push: that is done for you once you have answered."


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
    if not files_unchanged_since(branch, answer):
        raise Problem(
            "The files have changed since that answer. `!pr` takes them as they are now. "
            "For that answer's, fork it first."
        )
    request.enqueue(
        PushCommits(answer=branch.latest_answer, proposal=proposal, replaces=REPLACE in rest)
    )


async def press_confirm_push(request: Request, click: ButtonEvent, entry: str) -> None:
    """Handle "Push it", which confirms a commit that changes CI configuration."""
    require_unpushed(_pushable_branch(request), entry)
    request.enqueue(PushCommits(confirmed=entry))


def _pushable_branch(request: Request) -> Branch:
    """Return the thread's branch, or raise a `Problem` if the author may not push it now."""
    thread = request.require_thread()
    request.require_maintainer("push")
    if thread.in_mid_run:
        raise Problem("This thread is in mid-run. Wait for its answer, or `!stop` it, then push.")
    if thread.is_busy_with(PushCommits):
        raise Problem("I am already pushing this thread's work.")
    return thread.branch


# The Fix button


async def press_fix(request: Request, click: ButtonEvent, entry: str) -> None:
    """Give the agent failed checks or a review to fix. Its answer is then pushed."""
    thread = request.require_thread()
    branch = thread.branch
    request.require_maintainer("have a fix pushed")
    fixable, origin = branch.own(Fixable).get(entry), f"fix:{entry}"
    if fixable is None or await request.branches.index.locate(AcceptedMessage, origin):
        raise Problem("I have been given that already. Write here to go on, then `!pr`.")
    if any(each.pull == fixable.pull for each in branch.own(PullClosed).values()):
        raise Problem("That pull request is over.")
    request.require_budget()
    said = request.as_accepted(f"{fixable.task} {_FIX_RULES}")
    when = "once this run has ended" if thread.in_mid_run else "now"
    with request.transaction():
        quotes = tuple(_quote_as_requested(branch, key) for key in fixable.quotes)
        prompt = branch.accept(said.model_copy(update={"origin": origin}))
        thread.add_participant(click.author, addressed=True)
        request.reply(f"{click.author.name} asked me to fix that and push. I start {when}.")
        request.enqueue(
            RunPrompt(prompt=prompt, queued=True, background=quotes, fixes=fixable.number)
        )


def _quote_as_requested(branch: Branch, entry: str) -> str:
    """Accept a copy of the news that goes with the fix's prompt, and return the copy's entry."""
    if entry in branch.pending:  # or the model would get it twice
        branch.record(MessageWithdrawn(entry=entry))
    said = branch.own(AcceptedMessage)[entry]
    return branch.accept(said.model_copy(update={"requested": True, "belongs_to": "prompt"}))
