"""Calls to the Web API and to URLs that it hands out. No error of the SDK's gets past this file."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from io import BytesIO
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

import aiohttp
import anyio
from slack_sdk.errors import SlackApiError
from slack_sdk.proxy_env_variable_loader import load_http_proxy_from_env
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse
from slack_sdk.webhook.async_client import AsyncWebhookClient

from adapters.slack.failures import TRANSFER, SlackRefused, failure
from bot.chat.platform import RateLimited, Unavailable

Json = dict[str, Any]
T = TypeVar("T")

TIMEOUT = 15
_TRANSFER_TIMEOUT = 90  # 8 MB at about 1 Mbit/s
_PAUSES = (0.2, 0.6, 1.8)
_PATIENCE = 35


class Api:
    def __init__(self, url: str, token: str) -> None:
        self.bot_name = "forkbot"
        """For the remedy that says whom to invite."""
        self.client = web_client(url, token)

    @asynccontextmanager
    async def pooled(self) -> AsyncIterator[None]:
        """Reuse connections. Outside this, the SDK opens one for each call."""
        session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT))
        self.client.session = session
        try:
            yield
        finally:
            self.client.session = None
            with anyio.CancelScope(shield=True):
                await session.close()

    async def read(self, method: str, **arguments: str) -> Json:
        """Call a method that takes no JSON body."""
        return await self._call(method, params=arguments)

    async def read_patiently(self, method: str, **arguments: str) -> Json:
        return await patiently(lambda: self.read(method, **arguments))

    async def write(self, method: str, **arguments: object) -> Json:
        given = {name: value for name, value in arguments.items() if value is not None}
        return await self._call(method, json=given)

    async def write_unless(self, done: str, method: str, **arguments: object) -> None:
        """Write, where the error named `done` means that there was nothing left to do."""
        try:
            await self.write(method, **arguments)
        except SlackRefused as refusal:
            if refusal.code != done:
                raise

    async def respond(self, url: str, message: Json) -> None:
        """Answer a command or a click, for its author alone."""
        hook = AsyncWebhookClient(url, timeout=TIMEOUT, retry_handlers=[])
        hook.proxy = proxy_for(url)
        with _reaching("a response URL"):
            answer = await hook.send_dict(
                message | {"response_type": "ephemeral", "replace_original": False}
            )
        if answer.status_code != 200:
            body = {"error": answer.body[:80]}
            raise failure("a response", answer.status_code, answer.headers, body, self.bot_name)

    async def transfer(self, url: str, data: bytes) -> None:
        """Send a file's bytes to its upload URL, which takes no token.

        The SDK's own upload would allow them only `TIMEOUT`, and give their status only as prose.
        """
        proxy = proxy_for(url)
        with _reaching(TRANSFER, _TRANSFER_TIMEOUT):
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TRANSFER_TIMEOUT)) as http,
                # A redirect would be followed without the bytes, and could end in a 200.
                http.post(url, data=BytesIO(data), proxy=proxy, allow_redirects=False) as answer,
            ):
                if answer.status != 200:
                    raise failure(TRANSFER, answer.status, answer.headers, {}, self.bot_name)

    async def _call(self, method: str, **request: Any) -> Json:
        try:
            with _reaching(method):
                answer = await self.client.api_call(method, **request)
        except SlackApiError as error:
            raise self._failure(method, error.response) from None
        except AttributeError:  # the SDK takes a plain-text answer for a JSON object
            raise failure(method, 200, {}, {}, self.bot_name) from None
        if not isinstance(answer.data, dict):
            raise self._failure(method, answer)
        return answer.data

    def _failure(self, method: str, answer: object) -> Exception:
        if not isinstance(answer, AsyncSlackResponse):
            return Unavailable(f"the answer to {method} was unreadable")
        body = answer.data if isinstance(answer.data, dict) else {}
        return failure(method, answer.status_code, answer.headers, body, self.bot_name)


def web_client(url: str, token: str | None = None) -> AsyncWebClient:
    # The caller decides on retries: the SDK's own would slip past the rate limits, and would
    # send a post again whose reply was lost. aiohttp repeats no POST, which every call here is.
    client = AsyncWebClient(token, base_url=url, timeout=TIMEOUT, retry_handlers=[])
    client.proxy = proxy_for(url)
    return client


def proxy_for(url: str) -> str | None:
    """The SDK takes its proxy from the environment, but ignores NO_PROXY."""
    proxy = load_http_proxy_from_env()
    return None if not proxy or proxy_bypass(urlsplit(url).netloc) else proxy


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """Try a few times, for the calls that the chat layer's scheduler does not make."""
    deadline = anyio.current_time() + _PATIENCE
    for pause in _PAUSES:
        try:
            return await call()
        except (RateLimited, Unavailable) as error:
            wait = error.seconds if isinstance(error, RateLimited) else pause
            if anyio.current_time() + wait > deadline:
                raise
        await anyio.sleep(wait)
    return await call()


@contextmanager
def _reaching(what: str, seconds: int = TIMEOUT) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise Unavailable(f"{what} gave no answer in {seconds} s") from None
    except aiohttp.ClientHttpProxyError as error:  # its text, like the next, may hold a password
        raise Unavailable(f"{what} failed: the proxy answered {error.status}") from None
    except aiohttp.InvalidURL:
        raise Unavailable(f"{what} failed: its address or the proxy's is not valid") from None
    except (aiohttp.ClientError, OSError) as error:
        raise Unavailable(f"{what} failed: {error}") from None
