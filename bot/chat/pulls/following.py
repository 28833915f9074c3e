"""Polls GitHub for what happens to each open pull request."""

import logging
from datetime import UTC, datetime, timedelta

import anyio

from bot.branches.pushing.records import Unfollowed
from bot.chat.access import is_usable
from bot.chat.desk import Desk
from bot.chat.pulls import news
from bot.chat.pulls.records import Following, Seen
from bot.chat.threads.lookup import Threads
from bot.forge.failures import Passing
from bot.forge.items import Trouble
from bot.problem import Problem, explain

log = logging.getLogger(__name__)

_LONGEST = timedelta(days=30)  # after the latest `!pr`


async def follow_forever(desk: Desk, threads: Threads) -> None:
    """It keeps nothing in memory: the index says what to ask about, and what is known."""
    index, complaints = desk.services.store.index, set[str]()
    while True:
        await anyio.sleep(desk.github.settings.poll_seconds)
        before, complaints, found = complaints, set(), []
        try:
            found = await index.records(Following, f"{desk.platform.name}:", unless=Unfollowed)
        except Problem as problem:
            complaints.add(str(problem))
        for following in {each.key(): each for each in found}.values():
            try:
                await _poll(desk, threads, following)
            except Exception as error:
                complaints.add(explain(error))
        for complaint in complaints - before:
            log.warning("Some pull requests cannot be followed for now. %s", complaint)


async def _poll(desk: Desk, threads: Threads, following: Following) -> None:
    repo, place = desk.services.repos.get(following.repo), following.place
    repository = desk.github.repository(repo.url) if repo else None
    if not (repo and repository and repository.url == following.repository):
        return
    if datetime.now(UTC) - following.time > _LONGEST:
        return
    seen = await desk.services.store.index.records(Seen, following.name)
    known = {key for each in seen for key in each.keys}
    # A failure is told once, and so is its end. The next failure is news again.
    spell = sum(key.startswith(news.MENDED) for key in known)
    failed = f"failed {spell}"
    try:
        fresh = await repository.news(following.number, known)
        fresh += [Trouble(f"{news.MENDED} {spell}", "")] if failed in known else []
    except Passing:
        raise
    except Problem as problem:
        fresh = [] if failed in known else [Trouble(failed, str(problem))]
    if not fresh:
        return
    shared = await desk.outbox.read(lambda: desk.platform.is_shared(place))
    thread = await threads.find(place)
    if thread and is_usable(repo, place.channel, shared=shared) and not desk.closing:
        await news.tell(desk, thread, following, fresh)
