"""Finds what people have opened, said and labelled in a repository.

Each list is read from its newest item back, at an address that never changes. So GitHub answers a
poll of a quiet repository with 304 throughout, which costs no rate limit.
"""

from dataclasses import replace
from datetime import datetime
from itertools import count
from typing import TypeVar

from bot.forge.github import graphql, payloads, pulls
from bot.forge.github.client import RepositoryClient
from bot.forge.items import ForgeEvent

T = TypeVar("T", bound=payloads.IssueOrPull | payloads.IssueComment | payloads.IssueEvent)

_PAGE_SIZE = 25  # the first page is parsed at every poll
_LATEST_FIRST = "sort=updated&direction=desc&"
_ISSUES = f"issues?state=all&{_LATEST_FIRST}"
_PULLS = f"pulls?state=all&{_LATEST_FIRST}"
_COMMENTS = f"issues/comments?{_LATEST_FIRST}"
_LINE_COMMENTS = f"pulls/comments?{_LATEST_FIRST}"
_CHANGES = "issues/events?"


async def read(client: RepositoryClient, since: datetime) -> list[ForgeEvent]:
    """Return the events from a time on, oldest first."""
    since = since.replace(microsecond=0)  # GitHub's times are in whole seconds
    topics = await _newest(client, payloads.Issue, _ISSUES, since)
    comments = await _newest(client, payloads.IssueComment, _COMMENTS, since)
    changes = await _newest(client, payloads.IssueEvent, _CHANGES, since)
    texts = {topic.node_id: _opened(topic) for topic in topics}
    texts |= {each.node_id: _commented(each) for each in comments if not each.minimized}
    for number in await _perhaps_reviewed(client, since):
        for review, time, lines in await pulls.read_reviews(client, number):
            texts |= _reviewed(number, review, time, lines)
    recent = {node: event for node, event in texts.items() if event.time >= since}
    labels = {event.key: event for event in map(_labelled, changes) if event}
    events = [*await _with_edits(client, recent), *labels.values()]
    return sorted(events, key=lambda event: event.time)


async def _with_edits(client: RepositoryClient, texts: dict[str, ForgeEvent]) -> list[ForgeEvent]:
    """Mark the texts that were edited, and drop those that were deleted a moment ago.

    The REST API does not tell: a review has no `updated_at`, and any comment moves a topic's.
    """
    edits = await graphql.last_edits(client, list(texts))
    return [
        replace(texts[node], is_edited=edited is not None and edited >= texts[node].time)
        for node, edited in edits.items()
    ]


async def _perhaps_reviewed(client: RepositoryClient, since: datetime) -> set[int]:
    """Return the pull requests that may have a new review. No list has a repository's reviews.

    A review may leave the `updated_at` of the issues list as it is. The list of line comments
    alone would not do either: it dates each by its draft, perhaps days before the review.
    """
    updated = await _newest(client, payloads.IssueOrPull, _PULLS, since)
    lines = await _newest(client, payloads.LineComment, _LINE_COMMENTS, since)
    return {pull.number for pull in updated} | {_topic_of(line)[0] for line in lines}


async def _newest(client: RepositoryClient, model: type[T], path: str, since: datetime) -> list[T]:
    """Return the items that changed from a time on, of a list that starts with its latest."""
    items: list[T] = []
    for number in count(1):
        address = f"{path}per_page={_PAGE_SIZE}&page={number}"
        page = await client.get(payloads.ListPage[model], address, "the recent activity")  # type: ignore[valid-type]
        listed: list[T] = page.items
        recent = [item for item in listed if item.updated_at >= since]
        items += recent
        if len(recent) < _PAGE_SIZE:
            break
    return items


def _topic_of(comment: payloads.IssueComment) -> tuple[int, bool]:
    """Return the number that a comment is under, and whether that is a pull request."""
    *_, kind, number = comment.html_url.partition("#")[0].split("/")
    return int(number), kind == "pull"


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
    number, is_pull = _topic_of(comment)
    return ForgeEvent(
        key=f"comment:{comment.id}",
        kind="comment",
        number=number,
        is_pull=is_pull,
        author=comment.user.login,
        by_bot=comment.user.is_bot,
        time=comment.created_at,
        url=comment.html_url,
        text=comment.body,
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


def _reviewed(
    number: int, review: payloads.ReviewDetails, time: datetime, lines: list[payloads.LineComment]
) -> dict[str, ForgeEvent]:
    """Return the events of a review's summary and of its comments on lines, by their nodes."""
    summary = ForgeEvent(
        key=f"review:{review.id}",
        kind="comment",
        number=number,
        is_pull=True,
        author=review.user.login,
        by_bot=review.user.is_bot,
        time=time,
        url=review.html_url,
        text=review.body,
    )
    events = {review.node_id: summary} if review.body else {}
    for comment in lines:
        line = pulls.line_comment_from(comment)
        events[comment.node_id] = replace(
            summary, key=f"line:{line.id}", url=line.url, text=line.body, line=line
        )
    return events
