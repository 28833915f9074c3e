"""What a run is doing now, as it shows under the model's text."""

from collections.abc import Iterator, Sequence

from bot.render.phrases import clip, count, duration, inert, retrying, subject
from bot.render.text.blocks import Block, Code, Paragraph, Span
from bot.render.text.markdown import parse_plain
from bot.render.view import Step, View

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
