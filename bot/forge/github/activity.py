"""Finds what has happened to a pull request: failed checks, reviews, comments and its end."""

import math
from collections.abc import Container
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from cachetools import TTLCache

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.github import payloads, pulls
from bot.forge.github.checks import CheckReader
from bot.forge.github.client import ACCESS_CACHE_SECONDS, DenialCache, RepositoryClient
from bot.forge.github.pulls import DiscussionEntry
from bot.forge.items import FailedCheck, PullEnded, PullNews, PullReview, UnreadableSource
from bot.forge.text import shortened

_MAX_FAILURES = 10  # each costs a download; the rest of a large matrix comes with the next poll
_MAX_REVIEW_CHARACTERS = 20_000
_LOST_WITHOUT = {
    "comments": "Comments go unseen.",
    "reviews": "Reviews go unseen.",
    "writers": "Reviews and comments are held back, as forkbot cannot tell who has write access.",
}
"""What the thread misses when the token is denied each source."""


class ActivityReader:
    """Reads the news of one repository's pull requests."""

    def __init__(self, client: RepositoryClient, checks: CheckReader) -> None:
        self._client = client
        self._checks = checks
        self._denials = DenialCache()
        self._writers = TTLCache[str, bool](math.inf, ACCESS_CACHE_SECONDS)

    async def news(self, pull: payloads.PullDetails, known: Container[str]) -> list[PullNews]:
        """Return the news whose keys are not `known`. After the end, only the end is news."""
        if pull.state != "open":
            key = f"ended:{pull.number}:{pull.merged_at or pull.closed_at}"
            if key in known:
                return []
            return [PullEnded(key, merged=bool(pull.merged_at), by=await self._ended_by(pull))]
        # The logs come last, so that a failure elsewhere wastes no download.
        reviews = await self._reviews(pull, known)
        failed = await self._failed_checks(pull, known)
        troubles = self._checks.troubles() + [
            UnreadableSource(f"trouble:{source}", f"{loss} {reason}")
            for source, loss in _LOST_WITHOUT.items()
            if (reason := self._denials.reason(source))
        ]
        return [*failed, *reviews, *(trouble for trouble in troubles if trouble.key not in known)]

    async def _ended_by(self, pull: payloads.PullDetails) -> str | None:
        user = pull.merged_by
        if not pull.merged_at:
            with suppress(AccessDenied, NotFound):
                path, what = f"issues/{pull.number}", f"#{pull.number}"
                user = (await self._client.get(payloads.Issue, path, what)).closed_by
        return user.login if user else None

    async def _failed_checks(
        self, pull: payloads.PullDetails, known: Container[str]
    ) -> list[FailedCheck]:
        commit = pull.head.sha
        new = [each for each in await self._checks.failures(commit) if each.key not in known]
        to_fix = [each for each in new if each.remedy == "fix"][:_MAX_FAILURES]
        checks = [
            FailedCheck(
                key=failure.key,
                name=failure.name,
                url=failure.url or f"{pull.html_url}/checks",
                commit=commit,
                log=await self._checks.log(failure) if failure in to_fix else failure.summary,
                how=failure.how,
                remedy=failure.remedy,
            )
            for failure in new
            if failure in to_fix or failure.remedy != "fix"
        ]
        # A push during this poll may be the very reason that they were cancelled.
        if checks and (await pulls.read(self._client, pull.number)).head.sha != commit:
            return []
        return checks

    async def _reviews(self, pull: payloads.PullDetails, known: Container[str]) -> list[PullReview]:
        """Return the new reviews and comments of people with write access, oldest first."""
        read = self._denials.read
        entries = await read("comments", partial(pulls.comments, self._client, pull))
        entries += await read("reviews", partial(pulls.reviews, self._client, pull.number))
        new = [
            entry
            for entry in sorted(entries, key=lambda entry: entry.time)
            if entry.key not in known
            and entry.author.type != "Bot"
            and entry.verdict != "DISMISSED"
        ]
        return [
            PullReview(
                key=entry.key,
                author=entry.author.login,
                url=entry.url,
                text=shortened(entry.text, _MAX_REVIEW_CHARACTERS),
                asks_changes=entry.verdict == "CHANGES_REQUESTED",
                approves=entry.verdict == "APPROVED" and not entry.line_urls,
            )
            for entry in await read("writers", partial(self._by_writers, new))
        ]

    async def is_known_writer(self, login: str) -> bool:
        """Return whether someone has write access. It is False if the token may not ask."""
        with suppress(AccessDenied):
            return await self._may_write(login)
        return False

    async def _by_writers(self, entries: list[DiscussionEntry]) -> list[DiscussionEntry]:
        return [entry for entry in entries if await self._may_write(entry.author.login)]

    async def _may_write(self, login: str) -> bool:
        """Ask for a person's permission. `author_association` also covers those who only read."""
        if (may_write := self._writers.get(login)) is None:
            path, level = f"collaborators/{quote(login, safe='')}/permission", "none"
            with suppress(NotFound):  # not a user any more
                model = payloads.CollaboratorPermission
                level = (await self._client.get(model, path, "people's roles")).permission
            may_write = self._writers[login] = level in ("admin", "maintain", "write")
        return may_write
