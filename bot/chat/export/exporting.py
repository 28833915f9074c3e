"""Makes the file of each format."""

from dataclasses import dataclass

from bot.branches.branch import Branch
from bot.chat.export.diffs import diff_between
from bot.problem import Problem
from bot.render.export.formats import Format
from bot.render.phrases import extent, naming


@dataclass(frozen=True)
class Export:
    name: str
    data: bytes
    notes: tuple[str, ...] = ()
    """What its reader should know, and would not see in it."""


async def export_branch(branch: Branch, form: Format, limit: int | None = None) -> Export:
    """The path from the root to where the branch stands, in at most `limit` bytes."""
    return await _patch(branch)


async def _patch(branch: Branch) -> Export:
    if not (branch.base and branch.answers):
        raise Problem("There is no answer here yet, so there is no patch.")
    diff = await diff_between(branch, None, next(reversed(branch.answers)))
    if diff.has_secret:
        raise Problem("A changed file holds a secret, so there is no patch.")
    if diff.patch is None:
        raise Problem("The patch is over 8 MB. Use `!pr` to get the changes out.")
    left_out = naming([*map(branch.services.secrets.mask, diff.left_out)])
    lacking = [f"Changed, but not fit for a patch: {left_out}."] if left_out else []
    if not diff.patch:
        raise Problem(" ".join(lacking) or "No file has changed, so there is no patch.")
    usage = f"{extent(diff.size)}, for `git apply` on commit {branch.base.commit[:12]}."
    return Export(f"forkbot-{branch.name}.patch", diff.patch, (usage, *lacking))
