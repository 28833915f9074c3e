"""Finds what has happened to a pull request: failed checks, reviews, comments and its end."""

import math
from collections.abc import Container
from contextlib import suppress
from functools import partial

from cachetools import TTLCache

from bot.forge.api import Forge
from bot.forge.errors import ACCESS_CACHE_SECONDS, AccessDenied, DenialCache
from bot.forge.items import (
    Comment,
    FailedCheck,
    PullEnded,
    PullNews,
    PullRequest,
    PullReview,
    UnreadableSource,
)
from bot.forge.text import shortened

_MAX_FAILURES = 10  # each costs a download; the rest of a large matrix comes with the next poll
_MAX_REVIEW_CHARACTERS = 20_000
_LOST_WITHOUT = {"comments": "Comments go unseen.", "reviews": "Reviews go unseen."}
"""What the thread misses when the token is denied each source."""
_HELD_BACK = "Someone's comments are held back, as forkbot cannot tell if they have write access."


class NewsReader:
    """Reads the news of one repository's pull requests."""

    def __init__(self, forge: Forge) -> None:
        self._forge = forge
        self._denials = DenialCache()
        self._writers = TTLCache[str, bool](math.inf, ACCESS_CACHE_SECONDS)

    async def news(self, pull: PullRequest, known: Container[str]) -> list[PullNews]:
        """Return the news whose keys are not `known`. After the end, only the end is news."""
        if pull.state != "open":
            key = f"ended:{pull.number}:{pull.ended}"
            if key in known:
                return []
            merged = pull.state == "merged"
            by = pull.merged_by if merged else await self._forge.closed_by(pull.number)
            return [PullEnded(key, merged, by)]
        # The logs come last, so that a failure elsewhere wastes no download.
        entries = await self._new_entries(pull, known)
        reviews = [_as_news(entry) for entry in await self._by_writers(entries)]
        failed = await self._failed_checks(pull, known)
        troubles = self._forge.unreadable_checks() + [
            UnreadableSource(f"trouble:{source}", f"{loss} {reason}")
            for source, loss in _LOST_WITHOUT.items()
            if (reason := self._denials.reason(source))
        ]
        unclear = (self._denials.reason(f"role:{entry.author}") for entry in entries)
        if reason := next(filter(None, unclear), None):
            troubles.append(UnreadableSource("trouble:writers", f"{_HELD_BACK} {reason}"))
        return [*failed, *reviews, *(trouble for trouble in troubles if trouble.key not in known)]

    async def _failed_checks(self, pull: PullRequest, known: Container[str]) -> list[FailedCheck]:
        commit = pull.commit
        new = [each for each in await self._forge.failed_checks(pull) if each.key not in known]
        to_fix = [each for each in new if each.remedy == "fix"][:_MAX_FAILURES]
        checks = [
            FailedCheck(
                key=failure.key,
                name=failure.name,
                url=failure.url,
                commit=commit,
                log=await self._forge.log(failure) if failure in to_fix else failure.summary,
                how=failure.how,
                remedy=failure.remedy,
            )
            for failure in new
            if failure in to_fix or failure.remedy != "fix"
        ]
        # A push during this poll may be the very reason that they were cancelled.
        if checks and (await self._forge.pull(pull.number)).commit != commit:
            return []
        return checks

    async def _new_entries(self, pull: PullRequest, known: Container[str]) -> list[Comment]:
        """Return people's new reviews and comments, oldest first."""
        read = self._denials.read
        entries = await read("comments", partial(self._forge.comments, pull))
        entries += await read("reviews", partial(self._forge.reviews, pull.number))
        return [
            entry
            for entry in sorted(entries, key=lambda entry: entry.time)
            if entry.key not in known
            and entry.text
            and not (entry.by_bot or entry.is_own or entry.verdict == "dismissed")
        ]

    async def is_known_writer(self, login: str) -> bool:
        """Return whether someone has write access. It is False if the token may not ask."""
        with suppress(AccessDenied):
            return await self._may_write(login)
        return False

    async def _by_writers(self, entries: list[Comment]) -> list[Comment]:
        """Return the entries by writers. One whose author's role is hidden waits, and no other."""

        async def if_by_writer(entry: Comment) -> list[Comment]:
            return [entry] if await self._may_write(entry.author) else []

        found = []
        for entry in entries:
            found += await self._denials.read(f"role:{entry.author}", partial(if_by_writer, entry))
        return found

    async def _may_write(self, login: str) -> bool:
        if (may_write := self._writers.get(login)) is None:
            may_write = self._writers[login] = await self._forge.may_write(login)
        return may_write


def _as_news(entry: Comment) -> PullReview:
    return PullReview(
        key=entry.key,
        author=entry.author,
        url=entry.url,
        text=shortened(entry.text, _MAX_REVIEW_CHARACTERS),
        asks_changes=entry.verdict == "changes_requested",
        approves=entry.verdict == "approved" and not entry.lines,
        lines=entry.lines,
    )
