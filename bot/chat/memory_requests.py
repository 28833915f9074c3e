"""Keeps, lists and removes a repository's facts for the people who ask.

Only maintainers change the memory, because its facts reach the model in their threads too.
"""

import re
from collections.abc import Iterable

from bot.branches.memory_store import MemoryStore
from bot.branches.records import SessionTarget
from bot.branches.setup_proposals import settings_of
from bot.chat.access import pick_repo
from bot.chat.events import ButtonEvent
from bot.chat.memory_proposals import FactConfirmed, FactProposed
from bot.chat.prompts import which_repo
from bot.chat.request import Request
from bot.coding.memory import Fact, checked_fact
from bot.problem import Problem
from bot.render.memory import describe_audience, fact_blocks
from bot.secrets import Secrets

# A prompt's other options are not read, since a fact may begin with `branch:main`.
_REPO_OPTION = re.compile(r"repo:(\S+?),?(?:\s+|$)", re.IGNORECASE)
_NUMBER = re.compile(r"#?([0-9]{1,9})")


async def remember(request: Request) -> None:
    """Keep a fact for the repository."""
    request.require_maintainer("add a fact to the memory. Others can ask me to propose one")
    repo, text = _split_repo(request)
    text = checked_fact(text, _secrets(request, repo))
    fact, is_new = await _store(request, repo).add(
        text, by=request.event.author.name, origin=request.origin
    )
    _reply_kept(request, repo, fact, is_new=is_new)


async def show(request: Request) -> None:
    """List the repository's facts."""
    repo, rest = _split_repo(request)
    if rest:
        raise Problem("`!memory` takes only `repo:NAME`. `!remember TEXT` keeps a fact.")
    if facts := _store(request, repo).read().facts:
        _reply(request, repo, f"The memory of `{repo}`:", facts, _audience(request, repo))
    else:
        request.reply(f"The memory of `{repo}` is empty. `!remember TEXT` keeps a fact.")


async def forget(request: Request) -> None:
    """Remove one fact, and show it, so that a mistake can be mended."""
    request.require_maintainer("remove a fact from the memory")
    repo, rest = _split_repo(request)
    if not (number := _NUMBER.fullmatch(rest)):
        raise Problem("Give one number from `!memory`, as `!forget 3` or `!forget repo:NAME 3`.")
    fact = await _store(request, repo).remove(int(number[1]))
    lead = f"{request.event.author.name} removed this from the memory of `{repo}`."
    _reply(request, repo, lead, [fact], "")


async def confirm(request: Request, click: ButtonEvent, entry: str) -> None:
    """Keep the very text that the button's post shows."""
    request.require_maintainer("confirm a fact")
    branch = request.require_thread().branch
    if (proposed := branch.own(FactProposed).get(entry)) is None:
        raise Problem("That proposal is not this thread's.")
    for confirmed in branch.own(FactConfirmed).values():
        if confirmed.proposal == entry:
            raise Problem(f"That was already confirmed, as fact {confirmed.number}.")
    repo, _ = settings_of(branch)
    text = checked_fact(proposed.text, branch.secrets)  # the settings may have gained a secret
    fact, is_new = await _store(request, repo).add(
        text, by=click.author.name, origin=f"{branch.log.id}/{entry}", proposed=True
    )
    with request.transaction():
        branch.record(FactConfirmed(proposal=entry, number=fact.number))
        _reply_kept(request, repo, fact, is_new=is_new)


def _split_repo(request: Request) -> tuple[str, str]:
    """Return the repository that is meant, if this channel may use it, and the rest of the text."""
    option = _REPO_OPTION.match(request.text)
    rest = request.text[option.end() :] if option else request.text
    if _REPO_OPTION.match(rest):
        raise Problem("Each repository has its own memory, so name only one.")
    target = request.thread.branch.target if request.thread else SessionTarget()
    wanted, repo = pick_repo(request.repos, request.event, target, option[1] if option else None)
    if repo is None:
        raise Problem(f"{which_repo(wanted)} Name one right after the command, as `repo:NAME`.")
    return repo, rest


def _store(request: Request, repo: str) -> MemoryStore:
    return MemoryStore(request.branches.services.data_dir, repo, request.repos[repo].url)


def _secrets(request: Request, repo: str) -> Secrets:
    """Return the secrets. A thread knows which values its own repository has as plain text."""
    branch = request.thread.branch if request.thread else None
    return branch.secrets if branch and branch.target.repo == repo else request.operator_secrets


def _audience(request: Request, repo: str) -> str:
    return describe_audience(repo, request.repos[repo].channels)


def _reply_kept(request: Request, repo: str, fact: Fact, *, is_new: bool) -> None:
    lead = "I will remember this." if is_new else "I have this already, and added nothing."
    ending = f"{_audience(request, repo)} `!forget repo:{repo} {fact.number}` removes this fact."
    _reply(request, repo, lead, [fact], ending)


def _reply(request: Request, repo: str, lead: str, facts: Iterable[Fact], ending: str) -> None:
    blocks = fact_blocks(lead, facts, ending, _secrets(request, repo).mask)
    request.reply_with_pages(request.sender.pages_of(blocks))
