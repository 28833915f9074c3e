"""Answers `forkbot pr`, `forkbot issue` and `forkbot checks`, for the branch's repository only."""

import anyio

from bot.branches.branch import Branch
from bot.branches.user_message import as_message
from bot.forge.forges import Forges
from bot.forge.references import IssueReference, pull_reference
from bot.problem import Problem
from bot.workspace.api import ReadForge

_SECONDS = 60


async def read_forge(forges: Forges, branch: Branch, request: ReadForge) -> str:
    """Return what the command prints, as quoted background.

    The text goes into the sandbox, so masking the tool's result would come too late.
    """
    try:
        return branch.secrets.mask(await _read(forges, branch, request))
    except Problem as problem:
        raise Problem(branch.secrets.mask(str(problem))) from None


async def _read(forges: Forges, branch: Branch, request: ReadForge) -> str:
    # An idle bot, and `forkbot ask`, do without these.
    from bot.chat.prompt_context import from_forge
    from bot.chat.proposals import pull_of_thread, repository_of
    from bot.forge.quoting import quote_checks, quote_in_detail

    repository = repository_of(forges, branch)
    if not (number := request.number or pull_of_thread(branch)):
        raise Problem(f"This thread has no pull request. Give one: forkbot {request.what} NUMBER")
    is_issue = request.what == "issue"
    reference = IssueReference(number) if is_issue else pull_reference(number, repository.settings)
    quote = quote_checks if request.what == "checks" else quote_in_detail
    with anyio.move_on_after(_SECONDS):
        return as_message(map(from_forge, await quote(repository.forge, reference))).content
    raise Problem(f"{repository.settings.TITLE} did not answer in time.")
