"""Finds what people have opened, said and labelled in a project."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.gitlab import payloads
from bot.forge.gitlab.notes import Notes, note_url
from bot.forge.gitlab.project import ProjectClient
from bot.forge.items import ForgeEvent, LineComment

_TOUCH_INTERVAL = timedelta(seconds=65)
"""A note moves its topic's `updated_at` only if that is over a minute old."""
_SAVING_TIME = timedelta(seconds=1)
"""A note that nobody has edited may still be updated some milliseconds after its creation."""


async def events_since(project: ProjectClient, notes: Notes, since: datetime) -> list[ForgeEvent]:
    """Return the events from shortly before a time on. Confidential issues have none."""
    start = (since - _TOUCH_INTERVAL).astimezone(UTC)
    query = {"updated_after": f"{start:%Y-%m-%dT%H:%M:%SZ}", "order_by": "updated_at"}
    model, what = payloads.MergeRequest, "the merge requests"
    topics: list[payloads.Topic] = [*await project.get_all(model, "merge_requests", what, query)]
    with suppress(AccessDenied):  # a project may have its issues turned off
        topics += await project.get_all(payloads.Issue, "issues", "the issues", query)
    events = []
    for topic in topics:
        if not topic.confidential:
            with suppress(NotFound):  # it was deleted just now
                events += await _events_of(project, notes, topic)
    return sorted((each for each in events if each.time >= start), key=lambda each: each.time)


async def _events_of(
    project: ProjectClient, notes: Notes, topic: payloads.Topic
) -> list[ForgeEvent]:
    is_pull = isinstance(topic, payloads.MergeRequest)
    path = f"{'merge_requests' if is_pull else 'issues'}/{topic.iid}"
    name = f"{'!' if is_pull else '#'}{topic.iid}"
    discussions = await notes.discussions(path, name)
    lines, labelled = {}, []
    if isinstance(topic, payloads.MergeRequest):
        lines = await notes.line_comments(topic, discussions)
    if topic.labels:
        model, what = payloads.LabelEvent, f"the labels of {name}"
        labelled = await project.get_all(model, f"{path}/resource_label_events", what)
    said = [note for discussion in discussions for note in discussion.notes]
    return [*_translated(topic, name, said, lines, labelled)]


def _translated(
    topic: payloads.Topic,
    name: str,
    notes: Sequence[payloads.Note],
    lines: Mapping[int, LineComment],
    labelled: Sequence[payloads.LabelEvent],
) -> Iterator[ForgeEvent]:
    def by(user: payloads.User) -> partial[ForgeEvent]:
        is_pull = isinstance(topic, payloads.MergeRequest)
        event = partial(ForgeEvent, number=topic.iid, is_pull=is_pull, url=topic.web_url)
        return partial(event, author=user.username, by_bot=user.is_bot)

    yield by(topic.author)(
        key=f"opened:{name}",
        kind="opened",
        time=topic.created_at,
        text=topic.description,
        is_edited=any(note.system and note.body == "changed the description" for note in notes),
    )
    for note in notes:
        if not note.system:
            yield by(note.author)(
                key=f"note:{note.id}",
                kind="comment",
                time=note.created_at,
                url=note_url(topic.web_url, note),
                text=note.body,
                is_edited=note.updated_at - note.created_at > _SAVING_TIME,
                line=lines.get(note.id),
            )
    for each in labelled:
        if each.action == "add" and each.user and each.label:
            key = f"label:{each.id}"
            yield by(each.user)(key=key, kind="label", time=each.created_at, text=each.label.name)
