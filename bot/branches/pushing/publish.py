"""A branch's work as commits on a `forkbot/…` branch of the remote."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bot.branches.branch import Branch
from bot.branches.pushing.destination import Aim, last_pushed, publisher
from bot.branches.pushing.records import Packed, Pushed
from bot.branches.records import Accepted
from bot.branches.running.speech import quoted
from bot.branches.sandbox import files
from bot.coding.describing import WriteUp
from bot.problem import Problem
from bot.sessions.entries import new_id
from bot.workspace.publishing.packer import UNATTRIBUTED, Authorship
from bot.workspace.publishing.publisher import Diverged, Preview, Publisher

_SLUG = 40  # characters
_MERGED = "Commits that others pushed to your branch were merged into your clone."


def new_git_branch(title: str) -> str:
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall("[a-z0-9]+", plain))
    slug = slug if len(slug) <= _SLUG else slug[: _SLUG + 1].rpartition("-")[0]
    return f"forkbot/{slug or 'change'}-{new_id()[:6]}"


async def preview(branch: Branch, aim: Aim) -> Preview:
    """For this and what follows, the caller holds the branch's `busy`."""
    with _telling_the_model(branch):
        return await _publisher(branch, aim).preview()


async def pack(
    branch: Branch,
    aim: Aim,
    words: WriteUp,
    title: str | None,
    replacement: str | None,
    authorship: Authorship = UNATTRIBUTED,
) -> tuple[str, tuple[str, ...]]:
    """Commit what is uncommitted. Returns the entry of what is ready to push, and any caveats."""
    with _telling_the_model(branch):
        parcel = await _publisher(branch, aim).pack(words.commit, authorship)
    for text in (*parcel.notes, *([_MERGED] if parcel.merged else [])):
        note(branch, text)
    packed = Packed(
        git_branch=aim.git_branch,
        base=parcel.base,
        commit=parcel.commit,
        new=parcel.new,
        ci_files=tuple(map(branch.secrets.mask, parcel.ci_files)),
        answer=branch.latest_number,
        words=words,
        title=title,
        replacement=replacement,
        merged=aim.merged,
        author=authorship.author,
    )
    entry = branch.record(packed)
    await branch.commit()
    return entry, parcel.notes


async def push(branch: Branch, entry: str) -> None:
    packed = branch.own(Packed)[entry]
    await _publisher(branch, Aim.of(packed)).push(packed.commit)
    branch.record(Pushed(packed=entry))
    note(branch, f"Your changes were committed, and pushed as {packed.git_branch}.")
    await branch.commit()


async def catch_up(branch: Branch) -> None:
    """Bring in what others have pushed, so that the agent sees what CI and reviewers saw."""
    if packed := last_pushed(branch):
        with suppress(Problem), _telling_the_model(branch):
            if await _publisher(branch, Aim.of(packed)).catch_up("Keep the work so far"):
                note(branch, _MERGED)


def note(branch: Branch, text: str) -> None:
    """Tell the model something about its files, with its next prompt. An undo takes it back."""
    if all(said.text != text for said in branch.pending_notes.values()):
        branch.accept(Accepted(speaker=None, text=text, background=True, belongs_to="files"))


@contextmanager
def _telling_the_model(branch: Branch) -> Iterator[None]:
    """It will be asked to mend what stood in the way."""
    try:
        yield
    except Diverged as diverged:
        note(
            branch,
            f"Others pushed to your branch. To take that in, run `git merge {diverged.ref}`.",
        )
        raise
    except Problem as problem:
        note(branch, f"Your work could not be made ready to push:\n{quoted(str(problem))}\n")
        raise


def _publisher(branch: Branch, aim: Aim) -> Publisher:
    return publisher(branch, files.workspace_of(branch), aim)
