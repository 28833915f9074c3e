"""Answers the `forkbot` command in a branch's sandbox."""

from bot.branches.branch import Branch
from bot.problem import Problem
from bot.workspace.running.errands import Errand, Fetch, Propose, Send


async def attend(branch: Branch, url: str, errand: Errand) -> str:
    """`url` is the repository's address as the settings have it, with any password."""
    secrets = branch.services.secrets
    match errand:
        case Fetch():
            await branch.services.workspaces.refresh(url, errand.pull)
            return ""
        case Send():
            if any(value.encode() in errand.data for value in secrets.values):
                raise Problem("That file holds one of the operator's secrets, so it was not sent.")
            await branch.audience.take(Send(secrets.mask(errand.name, "secret"), errand.data))
            return "Sent to the thread."
        case Propose():
            masked = Propose(secrets.mask(errand.title), secrets.mask(errand.description))
            await branch.audience.take(masked)
            return "Proposed. Nothing is pushed until a person confirms, after your answer."
