"""A session's branches as a tree, and a diff as a list of files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from bot.render.blocks import Block, Code, Paragraph, Span
from bot.render.markdown import parse_plain
from bot.render.phrases import clip, count, dollars, dotted, extent, inert, naming, one_line, point
from bot.workspace.changes import Diff, Size

_FILES_LISTED = 20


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
    costs: Sequence[float | None]
    link: str | None


def tree_blocks(twigs: Sequence[Twig], here: str) -> list[Block]:
    def grow(parent: str | None, indent: str) -> Iterator[Block]:
        children = [twig for twig in twigs if twig.parent == parent]
        for twig in children:
            joint, onward = ("└ ", "\u2003") if twig is children[-1] else ("├ ", "│\u2002")
            if parent is None:
                joint = onward = ""
            yield Paragraph((Span(indent + joint + _describe(twig, here)),), tight=True)
            yield from grow(twig.name, indent + onward)

    return list(grow(None, ""))


def _describe(twig: Twig, here: str) -> str:
    origin = f"from {point(twig.forked_at)}: " if twig.parent else ""
    return dotted(
        f"{origin}“{clip(twig.title, 40)}”",
        twig.model,
        f"at {point(twig.at)}",
        extent(twig.size) if twig.size else None,
        dollars(*twig.costs),
        "← here" if twig.name == here else twig.link or "no thread",
    )


def diff_blocks(diff: Diff, old: int, new: int, mask: Callable[[str], str]) -> list[Block]:
    span = f"From {point(old)} to {point(new)}: {extent(diff.size)}."
    rows = [
        ("binary" if file.binary else f"+{file.added} −{file.removed}", mask(file.path))
        for file in diff.files[:_FILES_LISTED]
    ]
    width = max((len(size) for size, _ in rows), default=0)
    lines = [f"{size:{width}}  {clip(inert(one_line(path)), 100)}" for size, path in rows]
    if more := diff.size.files - len(rows):
        lines.append(f"and {count(more, 'more file')}")
    blocks = [*parse_plain(span), Code("\n".join(lines))]
    if diff.left_out:
        blocks += parse_plain(
            f"Changed, but not fit for a patch: {naming([*map(mask, diff.left_out)])}."
        )
    if diff.patch is None:
        blocks += parse_plain("The patch is over 8 MB, too big to attach.")
    return blocks
