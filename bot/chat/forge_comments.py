"""The job that posts comments on the forge, each once, and links them in the thread."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import anyio

from bot.branches.branch import Branch
from bot.chat.comment_proposals import CommentProposed, comment_pages
from bot.chat.events import ChatEvent
from bot.chat.job_records import JobSpec, PostComments, PostMessage, Requester
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.proposals import repository_of
from bot.chat.records import CommentsPosted, NewComment
from bot.chat.thread import Thread
from bot.forge.errors import ForgeRateLimited, NotFound, TransientError
from bot.forge.forges import Forges
from bot.forge.items import Issue, PullRequest
from bot.problem import explain
from bot.render.page import Button
from bot.render.text.blocks import Link, MessageText
from bot.sessions.entries import new_id

if TYPE_CHECKING:
    from bot.forge.api import Forge

Result = TypeVar("Result")

_WAITS = (1, 2, 5, 15, 30, 60, 120, *[300] * 12)
"""The seconds between the tries during an outage. They add up to about an hour."""
_SILENT_SECONDS = 5  # the thread is told of a longer wait
_DELETED = "In reply to a comment that has since been deleted:"


def queue_comment(
    thread: Thread,
    source: ChatEvent | Requester,
    number: int,
    body: str,
    *,
    is_issue: bool = False,
    reply_to: str | None = None,
    is_notice: bool = False,
) -> None:
    """Queue one comment. Any text of a model in `body` must have been through `inert_markdown`.

    `reply_to` is a `LineComment.id` or a `Comment.key`. The thread is told of a notice only if
    it cannot be posted.
    """
    body = thread.branch.secrets.mask(body)
    comment = NewComment(body=body, reply_to=reply_to, is_notice=is_notice)
    spec = PostComments(key=new_id(), number=number, is_issue=is_issue, comments=(comment,))
    thread.jobs.enqueue(thread.branch, source, spec)


def offer_comment(
    thread: Thread,
    source: ChatEvent | Requester,
    number: int,
    text: str,
    *,
    is_issue: bool = False,
    reply_to: str | None = None,
    answered_url: str = "",
) -> None:
    """Show a model's text in the thread, with a button that makes it safe and posts it."""
    branch = thread.branch
    proposed = CommentProposed(
        run=None,
        number=number,
        is_issue=is_issue,
        text=branch.secrets.mask(text),
        reply_to=reply_to,
        answered_url=answered_url,
    )
    with branch.log.together():
        pages = comment_pages(branch.record(proposed), proposed, thread.sender.platform.dialect)
        thread.jobs.enqueue(branch, source, PostMessage(pages=tuple(pages)))


async def post_comments(forges: Forges, thread: Thread, job: Job[PostComments]) -> JobResult:
    """Post the comments. After a refusal or a stop, give the cause and a button to try again."""
    branch, spec = thread.branch, job.spec
    if is_posted(branch, spec.key):
        return Done()
    topic = f"{'issue' if spec.is_issue else 'pull request'} #{spec.number}"
    try:
        with job.signal.scope():
            posted = await patiently(thread, job, partial(_post_all, forges, branch, spec))
            with branch.log.together():
                branch.record(CommentsPosted(name=spec.key))
                if not all(comment.is_notice for comment in spec.comments):
                    thread.jobs.post_message(branch, job.event, _report(spec, topic, posted))
            return Done()
    except Exception as error:
        cause = explain(error)
    else:
        if job.stop_note is None:
            return Deferred()
        cause = job.stop_note
    what = "my comment" if len(spec.comments) == 1 else "all my replies"
    failure = f"⚠️ I could not post {what} on {topic}. The text is kept. {cause}"
    thread.jobs.post_message(branch, job.event, failure, Button("Try again", f"comment:{spec.key}"))
    return Done()


def is_posted(branch: Branch, key: str) -> bool:
    """Return whether the comments of the job with this key are on the forge."""
    return CommentsPosted(name=key) in branch.own(CommentsPosted).values()


async def patiently(
    thread: Thread, job: Job[JobSpec], attempt: Callable[[], Awaitable[Result]]
) -> Result:
    """Call `attempt` again after each rate limit, and for an hour of outage.

    The attempt must be safe to repeat. Call this within `job.signal.scope()`.
    """
    is_told = False
    for seconds in _WAITS:
        try:
            return await attempt()
        except TransientError as error:
            until = error.until if isinstance(error, ForgeRateLimited) else 0
            wait = max(seconds, until - time.time())
            if wait > _SILENT_SECONDS and not is_told:
                is_told = True
                note = f"{error}\nNothing is lost: I wait, and try again by myself."
                thread.jobs.post_message(thread.branch, job.event, note)
        await anyio.sleep(wait)
    return await attempt()


async def _post_all(forges: Forges, branch: Branch, spec: PostComments) -> list[tuple[str, bool]]:
    """Return each comment's address, and whether the one that it answers was deleted."""
    forge = repository_of(forges, branch).forge
    topic = await (forge.issue if spec.is_issue else forge.pull)(spec.number)
    return [
        await _post(forge, topic, comment, f"{spec.key}.{at}")
        for at, comment in enumerate(spec.comments)
    ]


async def _post(
    forge: "Forge", topic: Issue | PullRequest, comment: NewComment, key: str
) -> tuple[str, bool]:
    """Post under the comment on a line that is answered, or else under the topic."""
    from bot.forge.posting import comment_once, reply_once

    if comment.reply_to is None:
        return await comment_once(forge, topic, comment.body, key), False
    earlier = await forge.comments(topic)
    if isinstance(topic, PullRequest):
        # This also finds the reply of an earlier try, if what it answered has since been deleted.
        with suppress(NotFound):
            return await reply_once(forge, topic, comment.reply_to, comment.body, key), False
        earlier += await forge.reviews(topic.number)
    answered = next((each for each in earlier if each.key == comment.reply_to), None)
    lead = f"In reply to <{answered.url}>:" if answered else _DELETED
    return await comment_once(forge, topic, f"{lead}\n\n{comment.body}", key), not answered


def _report(spec: PostComments, topic: str, posted: list[tuple[str, bool]]) -> MessageText:
    parts: list[str | Link] = []
    if len(posted) > 1:
        parts.append(f"I replied on {topic}:")
        for at, (url, _) in enumerate(posted, 1):
            parts += [" " if at == 1 else ", ", Link(f"reply {at}", url)]
    else:
        verb, noun = ("replied", "reply") if spec.comments[0].reply_to else ("commented", "comment")
        parts += [f"I {verb} on {topic}: ", Link(f"read the {noun}", posted[0][0])]
    if any(is_deleted for _, is_deleted in posted):
        parts.append("\nA comment that I answered has been deleted, so its reply stands alone.")
    return tuple(parts)
