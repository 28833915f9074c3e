"""What GitHub's refusals mean, and what a person can do about each."""

import math
import time
from datetime import UTC, datetime

import httpx
from pydantic import ValidationError

from bot.forge.payloads import Complaint
from bot.problem import Problem

NO_TOKEN = "Set GITHUB_TOKEN in forkbot's environment or its `.env`, and restart forkbot."
_LONGEST_WAIT = 3600  # the primary limit's window; a longer wait comes of a wrong clock


class Passing(Problem):
    """It may pass by itself: a rate limit, an outage, the network."""


class RateLimited(Passing):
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
        return Passing(f"GitHub failed to answer ({status}: {words}). Try again in a moment.")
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
