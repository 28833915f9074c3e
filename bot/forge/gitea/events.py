"""Finds what people have opened, said and labelled in a repository, by polling.

Gitea has no list of labels or of review comments across a repository. But each of those moves its
topic's time of update, so only the topics that have moved are read.
"""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from bot.forge.gitea import payloads, reviews
from bot.forge.gitea.client import GiteaClient
from bot.forge.items import ForgeEvent

_LABEL_ADDED = "1"  # the body of a timeline's entry, which is empty for a removal


async def since(client: GiteaClient, start: datetime) -> list[ForgeEvent]:
    """Return the events from a time on, oldest first. Older ones may come too."""
    start = start.replace(microsecond=0)  # Gitea keeps whole seconds
    query = {"since": f"{start.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"}
    topics = await client.get_all(
        payloads.GiteaTopic, "issues", "the issues", query | {"state": "all"}
    )
    found = {}
    for topic in reversed(topics):
        for event in await _events_of(client, topic, query):
            if event.time >= start:
                found[event.key] = event
    return sorted(found.values(), key=lambda event: event.time)


async def timeline(
    client: GiteaClient, number: int, query: dict[str, str] | None = None
) -> list[payloads.TimelineEntry]:
    path, what = f"issues/{number}/timeline", f"the history of #{number}"
    return await client.get_whole(payloads.TimelineEntry, path, what, query)


async def _events_of(
    client: GiteaClient, topic: payloads.GiteaTopic, query: dict[str, str]
) -> list[ForgeEvent]:
    # Any comment moves a topic's time of update, so an edit of its description cannot be seen.
    found = [replace(_event("opened", topic, topic), is_edited=False)]
    # Reviews are read first: one that is submitted between the two reads must not lose its time.
    submitted = await reviews.submitted(client, topic.number) if topic.pull_request else []
    entries = await timeline(client, topic.number, query)
    for entry in entries:
        if entry.type == "comment":
            found.append(_event("comment", topic, entry))
        elif entry.type == "label" and entry.label and entry.body == _LABEL_ADDED:
            found.append(replace(_event("label", topic, entry), text=entry.label.name))
    # A review that was begun through the API has an entry even while it is pending.
    submissions = {each.review_id: each for each in entries if each.type == "review"}
    for review, remarks in submitted:
        if (submission := submissions.get(review.id)) and submission.body:
            found.append(_event("comment", topic, submission))
        for comment, line in remarks:
            # A comment is hidden until its review is submitted, which may be days after.
            time = max(comment.created_at, (submission or comment).created_at)
            found.append(replace(_event("comment", topic, comment), time=time, line=line))
    return found


def _event(
    kind: Literal["opened", "comment", "label"], topic: payloads.GiteaTopic, what: payloads.Written
) -> ForgeEvent:
    return ForgeEvent(
        key=f"{kind}:{what.id}",
        kind=kind,
        number=topic.number,
        is_pull=topic.pull_request is not None,
        author=what.user.login,
        by_bot=what.user.is_bot,
        time=what.created_at,
        url=what.html_url,
        text=what.body,
        is_edited=what.updated_at > what.created_at,
    )
