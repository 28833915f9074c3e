"""Where a branch's work is pushed: the remote's addresses, its git branch, and the publisher."""

from contextlib import suppress
from dataclasses import dataclass

import anyio

from bot.branches.branch import Branch
from bot.branches.records import Packed, Pushed
from bot.problem import Problem
from bot.workspace.git.remote import public_url
from bot.workspace.push.publisher import Destination, Publisher
from bot.workspace.workspace import Workspace

_OBSERVE_SECONDS = 30


@dataclass(frozen=True)
class PushTarget:
    git_branch: str
    base: str | None
    merged: str | None = None
    """The head of the thread's earlier pull request, which was merged."""

    @classmethod
    def of(cls, packed: Packed) -> "PushTarget":
        return cls(packed.git_branch, packed.base, packed.merged)


def addresses(branch: Branch) -> tuple[str, str | None]:
    """The repository's, and that of any fork to push to."""
    base, name = branch.base, branch.target.repo
    if base is None:
        raise Problem("There is nothing to push yet. Ask me for a change first.")
    repo = branch.repo
    if repo is None or public_url(repo.url) != base.url:
        raise Problem(
            f"The settings no longer give `{name}` as {base.url}, so I will not push there. "
            "`!diff` has the change as a patch."
        )
    return repo.url, repo.push_url


def last_pushed(branch: Branch) -> Packed | None:
    pushed = branch.own_entries.latest(Pushed)
    return branch.own(Packed)[pushed.packed] if pushed else None


def publisher(branch: Branch, workspace: Workspace, aim: PushTarget) -> Publisher:
    services, (url, push_url) = branch.services, addresses(branch)
    ours = {commit for packed in branch.own(Packed).values() for commit in packed.new}
    destination = Destination(url, push_url, aim.git_branch, aim.base, aim.merged)
    return services.workspaces.publisher(workspace, destination, ours, branch.secrets.values)


async def observe_remote(branch: Branch) -> None:
    """Record the commits that others have pushed to the branch, when the agent fetches.

    The agent may merge one. If someone then removes it by a force-push, no push may bring it back.
    """
    if (packed := last_pushed(branch)) and branch.workspace:
        with anyio.move_on_after(_OBSERVE_SECONDS), suppress(Problem):
            await publisher(branch, branch.workspace, PushTarget.of(packed)).observe()
