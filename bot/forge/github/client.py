"""What GitHub's refusals mean, and what a person can do about each.

The API's addresses under one repository, wherever it has moved.

Reads that may be denied one by one, without failing the rest.
"""

import math
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

import httpx
from cachetools import TTLCache
from pydantic import BaseModel, ValidationError

from bot.forge.github import payloads
from bot.forge.github.payloads import Complaint
from bot.problem import Problem

NO_TOKEN = "Set GITHUB_TOKEN in forkbot's environment or its `.env`, and restart forkbot."
_LONGEST_WAIT = 3600  # the primary limit's window; a longer wait comes of a wrong clock


class TransientError(Problem):
    """It may pass by itself: a rate limit, an outage, the network."""


class RateLimited(TransientError):
    def __init__(self, until: float) -> None:
        self.until = until
        minutes = max(1, math.ceil((until - time.time()) / 60))
        super().__init__(
            f"GitHub's rate limit is reached until {datetime.fromtimestamp(until, UTC):%H:%M:%S} "
            f"UTC. Try again in {'a minute' if minutes == 1 else f'{minutes} minutes'}."
        )


class Missing(Problem):
    """The thing asked for is not there, or the token may not know of it."""


class Forbidden(Problem):
    """The token is good, but not for this."""


class Invalid(Problem):
    """GitHub will not do it as asked. The text holds GitHub's own words."""


class Moved(Problem):
    def __init__(self, response: httpx.Response) -> None:
        super().__init__("GitHub's API redirects elsewhere. Check `url` and `api_url` in [github].")
        self.location: str = response.headers.get("location", "")
        self.is_download = response.status_code == 302


def failure(response: httpx.Response, text: str, what: str, strikes: int) -> Problem:
    """`strikes` counts the rate limits that were met in a row before this response."""
    status, headers, words = response.status_code, response.headers, _words(text, response)
    has_token = "authorization" in response.request.headers
    if status < 400:
        return Moved(response)
    if status in (403, 429) and (wait := _wait(response, words, strikes)) is not None:
        return RateLimited(time.time() + min(max(wait, 1), _LONGEST_WAIT))
    if status >= 500 or status == 408:
        return TransientError(
            f"GitHub failed to answer ({status}: {words}). Try again in a moment."
        )
    if status in (401, 403) and not has_token:
        return Forbidden(f"GitHub needs a token for {what}. {NO_TOKEN}")
    match status:
        case 401:
            return Problem(
                f"GitHub refused the token ({words}): it has expired, was revoked or is mistyped. "
                "Put a new one in GITHUB_TOKEN, and restart forkbot."
            )
        case 403:
            remedy = _lacking(headers) or "Check what the token and its account may do there."
            return Forbidden(f"GitHub denied access to {what} ({words}). {remedy}")
        case 404 if has_token:
            remedy = _scopes(headers) or "Check that the token has access to the repository."
            return Missing(f"GitHub did not find {what}, or hides it from the token. {remedy}")
        case 404:
            return Missing(f"GitHub did not find {what}. If it is private: {NO_TOKEN}")
        case 410:
            return Missing(f"GitHub no longer has {what} ({words}).")
    return Invalid(f"GitHub refused the request for {what}: {words}. Mend that and try again.")


def _words(text: str, response: httpx.Response) -> str:
    try:
        words = str(Complaint.model_validate_json(text))
    except ValidationError:  # a proxy's page, say
        words = ""
    return " ".join(words.split())[:500].rstrip(".") or response.reason_phrase


def _wait(response: httpx.Response, words: str, strikes: int) -> float | None:
    """In the order that GitHub's advice on rate limits gives."""
    after, reset = (response.headers.get(name, "") for name in ("retry-after", "x-ratelimit-reset"))
    if after.isdecimal():
        return int(after)
    if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return int(reset) - time.time()
    if response.status_code == 429 or "rate limit" in words.lower():
        return 60 * 2.0 ** min(strikes, 6)
    return None


def _lacking(headers: httpx.Headers) -> str | None:
    if (sso := headers.get("x-github-sso", "")).startswith("required"):
        # The address in this header is good for an hour, for the token's owner alone.
        organisation = sso.partition("/orgs/")[2].partition("/")[0] or "the organisation"
        return f"Authorise the token for {organisation}'s single sign-on, in the token's settings."
    accepted = headers.get("x-accepted-github-permissions", "")
    if "=" in accepted and "allows_permissionless_access" not in accepted:
        choices = [" and ".join(map(_permission, one.split(","))) for one in accepted.split(";")]
        return f"Give the token the permission {' or '.join(choices)} for this repository."
    return _scopes(headers)


def _permission(pair: str) -> str:
    """As the token's settings page spells it."""
    name, _, level = pair.strip().partition("=")
    name = "commit statuses" if name == "statuses" else name.replace("_", " ")
    return f'"{name.capitalize()}: {level}"'


def _scopes(headers: httpx.Headers) -> str | None:
    if "x-oauth-scopes" not in headers:  # only a classic token has scopes
        return None
    held, accepted = (
        set(headers.get(name, "").replace(",", " ").split())
        for name in ("x-oauth-scopes", "x-accepted-oauth-scopes")
    )
    if ("repo" in held and not accepted) or held & accepted:
        return None
    return f"Give the token the scope `{'` or `'.join(sorted(accepted or {'repo'}))}`."


if TYPE_CHECKING:
    from bot.forge.github.api import Api, Method

T = TypeVar("T", bound=BaseModel)

PAGE_SIZE = 100
MAX_PAGES = 10


class Endpoints:
    def __init__(self, name: str, api: Callable[[], "Api"]) -> None:
        self.name = name
        self.api = api

    async def get(self, shape: type[T], path: str, what: str) -> T:
        return await self.ask(shape, "GET", path, what)

    async def pages(
        self, shape: type[T], path: str, what: str, total: int = 0, **query: str
    ) -> list[T]:
        """The first thousand, or the last thousand of a known `total`."""
        first = max(1, math.ceil(total / PAGE_SIZE) - MAX_PAGES + 1)
        items: list[T] = []
        # Not by the Link header: a full last page keeps its ETag when another page follows it.
        for number in range(first, first + MAX_PAGES):
            address = f"{path}?{urlencode(query | {'per_page': PAGE_SIZE, 'page': number})}"
            page = await self.get(payloads.Page[shape], address, what)  # type: ignore[valid-type]
            items += page.items
            if len(page.items) < PAGE_SIZE:
                break
        return items

    async def ask(
        self, shape: type[T], method: "Method", path: str, what: str, data: Any = None
    ) -> T:
        name = self.name
        try:
            return await self.api().ask(
                shape, method, f"/repos/{name}/{path}", f"{what} in {name}", data
            )
        except Moved as moved:
            if moved.is_download:
                raise
        # A renamed repository and a transferred issue redirect alike. Only the first is followed,
        # as the other repository may not be for this audience.
        if (await self.present_name()).lower() == name.lower():
            raise Missing(f"GitHub has moved {what} out of {name}. Paste what matters of it.")
        return await self.ask(shape, method, path, what, data)

    async def present_name(self) -> str:
        return (await self.details()).full_name

    async def details(self) -> payloads.RepositoryDetails:
        """Read the repository, and take on its new name if it has moved."""
        api, shape, what = self.api(), payloads.RepositoryDetails, f"the repository {self.name}"
        try:
            found = await api.ask(shape, "GET", f"/repos/{self.name}", what)
        except Moved as moved:
            found = await api.ask(shape, "GET", moved.location, what)
        self.name = found.full_name
        return found


Item = TypeVar("Item")

MEMORY_SECONDS = 300


class Denials:
    """Remembers each for some minutes: unlike an unchanged answer, a denial costs rate limit."""

    def __init__(self) -> None:
        self._reasons = TTLCache[str, str](math.inf, MEMORY_SECONDS)

    async def read(self, source: str, fetch: Callable[[], Awaitable[list[Item]]]) -> list[Item]:
        """Nothing, from a source that is denied."""
        if self.reason(source):
            return []
        try:
            return await fetch()
        except (Forbidden, Missing) as problem:
            self._reasons[source] = str(problem)
            return []

    def reason(self, source: str) -> str | None:
        return self._reasons.get(source)
