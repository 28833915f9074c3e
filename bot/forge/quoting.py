"""Quotes issues, pull requests and their checks to the model, within a bounded size."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from bot.forge.api import Forge
from bot.forge.items import (
    ChangedFile,
    CheckFailure,
    Comment,
    LineComment,
    PullRequest,
    Quotation,
    Topic,
)
from bot.forge.patches import find_line
from bot.forge.references import PullReference, TopicReference
from bot.forge.text import last_lines, shortened, visible_markdown

MAX_CHARACTERS = 20_000
"""Of all the quotations for one reference."""
_MAX_BODY_CHARACTERS = 8000
_MAX_COMMENT_CHARACTERS = 4000
_MAX_LIST_CHARACTERS = 2500
_MAX_COMMENTS = 30
_MAX_DETAILED_CHARACTERS = 40_000
_MAX_DETAILED_COMMENTS = 100
_MAX_HUNK_CHARACTERS = 800
_MAX_LOGS = 5


async def quote_topic(forge: Forge, reference: TopicReference) -> list[Quotation]:
    """Return the description, the comment that was linked to, and the latest that fit."""
    description, comments, _ = await _fetch(forge, reference)

    def is_linked(comment: Comment) -> bool:
        urls = (comment.url, *(line.url for line in comment.lines))
        return any(url.endswith(f"#{reference.anchor}") for url in urls)

    def quoted(comment: Comment) -> Quotation:
        about = f"{_kind_of(comment)} {description.about}"
        by_bystander = comment.author != description.author and not is_linked(comment)
        return Quotation(about, comment.author, comment.time, comment.text, by_bystander)

    by_importance = sorted((each for each in comments if each.text), key=is_linked)
    return _fitted(description, [*map(quoted, by_importance)], MAX_CHARACTERS, _MAX_COMMENTS)


async def quote_in_detail(forge: Forge, reference: TopicReference) -> list[Quotation]:
    """Return the description and the latest comments, each with its id and any diff hunk."""
    description, comments, files = await _fetch(forge, reference)
    quotations = []
    for comment in comments:
        body = visible_markdown(comment.body)
        if body or comment.verdict not in (None, "commented"):
            about = f"{_kind_of(comment)} {description.about}, id {comment.key}"
            quotations.append(Quotation(about, comment.author, comment.time, body or "(No text.)"))
        for line in comment.lines:
            about = f"comment on a line of {description.about}, id {line.id}"
            quotations.append(Quotation(about, comment.author, comment.time, _on_line(line, files)))
    return _fitted(description, quotations, _MAX_DETAILED_CHARACTERS, _MAX_DETAILED_COMMENTS)


async def quote_checks(forge: Forge, reference: TopicReference) -> list[Quotation]:
    """Return where a pull request's checks stand, and the ends of the failed ones' logs."""
    pull, now = await forge.pull(reference.number), datetime.now(UTC)
    checks, failures = await forge.checks(pull), await forge.failed_checks(pull)
    troubles = [trouble.text for trouble in forge.unreadable_checks()]
    lines = [
        list_line(f"{state.capitalize()} ({len(names)})", names)
        for state in ("failed", "running", "passed", "skipped")
        if (names := [check.name for check in checks if check.state == state])
    ]
    if not (lines or troubles):
        lines = ["No check has reported on this commit."]
    if len(failures) > _MAX_LOGS:
        lines.append(f"[Logs left out: {len(failures) - _MAX_LOGS}]")
    summary = "\n".join([f"Head: {pull.commit}", *lines, *troubles])
    quotations = [Quotation(f"checks of pull request {reference}", "CI", now, summary)]
    for failure in failures[:_MAX_LOGS]:
        log = await forge.log(failure) if failure.remedy == "fix" else failure.summary
        text = f"{failure_name(failure)}: {failure.url}\n{log}"
        quotations.append(Quotation(f"failed check of pull request {reference}", "CI", now, text))
    return quotations


def list_line(heading: str, items: Sequence[str]) -> str:
    """Return a heading with its items on one line, or nothing if there are none."""
    return shortened(f"{heading}: {', '.join(items)}", _MAX_LIST_CHARACTERS) if items else ""


def failure_name(failure: CheckFailure) -> str:
    return failure.name if failure.how == "failed" else f"{failure.name} ({failure.how})"


async def _fetch(
    forge: Forge, reference: TopicReference
) -> tuple[Quotation, list[Comment], list[ChangedFile]]:
    """Return a topic's description, its comments from oldest to newest, and its changed files."""
    read = forge.pull if isinstance(reference, PullReference) else forge.issue
    topic = await read(reference.number)
    comments, files = await forge.comments(topic), []
    if isinstance(topic, PullRequest):
        files = await forge.files(topic.number)
        about, facts = f"pull request {reference}", await _facts(forge, topic, files)
        comments = [*comments, *await forge.reviews(topic.number)]
    else:
        about, facts = f"issue {reference}", [f"State: {topic.state}"]
    return _description(about, topic, facts), sorted(comments, key=lambda each: each.time), files


async def _facts(forge: Forge, pull: PullRequest, files: list[ChangedFile]) -> list[str]:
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


def _kind_of(comment: Comment) -> str:
    return f"review ({comment.verdict.replace('_', ' ')}) of" if comment.verdict else "comment on"


def _on_line(comment: LineComment, files: list[ChangedFile]) -> str:
    """Return a comment under its hunk. If the forge keeps no hunk, the present diff supplies it."""
    hunk = comment.hunk
    if not hunk and comment.line and not comment.is_outdated:
        patch = next((each.patch for each in files if each.path == comment.path), "")
        found = find_line(patch, comment.line, on_old_side=comment.is_on_old_side)
        hunk = found.hunk if found else ""
    code = (f"    {line}" for line in last_lines(hunk.rstrip(), _MAX_HUNK_CHARACTERS).splitlines())
    return "\n".join([f"{comment.location}:", *code, visible_markdown(comment.body)])


def _fitted(
    description: Quotation, comments: list[Quotation], characters: int, most: int
) -> list[Quotation]:
    """Return the description, and as many comments from the list's end as fit, oldest first."""
    characters_left, kept = characters - len(description.text), list[Quotation]()
    for comment in comments[::-1][:most]:
        text = shortened(comment.text, _MAX_COMMENT_CHARACTERS)
        if (characters_left := characters_left - len(text)) < 0:
            break
        kept.insert(0, replace(comment, text=text))
    if left_out := len(comments) - len(kept):
        description = replace(
            description, text=f"{description.text}\n\n[Comments left out: {left_out}]"
        )
    return [description, *sorted(kept, key=lambda each: each.time)]
