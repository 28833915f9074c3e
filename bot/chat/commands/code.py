"""Commands about the changes themselves.

Commands and buttons that push.
"""

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.history import number_before, source_tree
from bot.branches.records import Accepted, Unfollowed, Withdrawn
from bot.chat.commands.tree import only_number
from bot.chat.events import ButtonEvent
from bot.chat.job_records import PostDiff, PushCommits, RunPrompt
from bot.chat.jobs import Done, Job
from bot.chat.proposals import REPLACE
from bot.chat.pull_requests import is_as_at, require_unpushed
from bot.chat.records import Fixable, Proposed
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem
from bot.render.replies import diff_blocks
from bot.render.text.markdown import parse_plain


async def diff(request: Request) -> None:
    await show_diff(request, only_number(request, "!diff"))


async def show_diff(request: Request, number: int | None) -> None:
    """What one answer changed or, without a number, all since the start."""
    branch = request.require_thread().branch
    old, new = (
        (0, branch.latest_number) if number is None else (number_before(branch, number), number)
    )
    trees = await source_tree(branch, old), await source_tree(branch, new)
    request.enqueue(PostDiff(numbers=(old, new), trees=trees))


async def post_diff(thread: Thread, job: Job[PostDiff]) -> Done:
    secrets, (old, new) = thread.branch.secrets, job.spec.numbers
    workspace = files.workspace_of(thread.branch)
    found = await workspace.diff(*job.spec.trees, secrets.values)
    blocks = diff_blocks(found, old, new, secrets.mask)
    if found.has_secret:
        blocks += parse_plain("A changed file holds a secret, so there is no patch.")
    await thread.sender.post_all(thread.place, thread.sender.pages_of(blocks), job.id, job.tried)
    if found.patch and not found.has_secret:
        await thread.sender.upload(
            thread.place, f"answers-{old}-to-{new}.patch", found.patch, job.id, job.tried
        )
    return Done()


_FIX_RULES = "Do not commit or push: that is done for you once you have answered."


async def pull_request(request: Request) -> None:
    _require_pushable(request)
    title = " ".join(request.text.split())
    request.enqueue(
        PushCommits(answer=request.require_thread().branch.latest_answer, title=title or None)
    )


async def push_answer(request: Request, click: ButtonEvent, subject: str) -> None:
    """Push an answer's files. `subject` is its entry, and then any proposal's, after a colon."""
    _require_pushable(request)
    branch, (answer, *rest) = request.require_thread().branch, subject.split(":")
    proposal = rest[0] if rest else None
    if proposal and proposal not in branch.own(Proposed):
        raise Problem("That proposal is not this thread's.")
    if not is_as_at(branch, answer):
        raise Problem(
            "The files have changed since that answer. `!pr` takes them as they are now. "
            "For that answer's, fork it first."
        )
    request.enqueue(
        PushCommits(answer=branch.latest_answer, proposal=proposal, replaces=REPLACE in rest)
    )


async def confirm_push(request: Request, click: ButtonEvent, entry: str) -> None:
    _require_pushable(request)
    require_unpushed(request.require_thread().branch, entry)
    request.enqueue(PushCommits(confirmed=entry))


async def fix(request: Request, click: ButtonEvent, entry: str) -> None:
    """Hands a failed check or a review to the agent, and pushes what it makes of that."""
    thread, branch = request.require_thread(), request.require_thread().branch
    request.require_maintainer("have a fix pushed")
    fixable, origin = branch.own(Fixable).get(entry), f"fix:{entry}"
    if fixable is None or await request.branches.index.locate(Accepted, origin):
        raise Problem("I have been given that already. Write here to go on, then `!pr`.")
    if any(each.pull == fixable.pull for each in branch.own(Unfollowed).values()):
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
        branch.record(Withdrawn(entry=entry))
    said = branch.own(Accepted)[entry]
    return branch.accept(said.model_copy(update={"requested": True, "belongs_to": "prompt"}))


def _require_pushable(request: Request) -> None:
    thread = request.require_thread()
    request.require_maintainer("push")
    if thread.in_mid_run:
        raise Problem("This thread is in mid-run. Wait for its answer, or `!stop` it, then push.")
    if thread.is_busy_with(PushCommits):
        raise Problem("I am already pushing this thread's work.")
