"""Which hosts a branch's sandbox may reach, and what its thread is told of the others."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from bot.branches.branch import Branch
from bot.branches.records import HostGrant, SessionBase, repo_grant_key
from bot.git_urls import public_url
from bot.problem import Problem
from bot.sessions.log import SessionLog
from bot.workspace.api import HostIsPrivate, HostUnreachable, MoreHostsRefused, Verdict
from bot.workspace.settings import is_listed


async def permit(branch: Branch, base: SessionBase, host: str, *, may_ask: bool = True) -> Verdict:
    """Judge a host by the session's grants, then by the repository's. If neither has one, ask."""
    if verdict := await _granted(branch, base, host):
        return verdict
    return "pending" if may_ask and branch.observer.ask_about_host(host) else "deny"


async def undecided_hosts(branch: Branch, hosts: Sequence[str]) -> list[str]:
    """Return the hosts that neither the settings list nor people have allowed or denied."""
    base, repo = branch.base, branch.repo
    assert base, "only a branch that has run has asked for a host"
    listed = [*branch.services.workspaces.sandbox_facts.listed_hosts]
    listed += repo.allow_hosts if repo else ()
    unlisted = [host for host in hosts if not is_listed(host, listed)]
    return [host for host in unlisted if not await _granted(branch, base, host)]


async def _granted(branch: Branch, base: SessionBase, host: str) -> Verdict | None:
    if verdict := _latest_verdict(branch.log, host):
        return "deny" if verdict == "deny" else "allow"
    with suppress(Problem):  # a damaged file grants nothing
        adopted = branch.services.setups.find(branch.target.repo or "", base.url)
        if adopted and host in adopted.proposal.hosts:
            return "allow"
    store = branch.services.store
    for session in await store.index.sessions_with(HostGrant, repo_grant_key(host, base.url)):
        with suppress(Problem):  # a damaged log grants nothing
            if _latest_verdict(await store.open(session), host) == "always":
                return "allow"
    return None


def _latest_verdict(log: SessionLog, host: str) -> str | None:
    grants = reversed(log.tree.everything.records(HostGrant).values())
    return next((grant.verdict for grant in grants if grant.host == host), None)


def describe_refusal(
    branch: Branch, refusal: HostUnreachable | HostIsPrivate | MoreHostsRefused
) -> str:
    """Return what to tell the thread of a refusal that no answer there can mend."""
    match refusal:
        case HostUnreachable(entry, why):
            return f"`{entry}` is allowed, but the sandbox cannot reach it: {why}."
        case HostIsPrivate(entry, is_metadata):
            text = f"The sandbox was refused `{entry}`, because its address is private."
            return text if is_metadata else f"{text} {how_to_list(branch, [entry])}"
        case MoreHostsRefused():
            return "The sandbox could not reach further hosts, which are not named here."


def how_to_list(branch: Branch, entries: Sequence[str]) -> str:
    """Return a sentence with the setting that lets the branch's sandbox reach these hosts."""
    name, repo = branch.target.repo, branch.repo
    # A repository that was given on the command line is named by its address, and has no table.
    if name and repo and name != public_url(repo.url):
        key = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name)
        table, listed = f"repos.{key}", repo.allow_hosts
    else:
        table, listed = "sandbox", branch.services.workspaces.sandbox_facts.allow_hosts
    line = f"allow_hosts = {json.dumps([*dict.fromkeys([*listed, *entries])])}"
    return (
        f"If it should be reached, the operator must put `{line}` under `[{table}]` in "
        "forkbot.toml, and restart forkbot. If it is one of this machine's package mirrors, "
        "`forkbot init --mirrors` writes the settings."
    )
