"""A branch's work as commits on a `forkbot/…` branch of the remote."""

import re
import unicodedata

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.records import Accepted, Packed, Pushed
from bot.coding.describing import WriteUp
from bot.problem import Problem
from bot.sessions.entries import new_id
from bot.sessions.tree import records
from bot.workspace.publishing import Destination, Diverged, Preview, Publisher
from bot.workspace.urls import public_url

_SLUG = 40  # characters


def addresses(branch: Branch) -> tuple[str, str | None]:
    """The repository's, and that of any fork to push to."""
    base, name = branch.base, branch.target.repo
    if base is None:
        raise Problem("There is nothing to push yet. Ask me for a change first.")
    repo = branch.services.repos.get(name or "")
    if repo is None or public_url(repo.url) != base.url:
        raise Problem(
            f"The settings no longer give `{name}` as {base.url}, so I will not push there. "
            "`!diff` has the change as a patch."
        )
    return repo.url, repo.push_url


def new_git_branch(title: str) -> str:
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall("[a-z0-9]+", plain))
    slug = slug if len(slug) <= _SLUG else slug[: _SLUG + 1].rpartition("-")[0]
    return f"forkbot/{slug or 'change'}-{new_id()[:6]}"


def askers(branch: Branch) -> list[str]:
    """All whose prompts led here, in the order in which they first spoke."""
    said = records(branch.log.tree.everything, Accepted).items()
    heard = (each for key, each in said if key in branch.path.sources and not each.background)
    return [*dict.fromkeys(each.speaker for each in heard if each.speaker)]


async def preview(branch: Branch, git_branch: str, base: str | None) -> Preview:
    """For this and what follows, the caller holds the branch's `busy`."""
    return await _publisher(branch, git_branch, base).preview()


async def pack(branch: Branch, git_branch: str, base: str, words: WriteUp) -> str:
    """Commit what is uncommitted, and return the entry of what is ready to push."""
    try:
        parcel = await _publisher(branch, git_branch, base).pack(words.commit)
    except Diverged as diverged:
        note(branch, f"Others pushed to your branch. When asked, run `git merge {diverged.ref}`.")
        raise
    if parcel.merged:
        note(branch, "Commits that others pushed to your branch were merged into your clone.")
    packed = Packed(
        git_branch=git_branch,
        base=parcel.base,
        commit=parcel.commit,
        new=parcel.new,
        ci_files=tuple(map(branch.services.secrets.mask, parcel.ci_files)),
        answer=branch.latest_number,
        words=words,
    )
    entry = branch.record(packed)
    await branch.commit()
    return entry


async def push(branch: Branch, entry: str) -> None:
    packed = branch.own(Packed)[entry]
    await _publisher(branch, packed.git_branch, packed.base).push(packed.commit)
    branch.record(Pushed(packed=entry))
    note(branch, f"Your changes were committed, and pushed as {packed.git_branch}.")
    await branch.commit()


def note(branch: Branch, text: str) -> None:
    """For the model, with its next prompt."""
    if all(said.text != text for said in branch.pending.values()):
        branch.accept(Accepted(speaker=None, text=text, background=True))


def _publisher(branch: Branch, git_branch: str, base: str | None) -> Publisher:
    services, (url, push_url) = branch.services, addresses(branch)
    ours = {commit for packed in branch.own(Packed).values() for commit in packed.new}
    destination = Destination(url, push_url, git_branch, base)
    return services.workspaces.publisher(
        files.workspace_of(branch), destination, ours, services.secrets.values
    )
