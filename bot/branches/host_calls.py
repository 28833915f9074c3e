"""Answers the `forkbot` command in a branch's sandbox."""

from bot.branches.branch import Branch
from bot.branches.push_target import observe_remote
from bot.branches.secrets import record_committed
from bot.problem import Problem
from bot.workspace.config import Fetch, FetchLfs, HostCall, Propose, Send


async def attend(branch: Branch, url: str, errand: HostCall) -> str:
    """`url` is the repository's address as the settings have it, with any password."""
    secrets = branch.secrets
    match errand:
        case Fetch():
            await branch.services.workspaces.refresh(url, errand.pull)
            await observe_remote(branch)
            await _search_fetched(branch, url)
            return ""
        case FetchLfs():
            assert branch.workspace, "only a running sandbox sends errands"
            why = await branch.workspace.folders.mirror.fetch_lfs(errand.pointers)
            return secrets.mask(f"The reason: {why}.") if why else ""
        case Send():
            if any(value.encode() in errand.data for value in secrets.values):
                raise Problem("That file holds one of the operator's secrets, so it was not sent.")
            name = secrets.mask(errand.name, "secret")
            return await branch.observer.accept_offer(Send(name, errand.data))
        case Propose():
            masked = Propose(secrets.mask(errand.title), secrets.mask(errand.description))
            return await branch.observer.accept_offer(masked)


async def _search_fetched(branch: Branch, url: str) -> None:
    """The session's own git branch and the default one may have gained a value since its start."""
    if branch.workspace and branch.base:
        mirror = branch.workspace.folders.mirror
        own = (await mirror.tips()).get(f"refs/heads/{branch.base.git_branch}")
        for commit in filter(None, {own, (await mirror.default()).commit}):
            await record_committed(branch, url, commit)
