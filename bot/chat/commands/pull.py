"""Commands and buttons that push."""

from bot.branches.branch import Branch
from bot.branches.pushing.records import Unfollowed
from bot.branches.records import Accepted, Withdrawn
from bot.chat.incoming import Clicked
from bot.chat.intake.request import Request
from bot.chat.jobs.jobs import Asking, Pushing
from bot.chat.prompts.hearing import accepted
from bot.chat.pulls.proposals import REPLACE
from bot.chat.pulls.pushable import is_as_at, require_unpushed
from bot.chat.pulls.records import Fixable, Proposed
from bot.problem import Problem

_FIX_RULES = "Do not commit or push: that is done for you once you have answered."


async def pull_request(request: Request) -> None:
    _require_pushable(request)
    title = request.thread.branch.secrets.mask(" ".join(request.text.split()))
    request.owe(Pushing(answer=request.thread.branch.latest_answer, title=title or None))


def from_answer(request: Request, subject: str) -> None:
    """Push an answer's files. `subject` is its entry, and then any proposal's, after a colon."""
    _require_pushable(request)
    branch, (answer, *rest) = request.thread.branch, subject.split(":")
    proposal = rest[0] if rest else None
    if proposal and proposal not in branch.own(Proposed):
        raise Problem("That proposal is not this thread's.")
    if not is_as_at(branch, answer):
        raise Problem(
            "The files have changed since that answer. `!pr` takes them as they are now. "
            "For that answer's, fork it first."
        )
    request.owe(Pushing(answer=branch.latest_answer, proposal=proposal, replaces=REPLACE in rest))


def confirm(request: Request, entry: str) -> None:
    _require_pushable(request)
    require_unpushed(request.thread.branch, entry)
    request.owe(Pushing(confirmed=entry))


async def fix(request: Request, click: Clicked, entry: str) -> None:
    """Hands a failed check or a review to the agent, and pushes what it makes of that."""
    desk, thread, branch = request.desk, request.thread, request.thread.branch
    request.require_maintainer("have a fix pushed")
    fixable, origin = branch.own(Fixable).get(entry), f"fix:{entry}"
    if fixable is None or await desk.services.store.index.locate(Accepted, origin):
        raise Problem("I have been given that already. Write here to go on, then `!pr`.")
    if any(each.pull == fixable.pull for each in branch.own(Unfollowed).values()):
        raise Problem("That pull request is over.")
    desk.require_budget(click)
    said = accepted(desk, click, f"{fixable.task} {_FIX_RULES}")
    when = "once this run has ended" if thread.in_mid_run else "now"
    with request.concluding():
        quotes = tuple(_quote_as_requested(branch, key) for key in fixable.quotes)
        prompt = branch.accept(said.model_copy(update={"origin": origin}))
        thread.meet(click.author, addressed=True)
        request.reply(f"{click.author.name} asked me to fix that and push. I start {when}.")
        request.owe(Asking(prompt=prompt, queued=True, background=quotes, fixes=fixable.number))


def _quote_as_requested(branch: Branch, entry: str) -> str:
    """Accept a copy of the news that goes with the fix's prompt, and return the copy's entry."""
    if entry in branch.pending:  # or the model would get it twice
        branch.record(Withdrawn(entry=entry))
    said = branch.own(Accepted)[entry]
    return branch.accept(said.model_copy(update={"requested": True, "belongs_to": "prompt"}))


def _require_pushable(request: Request) -> None:
    thread = request.thread
    request.require_maintainer("push")
    if thread.in_mid_run:
        raise Problem("This thread is in mid-run. Wait for its answer, or `!stop` it, then push.")
    if thread.pushes:
        raise Problem("I am already pushing this thread's work.")
