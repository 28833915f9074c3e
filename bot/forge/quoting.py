"""Quotes issues and pull requests with their comments, within a bounded size."""

from collections.abc import Sequence
from dataclasses import replace

from bot.forge.api import Forge
from bot.forge.items import CheckFailure, Comment, PullRequest, Quotation, Topic
from bot.forge.references import PullReference, TopicReference
from bot.forge.text import shortened, visible_markdown

MAX_CHARACTERS = 20_000
"""Of all the quotations for one reference."""
_MAX_BODY_CHARACTERS = 8000
_MAX_COMMENT_CHARACTERS = 4000
_MAX_LIST_CHARACTERS = 2500
_MAX_COMMENTS = 30


async def quote_topic(forge: Forge, reference: TopicReference) -> list[Quotation]:
    """Return the description, the comment that was linked to, and the latest that fit."""
    read = forge.pull if isinstance(reference, PullReference) else forge.issue
    topic = await read(reference.number)
    if isinstance(topic, PullRequest):
        description = _description(f"pull request {reference}", topic, await _facts(forge, topic))
        comments = [*await forge.comments(topic), *await forge.reviews(topic.number)]
    else:
        description = _description(f"issue {reference}", topic, [f"State: {topic.state}"])
        comments = await forge.comments(topic)
    return _with_comments(description, comments, reference.anchor)


def list_line(heading: str, items: Sequence[str]) -> str:
    """Return a heading with its items on one line, or nothing if there are none."""
    return shortened(f"{heading}: {', '.join(items)}", _MAX_LIST_CHARACTERS) if items else ""


def failure_name(failure: CheckFailure) -> str:
    return failure.name if failure.how == "failed" else f"{failure.name} ({failure.how})"


async def _facts(forge: Forge, pull: PullRequest) -> list[str]:
    files = await forge.files(pull.number)
    changes = [f"{each.path} ({each.status}, +{each.added} -{each.removed})" for each in files]
    failed = [*map(failure_name, await forge.failed_checks(pull))]
    return [
        f"State: {pull.state}{' (draft)' if pull.draft else ''}",
        f"Branches: {pull.head}{' (of a fork)' if pull.from_fork else ''} into {pull.base}",
        "It conflicts with its base." if pull.has_conflict and pull.state == "open" else "",
        list_line(f"Changed files ({pull.file_count or len(files)})", changes),
        list_line("Failed checks", failed),
        *(trouble.text for trouble in forge.unreadable_checks()),
    ]


def _description(about: str, topic: Topic, facts: list[str]) -> Quotation:
    lines = [f"Title: {topic.title}", *facts, list_line("Labels", topic.labels)]
    heading = "\n".join(filter(None, lines))
    text = f"{heading}\n\n{shortened(visible_markdown(topic.body), _MAX_BODY_CHARACTERS)}"
    return Quotation(about, topic.author, topic.created, text.strip())


def _with_comments(description: Quotation, comments: list[Comment], anchor: str) -> list[Quotation]:
    def is_linked(comment: Comment) -> bool:
        urls = (comment.url, *(line.url for line in comment.lines))
        return any(url.endswith(f"#{anchor}") for url in urls)

    comments = sorted((each for each in comments if each.text), key=lambda each: each.time)
    characters_left, kept = MAX_CHARACTERS - len(description.text), {}
    for comment in sorted(comments, key=is_linked)[::-1][:_MAX_COMMENTS]:
        verdict = (comment.verdict or "").replace("_", " ")
        kind = f"review ({verdict}) of" if verdict else "comment on"
        text = shortened(comment.text, _MAX_COMMENT_CHARACTERS)
        if (characters_left := characters_left - len(text)) < 0:
            break
        about = f"{kind} {description.about}"
        by_bystander = comment.author != description.author and not is_linked(comment)
        kept[comment.key] = Quotation(about, comment.author, comment.time, text, by_bystander)
    if left_out := len(comments) - len(kept):
        description = replace(
            description, text=f"{description.text}\n\n[Comments left out: {left_out}]"
        )
    return [description, *(kept[each.key] for each in comments if each.key in kept)]
