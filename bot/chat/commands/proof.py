"""`!prove`, and the button that shows the lines of a failed check."""

from bot.branches.checks import check_of, failing_lines_of
from bot.chat.events import ButtonEvent
from bot.chat.job_records import ProvePull, ProveThread
from bot.chat.pull_proof import proof_of_last_push
from bot.chat.request import Request
from bot.problem import Problem
from bot.render.phrases import strip_controls
from bot.render.text.blocks import Code


async def prove(request: Request) -> None:
    """Queue the proof of all that the thread has changed, as of its latest answer.

    If that answer is pushed, a maintainer's `!prove` also writes the proof into the pull request.
    """
    thread = request.require_thread()
    if request.text:
        raise Problem("`!prove` takes no text. To test an earlier answer, fork it first.")
    if thread.branch.base is None:
        raise Problem("There is nothing to prove yet. Ask me for a change first.")
    check_of(thread.branch)
    if thread.is_busy_with(ProveThread, ProvePull):
        raise Problem("I am already proving this thread's work.")
    may_publish = request.access.is_maintainer(request.event.author)
    for_pull = proof_of_last_push(thread.branch) if may_publish else None
    request.enqueue(for_pull or ProveThread(number=thread.branch.latest_number))


async def press_failing_lines(request: Request, click: ButtonEvent, entry: str) -> None:
    """Post the lines that were kept of a failed run of the check."""
    branch = request.require_thread().branch
    lines = branch.secrets.mask(strip_controls(failing_lines_of(branch, entry)))
    if lines.strip():
        request.reply_with_pages(request.sender.pages_of([Code(lines)]))
    else:
        request.reply("The command printed nothing.")
