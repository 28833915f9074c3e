"""A diff as a list of files."""

from collections.abc import Callable, Sequence

from bot.render.phrases import clip, count, extent, inert, naming, one_line, point
from bot.render.text.blocks import Block, Code
from bot.render.text.markdown import parse_plain
from bot.workspace.checkpoints.changes import Diff

_FILES_LISTED = 20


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
    if diff.upstream:
        blocks += parse_plain(
            f"Upstream's changes are left out. The work now builds on {patch_base(diff.upstream)}."
        )
    if diff.left_out:
        blocks += parse_plain(
            f"Changed, but not fit for a patch: {naming([*map(mask, diff.left_out)])}."
        )
    if diff.patch is None:
        blocks += parse_plain("The patch is over 8 MB, too big to attach.")
    return blocks


def patch_base(commits: Sequence[str]) -> str:
    """Name the commit, or the merge of commits, that a patch applies to."""
    names = " and ".join(commit[:12] for commit in commits)
    return f"the merge of commits {names}" if len(commits) > 1 else f"commit {names}"
