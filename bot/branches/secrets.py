"""Decides which of the operator's secrets are secret in a branch.

A value that the repository's own files hold, such as the password `postgres`, is plain text there.
Only a fetched commit in the mirror counts, and never what the agent has written.
"""

from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING

import anyio

from bot.branches.services import Services
from bot.problem import Problem
from bot.secrets import Secrets
from bot.sessions.entries import Record

if TYPE_CHECKING:
    from bot.branches.branch import Branch

_FETCH_SECONDS = 60
"""How long a message waits for a first clone. A remote that hangs is given up sooner."""


class Committed(Record):
    """The SHA-256 digests of the operator's secrets that the session's fetched commits hold."""

    kind = "committed"
    digests: tuple[str, ...] = ()


class ShownMasked(Record):
    """Lines of tool output as masking left them. The tools refuse to write them back."""

    kind = "shown_masked"
    lines: tuple[str, ...]


def branch_secrets(branch: "Branch") -> Secrets:
    """Return the operator's secrets, without those that the branch's repository holds."""
    return _without(branch.services.secrets, branch.path.latest(Committed))


async def commit_secrets(services: Services, url: str, commit: str) -> Secrets:
    """Return the operator's secrets, without those that a fetched commit holds."""
    return _without(services.secrets, await _search(services, url, commit))


async def record_committed(branch: "Branch", url: str, commit: str) -> None:
    """Search a fetched commit for the secrets, and record the result if it is new."""
    found = await _search(branch.services, url, commit) or Committed()
    known = branch.path.latest(Committed) or Committed()
    if new := set(found.digests).difference(known.digests):
        branch.record(Committed(digests=(*known.digests, *sorted(new))))


def masked_lines(branch: "Branch") -> set[str]:
    """Return the lines that the model was shown with a placeholder in place of a secret."""
    return {line for shown in branch.path.records(ShownMasked).values() for line in shown.lines}


async def check_before_masking(branch: "Branch", text: str) -> None:
    """Search the repository now if a person's text would otherwise be stored masked.

    A first prompt is stored before its run has fetched anything, so this may have to fetch.
    """
    if not any(value in text for value in _searched(branch_secrets(branch))):
        return
    with suppress(Problem), anyio.move_on_after(_FETCH_SECONDS):
        if base := branch.base:
            await record_committed(branch, base.url, base.commit)
        elif repo := branch.repo:
            # If the remote is down, the mirror will do. The run says how old it is.
            workspaces, ref = branch.services.workspaces, branch.target.ref
            start = (await workspaces.fetch_or_reuse(repo.url, ref)).start
            await record_committed(branch, repo.url, start.commit)


async def _search(services: Services, url: str, commit: str) -> Committed | None:
    """Return None if the commit cannot be searched, so that its values stay secret."""
    if (held := services.committed_secrets.get(commit)) is None:
        try:
            held = await services.workspaces.held_in(url, commit, _searched(services.secrets))
        except Problem:
            return None
        services.committed_secrets[commit] = held
    return Committed(digests=tuple(sorted(map(_digest, held))))


def _without(secrets: Secrets, committed: Committed | None) -> Secrets:
    if committed is None:
        return secrets
    kept = (value for value in secrets.values if _digest(value) not in committed.digests)
    return Secrets(kept, secrets.credentials, secrets.issued)


def _searched(secrets: Secrets) -> list[str]:
    credentials = secrets.credentials
    return [value for value in secrets.values if value not in credentials]


def _digest(value: str) -> str:
    return sha256(value.encode(errors="replace")).hexdigest()
