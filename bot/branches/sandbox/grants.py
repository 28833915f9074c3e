"""Which hosts a branch's sandbox may reach, beyond those that the operator listed."""

from contextlib import suppress

from bot.branches.branch import Branch
from bot.branches.records import Base, Grant, standing_grant
from bot.problem import Problem
from bot.sessions.log import SessionLog
from bot.workspace.running.outfit import Verdict


async def permit(branch: Branch, base: Base, host: str) -> Verdict:
    if verdict := _verdict(branch.log, host):
        return "deny" if verdict == "deny" else "allow"
    store = branch.services.store
    for session in await store.index.sessions_with(Grant, standing_grant(host, base.url)):
        with suppress(Problem):  # a damaged log grants nothing
            if _verdict(await store.open(session), host) == "always":
                return "allow"
    return "pending" if branch.audience.ask_about(host) else "deny"


def _verdict(log: SessionLog, host: str) -> str | None:
    grants = reversed(log.tree.everything.records(Grant).values())
    return next((grant.verdict for grant in grants if grant.host == host), None)
