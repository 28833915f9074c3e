"""The button that posts a comment on the forge."""

from bot.branches.branch import Branch
from bot.chat.comment_proposals import CommentProposed
from bot.chat.events import ButtonEvent
from bot.chat.forge_comments import is_posted
from bot.chat.job_records import JobQueued, PostComments
from bot.chat.records import NewComment
from bot.chat.request import Request
from bot.problem import Problem
from bot.render.forge_text import inert_markdown


async def press_post(request: Request, click: ButtonEvent, key: str) -> None:
    """Post a proposed comment, or try again those that the forge has refused."""
    thread = request.require_thread()
    branch = thread.branch
    request.require_maintainer("have a comment posted")
    if is_posted(branch, key):
        raise Problem("That is already posted.")
    if any(job.spec.key == key for job in thread.jobs.active(branch, PostComments)):
        raise Problem("I am already posting that.")
    request.enqueue(_job_with(branch, key))


def _job_with(branch: Branch, key: str) -> PostComments:
    if (proposed := branch.own(CommentProposed).get(key)) and not proposed.awaits_push:
        comment = NewComment(body=inert_markdown(proposed.text), reply_to=proposed.reply_to)
        return PostComments(
            key=key, number=proposed.number, is_issue=proposed.is_issue, comments=(comment,)
        )
    for queued in branch.own(JobQueued).values():
        if isinstance(queued.job, PostComments) and queued.job.key == key:
            return queued.job
    raise Problem("That comment is not this thread's.")
