"""Remembers the commits that others pushed to a session's branches, and which they took back.

A clone keeps what it has merged, and hands it on to forks and to the thread's next branch.
"""

from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from bot.agent.messages import Frozen
from bot.problem import Problem
from bot.workspace.host.durability import sync_paths
from bot.workspace.publishing.ownership import Standing
from bot.workspace.publishing.patch_identity import Patch, patches
from bot.workspace.wording import commits_named

_MOST_NAMED = 5


class _Page(Frozen):
    branch: str
    guests: tuple[Patch, ...] = ()
    present: frozenset[str] = frozenset()
    """Those that the branch had when it was last seen."""


class GuestBook:
    """Each branch has a page, which is written only while its outbox is held."""

    def __init__(self, path: Path, branch: str) -> None:
        self._path = path
        self._branch = branch

    async def record(self, standing: Standing) -> None:
        if standing.tip is None:
            return
        present = await standing.others()
        guests = [guest for guest in self._own().guests if guest.commit not in standing.ours]
        guests += await patches(standing.outbox, {*present} - {guest.commit for guest in guests})
        page = _Page(branch=self._branch, guests=tuple(guests), present=frozenset(present))
        if page != self._own():
            draft = self._path.with_suffix(".draft")
            draft.write_text(page.model_dump_json(), "utf-8")
            await sync_paths(draft)  # or a power cut could take the earlier page too
            draft.replace(self._path)
            await sync_paths(self._path.parent)

    async def without_copies(self, standing: Standing, commits: list[str]) -> list[str]:
        """Another's commit stays theirs after a rebase, so that no later push may drop it."""
        guests = [guest for page in self._pages() for guest in page.guests]
        theirs = {guest.work for guest in guests if not guest.is_plain_merge}
        unclaimed = [commit for commit in commits if commit not in standing.ours] if theirs else []
        copies = {p.commit for p in await patches(standing.outbox, unclaimed) if p.work in theirs}
        return [commit for commit in commits if commit not in copies]

    async def refuse_taken_back(
        self, standing: Standing, commit: str, tips: Mapping[str, str], merged: str | None
    ) -> None:
        """`tips` are the mirror's, and `merged` is where the thread's earlier branch ended."""
        for page in self._pages():
            present = [guest for guest in page.guests if guest.commit in page.present]
            tip = tips.get(f"refs/heads/{page.branch}", merged)
            if page.branch != self._branch and tip:
                commits = await standing.outbox.walk(tip, [standing.base_commit])
                present = await patches(standing.outbox, commits)
            await _refuse(standing, commit, page, present)

    def _own(self) -> _Page:
        return _read(self._path) or _Page(branch=self._branch)

    def _pages(self) -> list[_Page]:
        pages = map(_read, sorted(self._path.parent.glob(f"*{self._path.suffix}")))
        return [page for page in pages if page and page.guests]


def _read(path: Path) -> _Page | None:
    """Return the page, or None if it is missing or torn."""
    try:
        return _Page.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


async def _refuse(standing: Standing, commit: str, page: _Page, present: list[Patch]) -> None:
    kept = {patch.whole for patch in present}
    gone = [guest for guest in page.guests if guest.whole not in kept and not guest.is_plain_merge]
    if not gone:
        return
    commits = await standing.outbox.walk(commit, [standing.tip, standing.base_commit])
    outgoing = [p for p in await patches(standing.outbox, commits) if p.whole not in kept]
    works = {guest.work for guest in gone}
    if found := [patch.commit[:12] for patch in outgoing if patch.work in works][:_MOST_NAMED]:
        names = commits_named(found)
        drops = (f"git rebase --onto {name}^ {name} --rebase-merges --autostash" for name in found)
        raise Problem(
            f"Someone removed {names} from `{page.branch}` by a force-push, and this push would "
            f"bring that back. Ask the agent to drop it with `{' && '.join(drops)}`."
        )
    files = {file for patch in outgoing for file in patch.new_files}
    files.difference_update(*(patch.new_files for patch in present))
    for guest in gone:
        if guest.new_files & files:
            name = guest.commit[:12]
            raise Problem(
                f"Someone removed `{name}` from `{page.branch}` by a force-push, and this push "
                f"would bring back a file that it added (see `git show --stat {name}`). "
                "Ask the agent to take that file out, of every unpushed commit too."
            )
