"""The one post that compares the models in a race."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from bot.render.page import Button, Page
from bot.render.phrases import clip, count, dollars, dotted, duration, extent, one_line
from bot.render.posts import LONG_RUN, as_pages
from bot.render.progress import tail
from bot.render.text.blocks import Block, Paragraph, Span, as_line
from bot.render.text.dialect import Dialect
from bot.render.text.markdown import parse_markdown, parse_plain
from bot.render.text.paging import paginate
from bot.render.view import View

_GIST_SOURCE = 1000  # characters


@dataclass
class Lane:
    model: str
    awaited: Collection[str]
    """The hosts that it has asked for."""
    view: View = field(default_factory=View)
    done: bool = False
    """The check is over too."""
    paused: bool = False
    """A shutdown has cut it off, and it goes on after the restart."""
    passed: bool | None = None
    check_output: str = ""


def board_pages(
    title: str, lanes: Sequence[Lane], dialect: Dialect, *, race: str, asker: str, seconds: float
) -> list[Page]:
    blocks: list[Block] = [*parse_plain(f"Race: {title}")]
    buttons = []
    for number, lane in enumerate(lanes, 1):
        blocks += _lane(number, lane)
        if lane.done and not lane.paused and (answer := lane.view.answer):
            buttons.append(Button(f"Open {number}", f"open:{answer.entry}"))
            if lane.view.outcome == "finished" or (answer.change and answer.change.files):
                buttons.append(Button(f"Adopt {number}", f"adopt:{answer.entry}"))
    over = all(lane.done for lane in lanes)
    if not over:
        buttons.append(Button("Stop", f"stop:{race}"))
    pages = as_pages(paginate(blocks, dialect), buttons=tuple(buttons))
    if over and seconds > LONG_RUN and not any(lane.paused for lane in lanes):
        pages.append(Page(dialect.escape("The race is over."), mention=asker))
    return pages


def _lane(number: int, lane: Lane) -> Iterator[Block]:
    view, answer = lane.view, lane.view.answer
    figures = [count(len(view.steps), "step")] if view.steps and not answer else []
    if answer:
        size = extent(answer.change) if answer.change else ""
        figures = [size, duration(answer.seconds), dollars(*answer.costs)]
    summary = f" {dotted(_standing(lane), *figures)}"
    yield Paragraph((Span(f"{number}: "), Span(clip(lane.model, 60), code=True), Span(summary)))
    said = view.texts[-1][:_GIST_SOURCE] if view.outcome and view.texts else ""
    gist = view.error or as_line(parse_markdown(said))
    note = as_line(parse_plain(view.notes[-1])) if view.notes else ""
    for line in filter(None, [gist, note]):
        yield Paragraph((Span(clip(one_line(line), 200)),), quote=True, tight=True)
    if lane.passed is False:
        yield tail(lane.check_output)


def _standing(lane: Lane) -> str:
    if lane.paused:
        return "paused"
    match lane.view.outcome:
        case None if lane.view.place:
            return f"⏳ number {lane.view.place} in line"
        case None:
            return "⏳ working" if lane.view.setup is None else "⏳ setting up"
        case "failed":
            return "⚠️ failed"
        case "stopped":
            return "stopped"
        case "finished" if not lane.done:
            return "⏳ waiting to hear about a host" if lane.awaited else "⏳ checking"
    return {True: "✓ check passed", False: "✗ check failed", None: "not checked"}[lane.passed]
