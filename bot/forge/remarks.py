"""What people wrote under an issue or a pull request, as far as its page shows it."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from bot.forge import payloads
from bot.forge.endpoints import Endpoints
from bot.forge.prose import visible


@dataclass(frozen=True)
class Remark:
    key: str
    author: payloads.User
    time: datetime
    url: str
    text: str
    verdict: str | None = None
    """A review's state, in GitHub's spelling. None for a comment."""
    parts: tuple[str, ...] = ()
    """The addresses of a review's comments on lines."""


async def comments(endpoints: Endpoints, topic: payloads.Topic) -> list[Remark]:
    path, what = f"issues/{topic.number}/comments", f"the comments on #{topic.number}"
    return [
        Remark(f"comment:{comment.id}", comment.user, comment.created_at, comment.html_url, text)
        for comment in await endpoints.pages(payloads.Comment, path, what, total=topic.comments)
        if not comment.minimized and (text := visible(comment.body))
    ]


async def reviews(endpoints: Endpoints, number: int) -> list[Remark]:
    what = f"the reviews of #{number}"
    # Reviews come first: one that is submitted between the two reads must not lose its comments.
    submitted = await endpoints.pages(payloads.Review, f"pulls/{number}/reviews", what)
    if not submitted:
        return []
    newest_first = await endpoints.pages(
        payloads.LineComment, f"pulls/{number}/comments", what, sort="created", direction="desc"
    )
    by_review = defaultdict(list)
    for comment in reversed(newest_first):
        if not comment.minimized and visible(comment.body):
            by_review[comment.pull_request_review_id].append(comment)
    remarks = (_review(review, by_review[review.id]) for review in submitted)
    return [remark for remark in remarks if remark]


def _review(review: payloads.Review, lines: list[payloads.LineComment]) -> Remark | None:
    if review.state == "PENDING" or not review.submitted_at:  # the token's owner sees their own
        return None
    said = [visible(review.body), *(f"{_place(line)}: {visible(line.body)}" for line in lines)]
    text = "\n\n".join(filter(None, said))
    if not text and review.state != "CHANGES_REQUESTED":
        return None
    return Remark(
        key=f"review:{review.id}",
        author=review.user,
        time=review.submitted_at,
        url=review.html_url,
        text=text or "(Changes requested, without a comment.)",
        verdict=review.state,
        parts=tuple(line.html_url for line in lines),
    )


def _place(comment: payloads.LineComment) -> str:
    if comment.line:
        first = f"{comment.start_line}-" if comment.start_line else ""
        side = " (before the change)" if comment.side == "LEFT" else ""
        return f"{comment.path}:{first}{comment.line}{side}"
    if comment.original_line:
        return f"{comment.path}:{comment.original_line} (of an earlier commit)"
    return comment.path
