"""What a run is doing now, as it shows under the model's text.

From a view to the posts that show it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bot.render.page import Button, Page
from bot.render.phrases import (
    clip,
    count,
    dollars,
    dotted,
    duration,
    extent,
    inert,
    retrying,
    subject,
)
from bot.render.text.blocks import Block, Code, Dialect, Paragraph, Span, Text
from bot.render.text.markdown import parse_plain
from bot.render.text.paging import LastPage, paginate
from bot.render.text.streaming import Flow
from bot.render.view import Answered, Step, View

_RECENT_STEPS = 3
_OUTPUT_LINES = 3


def progress_blocks(view: View, now: float) -> Iterator[Block]:
    recent = view.steps[-_RECENT_STEPS:]
    lines = [_step_line(step, now) for step in recent]
    if earlier := view.steps[:-_RECENT_STEPS]:
        lines.insert(0, [Span(_summary(earlier))])
    if view.thinking:
        lines.append([Span("⏳ Thinking…")])
    if lines:
        yield Paragraph(tuple(span for line in lines for span in (Span("\n"), *line))[1:])
    if recent and recent[-1].ok is None:
        yield tail(recent[-1].output)
    if view.cloning:
        yield from parse_plain(f"⏳ Cloning the repository: {view.cloning}")
    if view.setup is not None:
        yield from parse_plain("⏳ Setting up the repository…")
        yield tail(view.setup)
    if view.place:
        yield from parse_plain(f"⏳ Waiting for a turn: number {view.place} in line")
    if view.summarising:
        yield from parse_plain("⏳ Summarising the conversation…")
    if view.retry:
        yield from parse_plain(f"⏳ {retrying(view.retry)}")
    if view.queued:
        yield from parse_plain(f"{count(view.queued, 'message')} waiting for the next turn")


def tail(output: str) -> Code:
    lines = [shown for line in output.splitlines() if (shown := inert(line)).strip()]
    return Code("\n".join(clip(line, 100) for line in lines[-_OUTPUT_LINES:]))


def _summary(earlier: Sequence[Step]) -> str:
    steps, failed = count(len(earlier), "earlier step"), sum(not step.ok for step in earlier)
    return f"… {steps}, {failed} failed" if failed else f"✓ {steps}"


def _step_line(step: Step, now: float) -> list[Span]:
    mark = {True: "✓", False: "✗", None: "⏳"}[step.ok]
    spans = [Span(f"{mark} {clip(step.call.name, 30)} ")]
    if what := subject(step.call):
        spans.append(Span(what, code=True))
    if step.ok is None and (seconds := (now - step.started) // 5 * 5):  # each tick costs an edit
        spans.append(Span(f" · {duration(seconds)}"))
    return spans


LONG_RUN = 60  # seconds after which the asker has looked away


def plain_pages(text: Text, dialect: Dialect, *buttons: Button) -> list[Page]:
    """One of forkbot's own messages."""
    return as_pages(paginate(parse_plain(text), dialect), buttons=buttons)


def run_pages(view: View, dialect: Dialect, *, run: str, asker: str, now: float) -> list[Page]:
    """Never none: even a run with nothing to say has a post."""
    if view.flow is None or view.flow.dialect is not dialect:
        view.flow = Flow(dialect)
    full, last = view.flow.pages(view.texts)
    return full + _last_pages(view, last, dialect, run=run, asker=asker, now=now)


def _last_pages(
    view: View, said: LastPage, dialect: Dialect, *, run: str, asker: str, now: float
) -> list[Page]:
    notes = [block for note in view.notes for block in parse_plain(note)]
    if view.outcome is None:
        texts = paginate([*notes, *progress_blocks(view, now)], dialect, said)
        stop = Button("Stop", f"stop:{run}")
        return as_pages(texts or [dialect.escape("⏳ Working…")], buttons=(stop,))

    footer, buttons = _footer(view), _buttons(view.answer)
    # Edits notify nobody, so a page that must be noticed stands alone, with a mention.
    if view.error:
        texts = paginate([*parse_plain(f"⚠️ {view.error}"), *notes], dialect)
        error, *rest = as_pages(texts, footer, buttons)
        return [*as_pages(paginate([], dialect, said)), replace(error, mention=asker), *rest]
    silence = "Stopped." if view.outcome == "stopped" else "The model ended without a word."
    texts = paginate(notes, dialect, said) or [dialect.escape(silence)]
    pages = as_pages(texts, footer, buttons)
    if view.outcome == "finished" and view.answer:
        pages += _summons(view.answer, view.ended - view.started, dialect, asker)
    return pages


def _summons(answer: Answered, seconds: float, dialect: Dialect, asker: str) -> list[Page]:
    """A post that calls the asker back, if there is cause."""
    if answer.confirmation:
        first, *rest = answer.confirmation
        return [replace(first, mention=asker), *rest]
    if seconds > LONG_RUN:
        return [Page(dialect.escape(f"Answer {answer.number} is ready."), mention=asker)]
    return []


def as_pages(texts: list[str], footer: str = "", buttons: tuple[Button, ...] = ()) -> list[Page]:
    return [*map(Page, texts[:-1]), *(Page(text, footer, buttons) for text in texts[-1:])]


def _footer(view: View) -> str:
    answer = view.answer
    if answer is None:
        return ""
    return dotted(
        f"answer {answer.number}",
        view.outcome if view.outcome != "finished" else None,
        count(len(view.steps), "step") if view.steps else None,
        extent(answer.change) if answer.change and answer.change.files else None,
        duration(answer.seconds),
        dollars(*answer.costs) if any(cost != 0 for cost in answer.costs) else None,
    )


def _buttons(answer: Answered | None) -> tuple[Button, ...]:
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
