"""Which hosts a branch's sandbox may reach, and what its thread is told of the others."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from bot.branches.branch import Branch
from bot.branches.records import Base, Grant, standing_grant
from bot.notices import HostRefused
from bot.problem import Problem
from bot.sessions.log import SessionLog
from bot.workspace.config import Verdict
from bot.workspace.git.remote import public_url
from bot.workspace.proxy.hosts import PrivateAddress, Refusal, Unreachable, as_address, is_metadata

_MOST_REPORTED = 5  # hosts, for one sandbox


async def permit(branch: Branch, base: Base, host: str) -> Verdict:
    if verdict := _verdict(branch.log, host):
        return "deny" if verdict == "deny" else "allow"
    store = branch.services.store
    for session in await store.index.sessions_with(Grant, standing_grant(host, base.url)):
        with suppress(Problem):  # a damaged log grants nothing
            if _verdict(await store.open(session), host) == "always":
                return "allow"
    return "pending" if branch.observer.ask_about_host(host) else "deny"


def _verdict(log: SessionLog, host: str) -> str | None:
    grants = reversed(log.tree.everything.records(Grant).values())
    return next((grant.verdict for grant in grants if grant.host == host), None)


class RefusalReporter:
    """Tells the thread of the refusals that no question there can mend, once for each host."""

    def __init__(self, branch: Branch) -> None:
        self._branch = branch
        self._reported: set[str] = set()

    def report(self, refusal: Refusal) -> None:
        if not isinstance(refusal, PrivateAddress | Unreachable):
            return
        entry = refusal.target.entry
        if entry in self._reported or len(self._reported) > _MOST_REPORTED:
            return
        self._reported.add(entry)
        if len(self._reported) > _MOST_REPORTED:
            text = "The sandbox could not reach further hosts, which are not named here."
        elif isinstance(refusal, Unreachable):
            text = f"`{entry}` is allowed, but the sandbox cannot reach it: {refusal.why}."
        else:
            text = f"The sandbox was refused `{entry}`, because its address is private."
            address = as_address(refusal.target.host)
            if not (address and is_metadata(address)):
                text += f" {how_to_list(self._branch, [entry])}"
        self._branch.notify(HostRefused(text))


def how_to_list(branch: Branch, entries: Sequence[str]) -> str:
    """Return a sentence with the setting that lets the branch's sandbox reach these hosts."""
    name, repo = branch.target.repo, branch.repo
    # A repository that was given on the command line is named by its address, and has no table.
    if name and repo and name != public_url(repo.url):
        key = name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name)
        table, listed = f"repos.{key}", repo.allow_hosts
    else:
        table, listed = "sandbox", branch.services.workspaces.settings.allow_hosts
    line = f"allow_hosts = {json.dumps([*dict.fromkeys([*listed, *entries])])}"
    return (
        f"If it should be reached, the operator must put `{line}` under `[{table}]` in "
        "forkbot.toml, and restart forkbot. If it is one of this machine's package mirrors, "
        "`forkbot init --mirrors` writes the settings."
    )
