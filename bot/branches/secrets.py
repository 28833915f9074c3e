"""Decides which of the operator's secrets a branch masks, and keeps them from its tools' errors.

A value that the repository's own files hold, such as the password `postgres`, is plain text there.
Only a fetched commit in the mirror counts, and never what the agent has written.
"""

from contextlib import aclosing, suppress
from dataclasses import replace

import anyio

from bot.agent.messages import JsonObject
from bot.agent.tools import Tool, ToolStream
from bot.branches.branch import Branch
from bot.branches.records import CommittedSecrets, MaskedLinesShown
from bot.problem import Problem
from bot.secrets import Secrets
from bot.workspace.api import Workspaces

_FETCH_SECONDS = 60
"""How long a message waits for a first clone. A remote that hangs is given up sooner."""


async def search_commit(
    workspaces: Workspaces, secrets: Secrets, url: str, commit: str
) -> CommittedSecrets:
    """Return the secrets that a fetched commit holds. If the search fails, all stay secret."""
    with suppress(Problem):
        return CommittedSecrets.of(
            await workspaces.held_in(url, commit, _values_to_search(secrets))
        )
    return CommittedSecrets()


async def record_committed(branch: Branch, url: str, commit: str) -> None:
    """Search a fetched commit for the secrets, and record the result if it is new."""
    found = await search_commit(branch.services.workspaces, branch.services.secrets, url, commit)
    known = branch.path.latest(CommittedSecrets) or CommittedSecrets()
    if new := set(found.digests).difference(known.digests):
        branch.record(CommittedSecrets(digests=(*known.digests, *sorted(new))))


async def check_before_masking(branch: Branch, text: str) -> None:
    """Search the repository now if a person's text would otherwise be stored masked.

    A first prompt is stored before its run has fetched anything, so this may have to fetch.
    """
    if not any(value in text for value in _values_to_search(branch.secrets)):
        return
    with suppress(Problem), anyio.move_on_after(_FETCH_SECONDS):
        if base := branch.base:
            await record_committed(branch, base.url, base.commit)
        elif repo := branch.repo:
            # If the remote is down, the mirror will do. The run says how old it is.
            fetched = await branch.services.workspaces.fetch_or_reuse(repo.url, branch.target.ref)
            await record_committed(branch, repo.url, fetched.start.commit)


def with_problems_masked(tool: Tool, branch: Branch) -> Tool:
    """Wrap a tool so that any `Problem` that its other wrappers raise is masked.

    The coding tools mask their own results, since they must do so before they cut any output.
    """

    async def execute(arguments: JsonObject) -> ToolStream:
        try:
            async with aclosing(tool.execute(arguments)) as stream:
                async for item in stream:
                    yield item
        except Problem as problem:
            raise Problem(branch.secrets.mask(str(problem))) from None

    return replace(tool, execute=execute)


def masked_lines(branch: Branch) -> set[str]:
    """Return the lines that the model was shown with a placeholder in place of a secret."""
    return {
        line for shown in branch.path.records(MaskedLinesShown).values() for line in shown.lines
    }


def _values_to_search(secrets: Secrets) -> list[str]:
    """Return the values to search for. The bot's own tokens stay secret even if committed."""
    credentials = secrets.credentials
    return [value for value in secrets.values if value not in credentials]
