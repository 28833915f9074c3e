"""Finds what people have opened, said and labelled in a repository.

Each list is read from its newest item back, at an address that never changes. So a poll of a quiet
repository is one request that GitHub answers with 304, which costs no rate limit.
"""

from collections.abc import Callable
from datetime import datetime
from itertools import count
from typing import TypeVar
from urllib.parse import urlencode

from bot.forge.github import payloads, pulls
from bot.forge.github.client import RepositoryClient
from bot.forge.items import Comment, ForgeEvent

T = TypeVar("T", bound=payloads.Payload)

_PAGE_SIZE = 25  # the first page is parsed at every poll


async def read(client: RepositoryClient, since: datetime) -> list[ForgeEvent]:
    """Return the events from a time on, oldest first."""
    since = since.replace(microsecond=0)  # GitHub's times are in whole seconds
    topics = await _newest(
        client,
        payloads.Issue,
        "issues",
        lambda topic: topic.updated_at >= since,
        state="all",
        sort="updated",
        direction="desc",
    )
    if not topics:  # a comment, a review and a label each update their topic
        return []
    comments = await _newest(
        client,
        payloads.IssueComment,
        "issues/comments",
        lambda comment: comment.created_at >= since,
        sort="created",
        direction="desc",
    )
    changes = await _newest(
        client, payloads.IssueEvent, "issues/events", lambda change: change.created_at >= since
    )
    events = [
        *map(_opened, topics),
        *(_commented(comment) for comment in comments if not comment.minimized),
        *filter(None, map(_labelled, changes)),
    ]
    # The repository's own list of line comments dates each by when it was drafted, which may be
    # days before its review shows it.
    for number in {topic.number for topic in topics if topic.pull_request}:
        for review in await pulls.reviews(client, number):
            events += _reviewed(number, review)
    recent = {event.key: event for event in events if event.time >= since}
    return sorted(recent.values(), key=lambda event: event.time)


async def _newest(
    client: RepositoryClient,
    model: type[T],
    path: str,
    is_recent: Callable[[T], bool],
    **query: str,
) -> list[T]:
    """Return the recent items of a list that starts with its newest."""
    items: list[T] = []
    for number in count(1):
        address = f"{path}?{urlencode(query | {'per_page': _PAGE_SIZE, 'page': number})}"
        page = await client.get(payloads.ListPage[model], address, "the recent activity")  # type: ignore[valid-type]
        items += filter(is_recent, page.items)
        if len(page.items) < _PAGE_SIZE or not is_recent(page.items[-1]):
            break
    return items


def _opened(topic: payloads.Issue) -> ForgeEvent:
    return ForgeEvent(
        key=f"opened:{topic.number}",
        kind="opened",
        number=topic.number,
        is_pull=topic.pull_request is not None,
        author=topic.user.login,
        by_bot=topic.user.is_bot,
        time=topic.created_at,
        url=topic.html_url,
        text=topic.body,
    )


def _commented(comment: payloads.IssueComment) -> ForgeEvent:
    *_, kind, number = comment.html_url.partition("#")[0].split("/")
    return ForgeEvent(
        key=f"comment:{comment.id}",
        kind="comment",
        number=int(number),
        is_pull=kind == "pull",
        author=comment.user.login,
        by_bot=comment.user.is_bot,
        time=comment.created_at,
        url=comment.html_url,
        text=comment.body,
        is_edited=comment.updated_at > comment.created_at,
    )


def _labelled(change: payloads.IssueEvent) -> ForgeEvent | None:
    if not (change.event == "labeled" and change.issue and change.label):
        return None
    return ForgeEvent(
        key=f"label:{change.id}",
        kind="label",
        number=change.issue.number,
        is_pull=change.issue.pull_request is not None,
        author=change.actor.login,
        by_bot=change.actor.is_bot,
        time=change.created_at,
        url=change.issue.html_url,
        text=change.label.name,
    )


def _reviewed(number: int, review: Comment) -> list[ForgeEvent]:
    """Return an event for a review's summary, and one for each of its comments on lines."""
    parts = [
        (review.key, review.url, review.body, None),
        *((f"line:{line.id}", line.url, line.body, line) for line in review.lines),
    ]
    return [
        ForgeEvent(
            key=key,
            kind="comment",
            number=number,
            is_pull=True,
            author=review.author,
            by_bot=review.by_bot,
            time=review.time,
            url=url,
            text=text,
            line=line,
        )
        for key, url, text, line in parts
        if text
    ]
