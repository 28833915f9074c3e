"""What has happened to a pull request since the last look."""

import math
from collections.abc import Container
from contextlib import suppress
from functools import partial
from urllib.parse import quote

from cachetools import TTLCache

from bot.forge.github import payloads, pulls
from bot.forge.github import pulls as remarks
from bot.forge.github.checks import Checks
from bot.forge.github.client import MEMORY_SECONDS, Denials, Endpoints, Forbidden, Missing
from bot.forge.github.payloads import shortened
from bot.forge.github.pulls import Remark
from bot.forge.items import Ended, FailedCheck, News, Review, Trouble

MAX_FAILURES = 10  # each costs a download; the rest of a large matrix comes with the next poll
MAX_REVIEW_CHARACTERS = 20_000
_UNSEEN = {
    "comments": "Comments go unseen.",
    "reviews": "Reviews go unseen.",
    "writers": "Reviews and comments are held back, as forkbot cannot tell who has write access.",
}


class Watch:
    def __init__(self, endpoints: Endpoints, checks: Checks) -> None:
        self._endpoints = endpoints
        self._checks = checks
        self._denials = Denials()
        self._writers = TTLCache[str, bool](math.inf, MEMORY_SECONDS)

    async def news(self, pull: payloads.Pull, known: Container[str]) -> list[News]:
        if pull.state != "open":
            key = f"ended:{pull.number}:{pull.merged_at or pull.closed_at}"
            if key in known:
                return []
            return [Ended(key, merged=bool(pull.merged_at), by=await self._ended_by(pull))]
        # The logs come last, so that a failure elsewhere wastes no download.
        reviews = await self._reviews(pull, known)
        failed = await self._failed(pull, known)
        troubles = self._checks.troubles() + [
            Trouble(f"trouble:{source}", f"{loss} {reason}")
            for source, loss in _UNSEEN.items()
            if (reason := self._denials.reason(source))
        ]
        return [*failed, *reviews, *(trouble for trouble in troubles if trouble.key not in known)]

    async def _ended_by(self, pull: payloads.Pull) -> str | None:
        user = pull.merged_by
        if not pull.merged_at:
            with suppress(Forbidden, Missing):
                path, what = f"issues/{pull.number}", f"#{pull.number}"
                user = (await self._endpoints.get(payloads.Issue, path, what)).closed_by
        return user.login if user else None

    async def _failed(self, pull: payloads.Pull, known: Container[str]) -> list[FailedCheck]:
        commit = pull.head.sha
        new = [each for each in await self._checks.failures(commit) if each.key not in known]
        to_fix = [each for each in new if each.remedy == "fix"][:MAX_FAILURES]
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
        if checks and (await pulls.read(self._endpoints, pull.number)).head.sha != commit:
            return []
        return checks

    async def _reviews(self, pull: payloads.Pull, known: Container[str]) -> list[Review]:
        read = self._denials.read
        said = await read("comments", partial(remarks.comments, self._endpoints, pull))
        said += await read("reviews", partial(remarks.reviews, self._endpoints, pull.number))
        new = [
            remark
            for remark in sorted(said, key=lambda remark: remark.time)
            if remark.key not in known
            and remark.author.type != "Bot"
            and remark.verdict != "DISMISSED"
        ]
        return [
            Review(
                key=remark.key,
                author=remark.author.login,
                url=remark.url,
                text=shortened(remark.text, MAX_REVIEW_CHARACTERS),
                asks_changes=remark.verdict == "CHANGES_REQUESTED",
                approves=remark.verdict == "APPROVED" and not remark.parts,
            )
            for remark in await read("writers", partial(self._by_writers, new))
        ]

    async def is_known_writer(self, login: str) -> bool:
        """Return whether someone has write access. It is False if the token may not ask."""
        with suppress(Forbidden):
            return await self._may_write(login)
        return False

    async def _by_writers(self, said: list[Remark]) -> list[Remark]:
        return [remark for remark in said if await self._may_write(remark.author.login)]

    async def _may_write(self, login: str) -> bool:
        """`author_association` will not do: a member or a collaborator may only read."""
        if (may := self._writers.get(login)) is None:
            path, level = f"collaborators/{quote(login, safe='')}/permission", "none"
            with suppress(Missing):  # not a user any more
                found = await self._endpoints.get(payloads.Permission, path, "people's roles")
                level = found.permission
            may = self._writers[login] = level in ("admin", "maintain", "write")
        return may
