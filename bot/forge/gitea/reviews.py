"""Reads and posts reviews, with their comments on lines.

Gitea files a reply under the review that it answers, whoever wrote it and however much later.
Here each reply becomes a review of its own, so that it has its real author and a new key.
"""

from collections.abc import Sequence
from contextlib import suppress

from bot.forge.errors import NotFound
from bot.forge.gitea import payloads, pulls
from bot.forge.gitea.client import GiteaClient
from bot.forge.items import Comment, LineComment, Verdict
from bot.forge.text import mark_in
from bot.problem import Problem

_VERDICTS: dict[str, Verdict] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
    "COMMENT": "commented",
}
"""The states of a submitted review. The list also has pending ones, and requests for one."""

Remark = tuple[payloads.ReviewComment, LineComment]
"""A comment on a line, as Gitea sent it and as forkbot uses it."""


async def submitted(
    client: GiteaClient, number: int
) -> list[tuple[payloads.GiteaReview, list[Remark]]]:
    """Return each submitted review with the comments that are filed under it, oldest first."""
    found = [each for each in await _list(client, number) if each.state in _VERDICTS]
    has_lines = any(review.comments_count for review in found)
    head = (await pulls.read(client, number)).head.sha if has_lines else ""
    return [
        (
            review,
            [
                (each, _line(each, review, head))
                for each in await comments_in(client, number, review)
            ],
        )
        for review in found
    ]


async def as_comments(client: GiteaClient, number: int) -> list[Comment]:
    """Return the submitted reviews and the replies to them, oldest first."""
    found = []
    for review, remarks in await submitted(client, number):
        found.append(
            Comment(
                key=f"review:{review.id}",
                url=review.html_url,
                author=review.user.login,
                by_bot=review.user.is_bot,
                time=review.submitted_at,
                body=review.body,
                verdict="dismissed" if review.dismissed else _VERDICTS[review.state],
                lines=tuple(line for each, line in remarks if not is_reply(each, review)),
            )
        )
        found += [
            Comment(
                key=f"comment:{each.id}",
                url=each.html_url,
                author=each.user.login,
                by_bot=each.user.is_bot,
                time=each.created_at,
                body="",
                verdict="commented",
                lines=(line,),
            )
            for each, line in remarks
            if is_reply(each, review)
        ]
    return sorted(found, key=lambda each: each.time)


def is_reply(comment: payloads.ReviewComment, review: payloads.GiteaReview) -> bool:
    """Return whether a comment was added after its review was submitted.

    Submitting makes a comment too, whose id ends the review's address.
    """
    submission = review.html_url.rpartition("#issuecomment-")[2]
    is_later = submission.isdecimal() and comment.id > int(submission)
    return is_later or comment.user.id != review.user.id


async def post(
    client: GiteaClient,
    number: int,
    own_login: str | None,
    commit: str,
    body: str,
    comments: Sequence[dict[str, str | int]],
) -> payloads.GiteaReview:
    """Submit a review that neither approves nor blocks."""
    await _clear_pending(client, number, own_login)
    data = {"event": "COMMENT", "commit_id": commit, "body": body, "comments": comments}
    path, what = f"pulls/{number}/reviews", f"a review of #{number}"
    return await client.send(payloads.GiteaReview, "POST", path, what, data)


async def _clear_pending(client: GiteaClient, number: int, own_login: str | None) -> None:
    """Delete what a failed try has left, as Gitea submits an account's pending comments too."""
    for review in await _list(client, number):
        # A site's administrator also sees the pending reviews of others.
        if review.state != "PENDING" or own_login not in (None, review.user.login):
            continue
        texts = [review.body, *(each.body for each in await comments_in(client, number, review))]
        if not all(mark_in(text) for text in texts if text):
            raise Problem(
                f"{review.user.login} has begun a review of #{number} on Gitea, and forkbot's "
                "would publish it. Submit or delete that review, and try again."
            )
        path = f"pulls/{number}/reviews/{review.id}"
        await client.send(type(None), "DELETE", path, f"an unfinished review of #{number}")


async def _list(client: GiteaClient, number: int) -> list[payloads.GiteaReview]:
    path, what = f"pulls/{number}/reviews", f"the reviews of #{number}"
    return await client.get_whole(payloads.GiteaReview, path, what)


async def comments_in(
    client: GiteaClient, number: int, review: payloads.GiteaReview
) -> list[payloads.ReviewComment]:
    """Return the comments on lines that are filed under a review, oldest first."""
    comments = []
    if review.comments_count:
        path, what = f"pulls/{number}/reviews/{review.id}/comments", f"a review of #{number}"
        with suppress(NotFound):  # it was deleted a moment ago
            comments = await client.get_whole(payloads.ReviewComment, path, what)
    return sorted(comments, key=lambda each: each.id)  # they come in no fixed order


def _line(comment: payloads.ReviewComment, review: payloads.GiteaReview, head: str) -> LineComment:
    return LineComment(
        id=str(comment.id),
        url=comment.html_url,
        body=comment.body,
        path=comment.path,
        line=comment.position or comment.original_position or None,
        is_on_old_side=bool(comment.original_position),
        # The API does not say whether a later commit has changed or moved the line.
        is_outdated=review.commit_id not in ("", head),
        hunk=comment.diff_hunk,
    )
