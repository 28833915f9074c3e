"""Polls the forges for news of the open pull requests that threads follow.

A conflict with the base is news too. A proof is taken out of a pull request once someone else's
push has moved its head.
"""

import logging
from collections.abc import Awaitable, Callable, Collection, Container, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

import anyio

from bot.branches.records import PullClosed
from bot.branches.settings import RepoSettings
from bot.chat.pull_news import MENDED, STALE_PROOF, ConflictChanged, post_news
from bot.chat.records import Following, Seen
from bot.chat.sender import Sender
from bot.chat.threads import Threads
from bot.forge.errors import TransientError
from bot.forge.forges import Forges
from bot.forge.items import (
    PullNews,
    PullRequest,
    UnreadableSource,
)
from bot.problem import Problem, explain
from bot.sessions.index import Index

if TYPE_CHECKING:
    from bot.forge.repository import Repository

log = logging.getLogger(__name__)

_WATCH_FOR = timedelta(days=30)  # after the latest `!pr`
_CONFLICT = "conflict"  # starts the key of the news that it conflicts with its base
_RESOLVED = "resolved"  # starts the key that says, with no post, that a conflict is over

Sift = Callable[[Following, list[PullNews]], Awaitable[list[PullNews]]]
"""Returns a pull request's news without what is handled elsewhere."""


async def watch_pull_requests(
    forges: Forges,
    sender: Sender,
    threads: Threads,
    index: Index,
    repos: Mapping[str, RepoSettings],
    sift: Sift | None = None,
) -> None:
    """Poll each open pull request of one platform's threads, until cancelled.

    The index says which pull requests to ask about and which news is known, so a restart loses
    nothing. A failure is logged when it first appears, and not again at each poll.
    """
    async with anyio.create_task_group() as polls:
        for table in forges.tables:
            there = {name: r for name, r in repos.items() if forges.table_of(r.url) is table}
            if there:
                poll = partial(_poll, forges, sender, threads, index, there, sift)
                polls.start_soon(_poll_forever, sender, index, poll, table.poll_seconds)


async def _poll_forever(
    sender: Sender, index: Index, poll: Callable[[Following], Awaitable[None]], seconds: float
) -> None:
    complaints = set[str]()
    while True:
        await anyio.sleep(seconds)
        before, complaints, found = complaints, set(), []
        try:
            found = await index.records(Following, f"{sender.platform.name}:", unless=PullClosed)
        except Problem as problem:
            complaints.add(str(problem))
        for following in {each.key(): each for each in found}.values():
            try:
                await poll(following)
            except Exception as error:
                complaints.add(explain(error))
        for complaint in complaints - before:
            log.warning("Some pull requests cannot be followed for now. %s", complaint)


async def _poll(
    forges: Forges,
    sender: Sender,
    threads: Threads,
    index: Index,
    repos: Mapping[str, RepoSettings],
    sift: Sift | None,
    following: Following,
) -> None:
    """Fetch one pull request's news, and post it if the thread may still use the repository."""
    place, repo = following.place, repos.get(following.repo)
    repository = forges.repository(repo.url) if repo else None
    if not (repo and repository and repository.url == following.repository):
        return
    if datetime.now(UTC) - following.time > _WATCH_FOR:
        return
    seen = await index.records(Seen, following.name)
    known = {key for each in seen for key in each.keys}
    # A failure to read is posted once, and so is its end. The next failure is news again.
    outage = sum(key.startswith(MENDED) for key in known)
    failed = f"failed {outage}"
    conflict: list[ConflictChanged] = []
    try:
        polled = await repository.poll(following.number)
        conflict = _conflict_news(polled.pull, known)
        news = await _remove_stale_proof(repository, polled.pull, known)
        news += await polled.news(known)
        news += [UnreadableSource(f"{MENDED} {outage}", "")] if failed in known else []
    except TransientError:
        raise
    except Problem as problem:
        news = [] if failed in known else [UnreadableSource(failed, str(problem))]
    if sift and news:
        news = await sift(following, news)
    if not (news or conflict):
        return
    shared = await sender.read(lambda: sender.platform.is_shared(place))
    thread = await threads.find(place)
    may_post = repo.is_usable_in(place.channel, shared=shared)
    if thread and may_post and not thread.tasks.is_shutting_down:
        await post_news(thread, following, [*news, *conflict])


def _conflict_news(pull: PullRequest, known: Collection[str]) -> list[ConflictChanged]:
    """Return the news of a conflict once, and again only after that conflict has been over."""
    if pull.state != "open" or pull.has_conflict is None:
        return []
    count = sum(key.startswith(_RESOLVED) for key in known)
    if pull.has_conflict == (f"{_CONFLICT} {count}" in known):
        return []
    return [ConflictChanged(f"{_CONFLICT if pull.has_conflict else _RESOLVED} {count}", pull)]


async def _remove_stale_proof(
    repository: "Repository", pull: PullRequest, known: Container[str]
) -> list[PullNews]:
    """Take out a proof of another commit. Each poll tries that, but a refusal is news only once."""
    if not (pull.proof and pull.has_stale_proof):
        return []
    try:
        await repository.remove_proof(pull.number, only_stale=True)
    except TransientError:
        raise
    except Problem as problem:
        if (key := f"{STALE_PROOF} {pull.proof.commit}") not in known:
            return [UnreadableSource(key, str(problem))]
    return []
