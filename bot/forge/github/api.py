"""What GitHub last answered at each address, so that asking again costs no rate limit.

gidgethub on the bot's HTTP client: the one place from which the token is sent.
"""

import json
import time
import zlib
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import anyio
import httpx
from gidgethub import GitHubException
from gidgethub.abc import GitHubAPI
from pydantic import BaseModel

from bot.forge.github.client import NO_TOKEN, RateLimited, TransientError, failure
from bot.problem import Problem
from bot.secrets import Secrets

Entry = tuple[str | None, str | None, Any, str | None]
"""gidgethub's: the ETag, the time of the last change, the data and the next page."""


class Cache(MutableMapping[str, Entry]):
    """Drops what was used longest ago. Entries are packed, as most of one is repeated addresses."""

    def __init__(self, max_bytes: int = 4_000_000) -> None:
        self._packed: dict[str, bytes] = {}
        self._room = max_bytes

    def __getitem__(self, url: str) -> Entry:
        self._packed[url] = self._packed.pop(url)
        etag, modified, data, more = json.loads(zlib.decompress(self._packed[url]))
        return etag, modified, data, more

    def __setitem__(self, url: str, entry: Entry) -> None:
        if url in self._packed:
            del self[url]
        self._packed[url] = zlib.compress(json.dumps(entry).encode())
        self._room -= len(url) + len(self._packed[url])
        while self._room < 0:
            del self[next(iter(self._packed))]

    def __delitem__(self, url: str) -> None:
        self._room += len(url) + len(self._packed.pop(url))

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._packed))

    def __len__(self) -> int:
        return len(self._packed)


T = TypeVar("T", bound=BaseModel)
Method = Literal["GET", "POST", "PATCH"]

TIMEOUT_SECONDS = 30.0  # GitHub itself gives up on a request after ten


@dataclass
class _Unsuccessful(Exception):
    """Carries a response out through gidgethub, whose own errors drop what a remedy needs."""

    response: httpx.Response
    text: str


class Api(GitHubAPI):
    """Not gidgethub's own class for httpx, which passes no time-out and prefers another httpx."""

    def __init__(self, url: str, token: str | None, client: httpx.AsyncClient) -> None:
        super().__init__("forkbot", oauth_token=token, cache=Cache(), base_url=url)
        self.client = client
        self.secrets = Secrets([token or ""])
        self._quiet_until = 0.0
        self._strikes = 0

    async def ask(self, shape: type[T], method: Method, url: str, what: str, data: Any = None) -> T:
        """`what` names the thing for a person, should it fail."""
        if self.oauth_token is None and method != "GET":
            raise Problem(f"forkbot needs a GitHub token for {what}. {NO_TOKEN}")
        try:
            if method == "GET":
                return shape.model_validate(await self.getitem(url))
            send = self.post if method == "POST" else self.patch
            return shape.model_validate(await send(url, data=data))
        except _Unsuccessful as answer:
            raise self._failure(answer, what) from None
        except (ValueError, LookupError, GitHubException):
            raise TransientError(
                f"GitHub's answer about {what} could not be read. "
                "If that goes on, check `api_url` in [github], and any proxy on the way."
            ) from None

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def _request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> tuple[int, Mapping[str, str], bytes]:
        self._check(url)
        try:
            with anyio.fail_after(TIMEOUT_SECONDS):
                response = await self.client.request(
                    method, url, headers=headers, content=body, timeout=None, follow_redirects=False
                )
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            cause = self.secrets.mask(str(error)) or type(error).__name__
            raise TransientError(
                f"GitHub could not be reached at {self.base_url} ({cause}). "
                "Try again in a moment, or check the network."
            ) from None
        text = self.secrets.mask(response.content.decode(errors="replace"))
        if not (response.is_success or response.status_code == 304):
            raise _Unsuccessful(response, text)
        self._strikes = 0
        return response.status_code, response.headers, text.encode()

    def _failure(self, answer: _Unsuccessful, what: str) -> Problem:
        problem = failure(answer.response, answer.text, what, self._strikes)
        if isinstance(problem, RateLimited):
            self._quiet_until = max(self._quiet_until, problem.until)
            self._strikes += 1
        return problem

    def _check(self, url: str) -> None:
        token = self.oauth_token
        if not url.startswith(f"{self.base_url}/"):
            raise Problem(
                f"GitHub pointed away from {self.base_url}, and the token goes nowhere else. "
                "Check the repository's address, and `api_url` in [github]."
            )
        if token and not (token.isascii() and token.isprintable()):
            raise Problem("GITHUB_TOKEN holds characters that no token has. Paste it again.")
        if time.time() < self._quiet_until:  # GitHub may ban a client that goes on asking
            raise RateLimited(self._quiet_until)
