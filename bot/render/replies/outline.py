"""A session's branches as a tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bot.coding.cost import Cost
from bot.render.phrases import clip, dollars, dotted, extent, point
from bot.render.text.blocks import Block, Link, Paragraph, Span
from bot.render.text.markdown import link_span
from bot.workspace.checkpoints.changes import Size


@dataclass(frozen=True)
class Twig:
    name: str
    parent: str | None
    forked_at: int
    title: str
    model: str | None
    """Only where it differs from the parent's."""
    at: int
    size: Size | None
    costs: Sequence[Cost]
    link: str | None


def tree_blocks(twigs: Sequence[Twig], here: str) -> list[Block]:
    def grow(parent: str | None, indent: str) -> Iterator[Block]:
        children = [twig for twig in twigs if twig.parent == parent]
        for twig in children:
            joint, onward = ("└ ", "\u2003") if twig is children[-1] else ("├ ", "│\u2002")
            if parent is None:
                joint = onward = ""
            yield Paragraph((Span(indent + joint), *_describe(twig, here)), tight=True)
            yield from grow(twig.name, indent + onward)

    return list(grow(None, ""))


def _describe(twig: Twig, here: str) -> list[Span]:
    origin = f"from {point(twig.forked_at)}: " if twig.parent else ""
    title, is_here = clip(twig.title, 40), twig.name == here
    name = link_span(Link(title, twig.link)) if twig.link and not is_here else Span(f"“{title}”")
    facts = dotted(
        twig.model,
        f"at {point(twig.at)}",
        extent(twig.size) if twig.size else None,
        dollars(*twig.costs),
        "← here" if is_here else None if twig.link else "no thread",
    )
    return [Span(origin), name, Span(f" · {facts}")]
