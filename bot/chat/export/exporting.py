"""Makes the file of each format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import anyio.to_thread

from bot.branches.branch import Branch
from bot.chat.export.diffs import diff_between
from bot.chat.export.gathering import branch_account, session_account
from bot.problem import Problem
from bot.render.export import shortening, tau
from bot.render.export.account import Account
from bot.render.export.formats import Format
from bot.render.export.markdown import as_markdown
from bot.render.export.rewriting import rewritten
from bot.render.phrases import extent, inert, naming
from bot.render.replies.diff import patch_base
from bot.sessions.entries import Compaction
from bot.sessions.replay import replay

V = TypeVar("V", Account, tau.Handover)
_FOR_TAU = (
    "Tau opens this once its index lists it: forkbot's `docs/reference/export.md` has the "
    "commands. The changed files are not in it, but in the `patch` format."
)


@dataclass(frozen=True)
class Export:
    name: str
    data: bytes
    notes: tuple[str, ...] = ()
    """What its reader should know, and would not see in it."""


async def export_branch(branch: Branch, form: Format, limit: int | None = None) -> Export:
    """The path from the root to where the branch stands, in at most `limit` bytes."""
    match form:
        case Format.PATCH:
            return await _patch(branch)
        case Format.TAU:
            made = await _write(branch, "jsonl", tau.as_tau, tau.versions(_handover(branch)), limit)
            return replace(made, notes=(_FOR_TAU, *made.notes))
    return await _to_read(branch, form, await branch_account(branch), limit)


async def export_session(root: Branch, form: Format) -> Export:
    """A patch and a session of Tau can hold only one branch, so they hold the first."""
    if form in (Format.PATCH, Format.TAU):
        return await export_branch(root, form)
    return await _to_read(root, form, await session_account(root), None)


async def _to_read(branch: Branch, form: Format, account: Account, limit: int | None) -> Export:
    from bot.render.export.html import as_html  # `serve` loads jinja2 and pygments only for this

    suffix, writer = ("html", as_html) if form is Format.HTML else ("md", as_markdown)
    return await _write(branch, suffix, writer, shortening.versions(account), limit)


async def _write(
    branch: Branch,
    suffix: str,
    writer: Callable[[V], Iterable[str]],
    versions: Iterable[V],
    limit: int | None,
) -> Export:
    name = f"forkbot-{branch.name}.{suffix}"
    command = f"forkbot export {branch.log.id} --branch {branch.name}"
    whole = f"The operator can get it whole with `{command}`."

    def first_that_fits() -> Export:
        for version in versions:
            data = bytearray()
            for text in writer(version):
                data += text.encode(errors="replace")
                if limit and len(data) > limit:
                    break
            else:
                note = f"Shortened to fit an upload: {version.shortened}. {whole}"
                return Export(name, bytes(data), (note,) if version.shortened else ())
        raise Problem(f"Even shortened, this export is too big to upload. {whole}")

    return await anyio.to_thread.run_sync(first_that_fits, abandon_on_cancel=True)


def _handover(branch: Branch) -> tau.Handover:
    path, mask = [*branch.path], branch.secrets.mask
    context = replay(path)
    if context.summary is None and not context.turns:
        raise Problem(
            "No model has been asked anything here, so there is nothing to carry on from."
        )
    past = replay([entry for entry in path if not isinstance(entry, Compaction)]).turns
    return tau.Handover(
        title=inert(mask(branch.title)),
        time=path[-1].time,
        earlier=[rewritten(each, mask) for key, each in past.items() if key not in context.turns],
        summary=context.summary and mask(context.summary),
        turns=[rewritten(each, mask) for each in context.turns.values()],
    )


async def _patch(branch: Branch) -> Export:
    if not (branch.base and branch.answers):
        raise Problem("There is no answer here yet, so there is no patch.")
    diff = await diff_between(branch, None, next(reversed(branch.answers)))
    if diff.has_secret:
        raise Problem("A changed file holds a secret, so there is no patch.")
    if diff.patch is None:
        raise Problem("The patch is over 8 MB. Use `!pr` to get the changes out.")
    left_out = naming([*map(branch.secrets.mask, diff.left_out)])
    lacking = [f"Changed, but not fit for a patch: {left_out}."] if left_out else []
    if not diff.patch:
        raise Problem(" ".join(lacking) or "No file has changed, so there is no patch.")
    base = patch_base(diff.upstream or [branch.base.commit])
    usage = f"{extent(diff.size)}, for `git apply` on {base}."
    return Export(f"forkbot-{branch.name}.patch", diff.patch, (usage, *lacking))
