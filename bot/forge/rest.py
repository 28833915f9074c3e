"""A client for a forge's JSON API, which turns each refusal into a cause and a remedy."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import cache
from itertools import count
from typing import Any, Literal, TypeVar

import anyio
import httpx
from pydantic import TypeAdapter

from bot.forge.errors import (
    AccessDenied,
    ForgeRateLimited,
    InvalidRequest,
    NotFound,
    TransientError,
)
from bot.forge.settings import ForgeSettings
from bot.problem import Problem
from bot.retry_after import parse_retry_after
from bot.secrets import Secrets

T = TypeVar("T")
Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
Query = Mapping[str, str | int]

TIMEOUT_SECONDS = 60.0
MAX_ITEMS = 1000
_MAX_REPLY = 32 << 20
_USUAL_WAIT = 60
_LONGEST_WAIT = 3600
_MAX_REDIRECTS = 3


class Moved(NotFound):
    """The server answered with a redirect, which was not followed."""

    def __init__(self, forge: str, what: str, location: str) -> None:
        super().__init__(
            f"{forge} has moved {what}. Check the repository's address, and `url` and `api_url` "
            f"in [{forge.lower()}]."
        )
        self.location = location


class RestClient:
    """Sends requests to one server. The token goes nowhere else, and is masked in what comes back.

    In each method, `what` names the thing that is asked for, for error messages.
    """

    def __init__(
        self,
        settings: ForgeSettings,
        token: str | None,
        client: httpx.AsyncClient,
        *,
        follows_moves: bool = True,
    ) -> None:
        """With `follows_moves`, a GET follows a redirect that stays within the API."""
        self._follows_moves = follows_moves
        self.secrets = Secrets([token or ""])
        self._settings = settings
        self._token = token
        self._client = client
        self._rate_limited_until = 0.0

    async def get(self, model: type[T], path: str, what: str, query: Query | None = None) -> T:
        return await self.request(model, "GET", path, what, query=query)

    async def get_all(
        self,
        model: type[T],
        path: str,
        what: str,
        query: Query | None = None,
        limit: int = MAX_ITEMS,
    ) -> list[T]:
        """Return a list's first items. Only the lack of a link to the next page marks its end."""
        items: list[T] = []
        for number in count(1):
            async with self.stream(
                "GET", path, what, query={**(query or {}), "page": number}
            ) as response:
                text = await self.read(response, what)
            page = self._parse(list[model] | None, text, what) or []  # type: ignore[valid-type]
            items += page
            if not page or "next" not in response.links or len(items) >= limit:
                break
        return items[:limit]

    async def request(
        self,
        model: type[T],
        method: Method,
        path: str,
        what: str,
        data: object = None,
        query: Query | None = None,
    ) -> T:
        """Send a request, and parse the reply as `model`. An empty reply counts as null."""
        async with self.stream(method, path, what, data, query) as response:
            parsed: T = self._parse(model, await self.read(response, what) or "null", what)
        return parsed

    @asynccontextmanager
    async def stream(
        self, method: Method, path: str, what: str, data: object = None, query: Query | None = None
    ) -> AsyncIterator[httpx.Response]:
        """Yield a successful response whose body is still unread."""
        title, url = self._settings.TITLE, f"{self._settings.api}/{path}"
        headers = self._headers(method, what)
        try:
            with anyio.fail_after(TIMEOUT_SECONDS):
                request = self._client.build_request(
                    method, url, params=query, json=data, headers=headers, timeout=None
                )
                async with aclosing(await self._send(request)) as response:
                    if not response.is_success:
                        raise self._error_for(response, await self.read(response, what), what)
                    yield response
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            cause = self.secrets.mask(str(error)) or type(error).__name__
            raise TransientError(
                f"{title} could not be reached at {self._settings.api} ({cause}). "
                "Try again in a moment, or check the network."
            ) from None

    async def read(self, response: httpx.Response, what: str) -> str:
        """Return a response's whole text."""
        body = bytearray()
        async for piece in response.aiter_bytes():
            body += piece
            if len(body) > _MAX_REPLY:
                raise Problem(f"{self._settings.TITLE} sent over {_MAX_REPLY >> 20} MB for {what}.")
        return self.secrets.mask(body.decode(errors="replace"))

    async def _send(self, request: httpx.Request) -> httpx.Response:
        may_follow = self._follows_moves and request.method == "GET"
        within = str(httpx.URL(f"{self._settings.api}/"))
        for _ in range(_MAX_REDIRECTS if may_follow else 0):
            response = await self._client.send(request, stream=True, follow_redirects=False)
            if not (response.next_request and str(response.next_request.url).startswith(within)):
                return response
            await response.aclose()
            request = response.next_request
        return await self._client.send(request, stream=True, follow_redirects=False)

    def _headers(self, method: Method, what: str) -> dict[str, str]:
        """Return a request's headers, or raise a `Problem` if it should not be sent."""
        settings, token = self._settings, self._token
        if token is None and method != "GET":
            raise Problem(f"forkbot needs a {settings.TITLE} token for {what}. {self._set_token}")
        if token and not (token.isascii() and token.isprintable()):
            variable = settings.TOKEN_VARIABLE
            raise Problem(f"{variable} holds characters that no token has. Paste it again.")
        if time.time() < self._rate_limited_until:
            raise ForgeRateLimited(settings.TITLE, self._rate_limited_until)
        return {"Authorization": f"Bearer {token}"} if token else {}

    @property
    def _set_token(self) -> str:
        variable = self._settings.TOKEN_VARIABLE
        return f"Set {variable} in forkbot's environment or its `.env`, and restart forkbot."

    def _parse(self, model: Any, text: str, what: str) -> Any:
        try:
            return _adapter(model).validate_json(text)
        except ValueError:
            title = self._settings.TITLE
            raise TransientError(
                f"{title}'s answer about {what} could not be read. If that goes on, check `url` "
                f"and `api_url` in [{title.lower()}], and any proxy on the way."
            ) from None

    def _error_for(self, response: httpx.Response, text: str, what: str) -> Problem:
        title, status = self._settings.TITLE, response.status_code
        reason = _reason_in(text) or response.reason_phrase
        if status == 429:
            asked = parse_retry_after(response.headers.get("retry-after"))
            seconds = _USUAL_WAIT if asked is None else asked
            self._rate_limited_until = time.time() + min(max(seconds, 1), _LONGEST_WAIT)
            return ForgeRateLimited(title, self._rate_limited_until)
        if status >= 500 or status == 408:
            return TransientError(f"{title} failed to answer ({status}: {reason}). Try again.")
        if status < 400:
            return Moved(title, what, response.headers.get("location", ""))
        if status in (401, 403, 404) and not self._token:
            kind = NotFound if status == 404 else AccessDenied
            return kind(f"{title} does not show {what} without a token. {self._set_token}")
        match status:
            case 401:
                return Problem(
                    f"{title} refused the token ({reason}): it has expired, was revoked or is "
                    f"mistyped. Put a new one in {self._settings.TOKEN_VARIABLE}, and restart "
                    "forkbot."
                )
            case 403:
                remedy = "Check the token's scopes, and what its account may do there."
                return AccessDenied(f"{title} denied access to {what} ({reason}). {remedy}")
            case 404 | 410:
                remedy = "Check that the token has access to the repository."
                return NotFound(
                    f"{title} did not find {what}, or hides it from the token. {remedy}"
                )
        return InvalidRequest(f"{title} refused the request for {what} ({status}: {reason}).")


@cache
def _adapter(model: Any) -> TypeAdapter[Any]:
    return TypeAdapter(model)


def _reason_in(text: str) -> str:
    """Return the server's own message on one line, if the body has one."""
    try:
        body = _adapter(dict[str, Any]).validate_json(text)
    except ValueError:  # such as a proxy's error page
        return ""
    reason = body.get("message") or body.get("error_description") or body.get("error") or ""
    return " ".join(str(reason).split())[:500].rstrip(".")
