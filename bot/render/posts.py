"""From a view to the posts that show it."""

from dataclasses import replace

from bot.render.page import Button, Page
from bot.render.phrases import (
    count,
    dollars,
    dotted,
    duration,
    extent,
)
from bot.render.progress import progress_blocks
from bot.render.text.blocks import Text
from bot.render.text.dialect import Dialect
from bot.render.text.flow import Flow
from bot.render.text.markdown import parse_plain
from bot.render.text.paging import LastPage, paginate
from bot.render.view import Answered, View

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
