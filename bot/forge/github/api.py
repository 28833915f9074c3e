"""Sends requests to GitHub's API through gidgethub, and turns each refusal into a remedy.

This is the only place from which a token is sent. The module is imported on the first request, so
that a bot that never asks GitHub does not load gidgethub.
"""

import json
import re
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import anyio
import httpx
from cachetools import LRUCache
from gidgethub import GitHubException
from gidgethub.abc import GitHubAPI
from pydantic import BaseModel, ValidationError

from bot.forge.errors import (
    AccessDenied,
    ForgeRateLimited,
    InvalidRequest,
    NotFound,
    TransientError,
)
from bot.forge.github.client import Redirected, graphql_url
from bot.forge.github.payloads import ErrorBody
from bot.problem import Problem
from bot.retry_after import parse_retry_after
from bot.secrets import Secrets

_CacheEntry = tuple[str | None, str | None, Any, str | None]
"""What gidgethub caches: the ETag, the time of the last change, the data and the next page."""

T = TypeVar("T", bound=BaseModel)
Method = Literal["GET", "POST", "PATCH"]

TIMEOUT_SECONDS = 30.0  # GitHub itself gives up on a request after ten
_CACHE_BYTES = 4_000_000
_LONGEST_WAIT = 3600  # the primary limit's window; a longer wait means that a clock is wrong
_CLOSED_TO_WRITES = re.compile("is locked|was archived")
_NO_TOKEN = "Set GITHUB_TOKEN in forkbot's environment or its `.env`, and restart forkbot."


@dataclass
class _ErrorResponse(Exception):
    """Carries a failed response through gidgethub, whose own errors drop what a remedy needs."""

    response: httpx.Response
    text: str


class ResponseCache(LRUCache[str, Any]):
    """Keeps GitHub's last response for each URL, so that asking again costs no rate limit.

    Entries are compressed, because most of a response is repeated URLs. The responses for one pull
    request take about 10 kB this way, and about 250 kB as Python objects.
    """

    def __init__(self, max_bytes: int = _CACHE_BYTES) -> None:
        super().__init__(max_bytes, getsizeof=len)

    def __getitem__(self, url: str) -> _CacheEntry:
        return tuple(json.loads(zlib.decompress(super().__getitem__(url))))

    def __setitem__(self, url: str, entry: _CacheEntry) -> None:
        with suppress(ValueError):  # the entry is larger than the whole cache
            super().__setitem__(url, zlib.compress(json.dumps(entry).encode()))


class ApiClient(GitHubAPI):
    """gidgethub on the bot's HTTP client, with rate limits respected and the token masked.

    gidgethub's own class for httpx does not fit: it passes no time-out and prefers another httpx.
    """

    def __init__(
        self,
        url: str,
        token: str | None,
        client: httpx.AsyncClient,
        cache: ResponseCache | None = None,
    ) -> None:
        self.responses = ResponseCache() if cache is None else cache
        super().__init__("forkbot", oauth_token=token, cache=self.responses, base_url=url)
        self.client = client
        self.has_token = token is not None
        self.secrets = Secrets([token or ""])
        self._rate_limited_until = 0.0
        self._rate_limit_streak = 0

    async def request(
        self, model: type[T], method: Method, url: str, what: str, data: Any = None
    ) -> T:
        """Send a request and parse the response as `model`. `what` names the thing in errors."""
        if not self.has_token and method != "GET":
            raise Problem(f"forkbot needs a GitHub token for {what}. {_NO_TOKEN}")
        try:
            if method == "GET":
                return model.model_validate(await self.getitem(url))
            send = self.post if method == "POST" else self.patch
            return model.model_validate(await send(url, data=data))
        except _ErrorResponse as error:
            raise self._error(error, what) from None
        except (ValueError, LookupError, GitHubException):
            raise TransientError(
                f"GitHub's answer about {what} could not be read. "
                "If that goes on, check `api_url` in [github], and any proxy on the way."
            ) from None

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes
    ) -> httpx.Response:
        """Send one request, and return any response. An App's clients add their login here."""
        try:
            with anyio.fail_after(TIMEOUT_SECONDS):
                return await self.client.request(
                    method, url, headers=headers, content=body, timeout=None, follow_redirects=False
                )
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            cause = self.secrets.mask(str(error)) or type(error).__name__
            raise TransientError(
                f"GitHub could not be reached at {self.base_url} ({cause}). "
                "Try again in a moment, or check the network."
            ) from None

    def denial(self, response: httpx.Response, reason: str, what: str) -> Problem | None:
        """Explain a refusal whose remedy depends on the kind of login, or else return None."""
        status, headers = response.status_code, response.headers
        if status in (401, 403) and not self.has_token:
            return AccessDenied(f"GitHub needs a token for {what}. {_NO_TOKEN}")
        match status:
            case 401:
                return Problem(
                    f"GitHub refused the token ({reason}): it has expired, was revoked or is "
                    "mistyped. Put a new one in GITHUB_TOKEN, and restart forkbot."
                )
            case 403:
                remedy = self._access_remedy(headers)
                return AccessDenied(f"GitHub denied access to {what} ({reason}). {remedy}")
            case 404 if self.has_token:
                remedy = (
                    _scope_remedy(headers) or "Check that the token has access to the repository."
                )
                return NotFound(f"GitHub did not find {what}, or hides it from the token. {remedy}")
            case 404:
                return NotFound(f"GitHub did not find {what}. If it is private: {_NO_TOKEN}")
        return None

    def permission_remedy(self, permissions: str) -> str:
        """Say how to give this kind of login some permissions."""
        return f"Give the token the permission {permissions} for this repository."

    def _access_remedy(self, headers: httpx.Headers) -> str:
        """Return what the token needs, as far as the headers of a 403 say."""
        if (sso := headers.get("x-github-sso", "")).startswith("required"):
            # The address in this header is good for an hour, for the token's owner alone.
            owner = sso.partition("/orgs/")[2].partition("/")[0] or "the organisation"
            return f"Authorise the token for {owner}'s single sign-on, in the token's settings."
        if needed := accepted_permissions(headers):
            return self.permission_remedy(needed)
        return _scope_remedy(headers) or "Check what the token and its account may do there."

    async def _request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> tuple[int, Mapping[str, str], bytes]:
        self._check_before_sending(url)
        response = await self.send(method, url, headers, body)
        text = self.secrets.mask(response.content.decode(errors="replace"))
        if not (response.is_success or response.status_code == 304):
            raise _ErrorResponse(response, text)
        self._rate_limit_streak = 0
        return response.status_code, response.headers, text.encode()

    def _error(self, error: _ErrorResponse, what: str) -> Problem:
        """Return the `Problem` for a failed response, and remember a rate limit."""
        response, reason = error.response, _error_message(error.text, error.response)
        wait = _rate_limit_wait(response, reason, self._rate_limit_streak)
        if response.status_code in (403, 429) and wait is not None:
            problem = ForgeRateLimited("GitHub", time.time() + min(max(wait, 1), _LONGEST_WAIT))
            self._rate_limited_until = max(self._rate_limited_until, problem.until)
            self._rate_limit_streak += 1
            return problem
        if response.status_code == 403 and _CLOSED_TO_WRITES.search(reason):
            return AccessDenied(
                f"GitHub denied access to {what} ({reason}). "
                "No permission helps until a maintainer undoes that."
            )
        return self.denial(response, reason, what) or _error_for(response, reason, what)

    def _check_before_sending(self, url: str) -> None:
        token = self.oauth_token
        if url != graphql_url(self.base_url) and not url.startswith(f"{self.base_url}/"):
            raise Problem(
                f"GitHub pointed away from {self.base_url}, and the token goes nowhere else. "
                "Check the repository's address, and `api_url` in [github]."
            )
        if token and not (token.isascii() and token.isprintable()):
            raise Problem("GITHUB_TOKEN holds characters that no token has. Paste it again.")
        if time.time() < self._rate_limited_until:  # GitHub may ban a client that goes on asking
            raise ForgeRateLimited("GitHub", self._rate_limited_until)


def _error_for(response: httpx.Response, reason: str, what: str) -> Problem:
    """Return the `Problem` for a failure that any kind of login can meet, with what to do."""
    status = response.status_code
    if status < 400:
        return Redirected(response)
    if status >= 500 or status == 408:
        return TransientError(
            f"GitHub failed to answer ({status}: {reason}). Try again in a moment."
        )
    if status in (404, 410):
        return NotFound(f"GitHub no longer has {what} ({reason}).")
    return InvalidRequest(
        f"GitHub refused the request for {what}: {reason}. Mend that and try again."
    )


def _error_message(text: str, response: httpx.Response) -> str:
    """Return GitHub's own error message on one line, or else the HTTP reason phrase."""
    try:
        reason = str(ErrorBody.model_validate_json(text))
    except ValidationError:  # such as a proxy's error page
        reason = ""
    return " ".join(reason.split())[:500].rstrip(".") or response.reason_phrase


def _rate_limit_wait(response: httpx.Response, reason: str, streak: int) -> float | None:
    """Return the seconds to wait if this is a rate limit. The order follows GitHub's advice.

    `streak` counts the rate limits that were met in a row before this response.
    """
    if (asked := parse_retry_after(response.headers.get("retry-after"))) is not None:
        return asked
    reset = response.headers.get("x-ratelimit-reset", "")
    if response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return int(reset) - time.time()
    if response.status_code == 429 or "rate limit" in reason.lower():
        return 60 * 2.0 ** min(streak, 6)
    return None


def accepted_permissions(headers: httpx.Headers) -> str | None:
    """Return the permissions that would have opened an endpoint, if a 403 names any."""
    accepted = headers.get("x-accepted-github-permissions", "")
    if "=" not in accepted or "allows_permissionless_access" in accepted:
        return None
    choices = (one.split(",") for one in accepted.split(";"))
    return " or ".join(" and ".join(map(permission_label, pairs)) for pairs in choices)


def permission_label(pair: str) -> str:
    """Spell a `name=level` pair as GitHub's settings pages do."""
    name, _, level = pair.strip().partition("=")
    name = "commit statuses" if name == "statuses" else name.replace("_", " ")
    return f'"{name.capitalize()}: {level}"'


def _scope_remedy(headers: httpx.Headers) -> str | None:
    """Return which scope a classic token needs, if it lacks one."""
    if "x-oauth-scopes" not in headers:  # only a classic token has scopes
        return None
    held, accepted = (
        set(headers.get(name, "").replace(",", " ").split())
        for name in ("x-oauth-scopes", "x-accepted-oauth-scopes")
    )
    if ("repo" in held and not accepted) or held & accepted:
        return None
    return f"Give the token the scope `{'` or `'.join(sorted(accepted or {'repo'}))}`."
