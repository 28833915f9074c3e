"""Lays out a run's view as posts: the model's text, the progress, the footer and the buttons."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bot.render.page import Button, Page
from bot.render.phrases import (
    clip,
    count,
    describe_retry,
    describe_size,
    dollars,
    dotted,
    duration,
    output_tail,
    running_time,
    subject,
)
from bot.render.proof import check_progress_blocks, proof_buttons, remarks, verdict
from bot.render.text.blocks import Block, Dialect, MessageText, Paragraph, Span
from bot.render.text.markdown import parse_plain
from bot.render.text.paging import LastPage, paginate
from bot.render.text.streaming import PageCache
from bot.render.view import NOTHING_TO_REPORT, AnswerDetails, CheckState, Step, View

LONG_RUN_SECONDS = 60
"""After this long the person who asked has looked away, so the end of the run mentions them."""

_RECENT_STEPS = 3


def run_pages(
    view: View, dialect: Dialect, *, run: str, asker: str | None, now: float
) -> list[Page]:
    """Return the pages that show a run as it stands at `now`. There is always at least one.

    `run` is the id for the Stop button, and `asker` is the user to mention when that is needed.
    """
    if view.has_nothing_to_report:
        notes = [block for note in view.notes for block in parse_plain(note)]
        return as_pages(paginate([*parse_plain(NOTHING_TO_REPORT), *notes], dialect))
    if view.page_cache is None or view.page_cache.dialect is not dialect:
        view.page_cache = PageCache(dialect)
    full, last = view.page_cache.pages(view.texts)
    return full + _last_pages(view, last, dialect, run=run, asker=asker, now=now)


def plain_pages(text: MessageText, dialect: Dialect, *buttons: Button) -> list[Page]:
    """Return the pages for one of forkbot's own messages."""
    return as_pages(paginate(parse_plain(text), dialect), buttons=buttons)


def as_pages(texts: list[str], footer: str = "", buttons: tuple[Button, ...] = ()) -> list[Page]:
    """Return a page for each text, with the footer and the buttons on the last."""
    return [*map(Page, texts[:-1]), *(Page(text, footer, buttons) for text in texts[-1:])]


def _last_pages(
    view: View, last: LastPage, dialect: Dialect, *, run: str, asker: str | None, now: float
) -> list[Page]:
    """Return the last page of the model's text with the progress or the outcome added to it."""
    notes = [block for note in view.notes for block in parse_plain(note)]
    if view.outcome is None:
        texts = paginate([*notes, *_progress_blocks(view, now)], dialect, last)
        stop = Button("Stop", f"stop:{run}")
        return as_pages(texts or [dialect.escape("⏳ Working…")], buttons=(stop,))

    footer, buttons = _footer(view), (*_buttons(view.answer), *_check_buttons(view.check))
    # Edits notify nobody, so a page that must be noticed stands alone, with a mention.
    if view.error:
        texts = paginate([*parse_plain(f"⚠️ {view.error}"), *notes], dialect)
        error, *rest = as_pages(texts, footer, buttons)
        return [*as_pages(paginate([], dialect, last)), replace(error, mention=asker), *rest]
    placeholder = "Stopped." if view.outcome == "stopped" else "The model ended without a word."
    texts = paginate(notes, dialect, last) or [dialect.escape(placeholder)]
    check, overflow = [*_check_blocks(view.check, now)], []
    if check:
        # A further page would move the ones that mention the asker, which would ping them again.
        lead = notes if view.texts or notes else parse_plain(placeholder)
        with_check = paginate([*lead, *check], dialect, last)
        if len(with_check) == len(texts):
            texts = with_check
        else:
            overflow = as_pages(paginate(check, dialect))
    pages = as_pages(texts, footer, buttons)
    if view.outcome == "finished" and view.answer:
        is_away = view.is_unattended or view.ended - view.started > LONG_RUN_SECONDS
        pages += _mention_pages(view.answer, dialect, asker, is_away=is_away)
    return pages + overflow


def _mention_pages(
    answer: AnswerDetails, dialect: Dialect, asker: str | None, *, is_away: bool
) -> list[Page]:
    """Return new posts that mention the asker, if they must confirm or have looked away."""
    if answer.confirmation:
        first, *rest = answer.confirmation
        return [replace(first, mention=asker), *rest]
    if asker and is_away:
        return [Page(dialect.escape(f"Answer {answer.number} is ready."), mention=asker)]
    return []


def _footer(view: View) -> str:
    answer = view.answer
    if answer is None:
        return ""
    return dotted(
        f"answer {answer.number}",
        view.outcome if view.outcome != "finished" else None,
        count(len(view.steps), "step") if view.steps else None,
        describe_size(answer.change) if answer.change and answer.change.files else None,
        duration(answer.seconds),
        dollars(*answer.costs) if any(cost != 0 for cost in answer.costs) else None,
        verdict(view.check.proof) if view.check.proof and not view.check.progress else None,
    )


def _check_blocks(check: CheckState, now: float) -> Iterator[Block]:
    """Yield the check as a step while it runs, and afterwards the remarks on its verdict."""
    if check.progress:
        yield from check_progress_blocks(check.progress, now)
    else:
        lines = [*(remarks(check.proof) if check.proof else ()), check.note]
        yield from parse_plain("\n".join(filter(None, lines)))


def _check_buttons(check: CheckState) -> tuple[Button, ...]:
    if check.progress:
        return (Button("Stop", f"stop:{check.job}"),)
    return proof_buttons(check.proof) if check.proof else ()


def _buttons(answer: AnswerDetails | None) -> tuple[Button, ...]:
    if answer is None:
        return ()
    changed = bool(answer.change and answer.change.files)
    offered = (
        ("Continue", "continue", answer.capped),
        ("Fork", "fork", True),
        ("Diff", "diff", changed),
        ("Undo", "undo", True),
        ("Pull request", "pr", changed),
    )
    return tuple(Button(label, f"{action}:{answer.entry}") for label, action, on in offered if on)


def _progress_blocks(view: View, now: float) -> Iterator[Block]:
    """Yield what the run is doing now, which shows under the model's text."""
    recent = view.steps[-_RECENT_STEPS:]
    lines = [_step_line(step, now) for step in recent]
    if earlier := view.steps[:-_RECENT_STEPS]:
        lines.insert(0, [Span(_earlier_steps_line(earlier))])
    if view.thinking:
        lines.append([Span("⏳ Thinking…")])
    if lines:
        yield Paragraph(tuple(span for line in lines for span in (Span("\n"), *line))[1:])
    if recent and recent[-1].ok is None:
        yield output_tail(recent[-1].output)
    if view.cloning:
        yield from parse_plain(f"⏳ Cloning the repository: {view.cloning}")
    if view.setup is not None:
        yield from parse_plain("⏳ Setting up the repository…")
        yield output_tail(view.setup)
    if view.place:
        yield from parse_plain(f"⏳ Waiting for a turn: number {view.place} in line")
    if view.summarising:
        yield from parse_plain("⏳ Summarising the conversation…")
    if view.retry:
        yield from parse_plain(f"⏳ {describe_retry(view.retry)}")
    if view.queued:
        yield from parse_plain(f"{count(view.queued, 'message')} waiting for the next turn")


def _earlier_steps_line(earlier: Sequence[Step]) -> str:
    steps, failed = count(len(earlier), "earlier step"), sum(not step.ok for step in earlier)
    return f"… {steps}, {failed} failed" if failed else f"✓ {steps}"


def _step_line(step: Step, now: float) -> list[Span]:
    mark = {True: "✓", False: "✗", None: "⏳"}[step.ok]
    spans = [Span(f"{mark} {clip(step.call.name, 30)} ")]
    if detail := subject(step.call):
        spans.append(Span(detail, code=True))
    if step.ok is None and (time := running_time(step.started, now)):
        spans.append(Span(f" · {time}"))
    return spans
