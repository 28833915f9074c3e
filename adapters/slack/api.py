"""Calls Slack's Web API and the URLs that it hands out, and translates their errors.

No error of the SDK's gets past this module. Each becomes `SlackRefused`, `PlatformUnavailable` or
`RateLimited`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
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

from bot.chat.platform import PlatformRefused, PlatformUnavailable, RateLimited
from bot.chat.rate_limits import retry
from bot.retry_after import parse_retry_after

Json = dict[str, Any]
T = TypeVar("T")

INVITE = "I am not in this channel. Add me with `/invite @{bot}`, then try again."
_NOT_IN_CONVERSATION = (
    "I cannot work in a direct message between people. "
    "Send me a direct message instead, or use `/forkbot` in a channel that I am in."
)
TRANSFER = "a file transfer"
THREAD_GONE = "This thread has been deleted. Start another."
GONE_ERRORS = ("channel_not_found", "is_archived", "not_in_channel", "thread_not_found")

_RATE_LIMIT_ERRORS = {"ratelimited", "rate_limited"}
_TRANSIENT_ERRORS = {
    "fatal_error",
    "internal_error",
    "org_login_required",  # this and the last: the workspace is moving into an Enterprise Grid
    "request_timeout",
    "service_unavailable",
    "team_added_to_org",
}
TOKEN_ERRORS = {
    "account_inactive",
    "invalid_auth",
    "not_allowed_token_type",
    "not_authed",
    "token_expired",
    "token_revoked",
}
_REMEDIES = {
    "edit_window_closed": "The workspace's settings no longer let me edit that post.",
    "file_type_not_allowed": "The workspace does not allow this type of file. Ask an admin.",
    "file_upload_size_restricted": "The workspace does not allow a file this large. Ask an admin.",
    "file_uploads_disabled": "The workspace does not allow uploads. Ask an admin.",
    "file_uploads_except_images_disabled": "The workspace allows only images. Ask an admin.",
    "is_archived": "This channel is archived. Unarchive it, or use another.",
    "message_not_found": "That post has been deleted.",
    "messages_tab_disabled": "Turn on the Messages tab under App Home in the app's settings.",
    "restricted_action": "The workspace's settings keep me from posting here. Ask an admin.",
    "restricted_action_non_threadable_channel": "This channel allows no threads. Use another.",
    "restricted_action_read_only_channel": "This channel is read-only. Use another.",
    "restricted_action_thread_locked": "This thread is locked. Start another.",
}

BOT_TOKEN_REMEDY = (
    "Set SLACK_BOT_TOKEN to the Bot User OAuth Token (xoxb-…) under OAuth & Permissions "
    "at https://api.slack.com/apps."
)
APP_TOKEN_REMEDY = (
    "Set SLACK_APP_TOKEN to an app-level token (xapp-…) with the scope connections:write, "
    "made under Basic Information at https://api.slack.com/apps."
)

TIMEOUT = 15
_TRANSFER_TIMEOUT = 90  # 8 MB at about 1 Mbit/s
_RETRY_PAUSES = (0.2, 0.6, 1.8)
_RETRY_SECONDS = 35


class SlackRefused(PlatformRefused):
    """Slack refused a call, and would refuse it again. The text has the remedy."""

    def __init__(self, text: str, code: str = "") -> None:
        super().__init__(text)
        self.code = code
        """Slack's name for the error. Empty if the answer was not one of Slack's."""


class SlackApi:
    """A client of the Web API for one token."""

    def __init__(self, url: str, token: str) -> None:
        self.bot_name = "forkbot"
        """The name that an error message tells people to invite."""
        self.client = web_client(url, token)

    @asynccontextmanager
    async def pooled(self) -> AsyncIterator[None]:
        """Reuse connections within this context. Outside it, the SDK opens one for each call."""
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

    async def read_with_retries(self, method: str, **arguments: str) -> Json:
        return await with_retries(lambda: self.read(method, **arguments))

    async def write(self, method: str, **arguments: object) -> Json:
        """Call a method with a JSON body, leaving out the arguments that are None."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return await self._call(method, json=given)

    async def write_ignoring(self, error_code: str, method: str, **arguments: object) -> None:
        """Call `write`, and ignore the error that means that there was nothing left to do."""
        try:
            await self.write(method, **arguments)
        except SlackRefused as refusal:
            if refusal.code != error_code:
                raise

    async def respond(self, url: str, message: Json) -> None:
        """Send an ephemeral message to the response URL of a command or a click."""
        hook = AsyncWebhookClient(url, timeout=TIMEOUT, retry_handlers=[])
        hook.proxy = proxy_for(url)
        with _translating_network_errors("a response URL"):
            response = await hook.send_dict(
                message | {"response_type": "ephemeral", "replace_original": False}
            )
        if response.status_code != 200:
            body = {"error": response.body[:80]}
            raise translate_error(
                "a response", response.status_code, response.headers, body, self.bot_name
            )

    async def transfer(self, url: str, data: bytes) -> None:
        """Send a file's bytes to its upload URL, which takes no token.

        The SDK's own upload would allow them only `TIMEOUT`, and give their status only as prose.
        """
        proxy = proxy_for(url)
        with _translating_network_errors(TRANSFER, _TRANSFER_TIMEOUT):
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TRANSFER_TIMEOUT)) as http,
                # A redirect would be followed without the bytes, and could end in a 200.
                http.post(url, data=BytesIO(data), proxy=proxy, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise translate_error(
                        TRANSFER, response.status, response.headers, {}, self.bot_name
                    )

    async def _call(self, method: str, **request: Any) -> Json:
        try:
            with _translating_network_errors(method):
                response = await self.client.api_call(method, **request)
        except SlackApiError as error:
            raise self._translate_error(method, error.response) from None
        except AttributeError:  # the SDK takes a plain-text answer for a JSON object
            raise translate_error(method, 200, {}, {}, self.bot_name) from None
        if not isinstance(response.data, dict):
            raise self._translate_error(method, response)
        return response.data

    def _translate_error(self, method: str, response: object) -> Exception:
        if not isinstance(response, AsyncSlackResponse):
            return PlatformUnavailable(f"the answer to {method} was unreadable")
        body = response.data if isinstance(response.data, dict) else {}
        return translate_error(method, response.status_code, response.headers, body, self.bot_name)


def web_client(url: str, token: str | None = None) -> AsyncWebClient:
    """Return a client of the SDK's that never retries, and that obeys NO_PROXY."""
    # The caller decides on retries: the SDK's own would slip past the rate limits, and would
    # send a post again whose reply was lost. aiohttp repeats no POST, which every call here is.
    client = AsyncWebClient(token, base_url=url, timeout=TIMEOUT, retry_handlers=[])
    client.proxy = proxy_for(url)
    return client


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names, unless NO_PROXY exempts the address.

    This is the SDK's own choice of proxy, except that the SDK ignores NO_PROXY. Unlike the Discord
    adapter's `proxy_for`, it therefore falls back on HTTP_PROXY, and adds no missing scheme.
    """
    proxy = load_http_proxy_from_env()
    return None if not proxy or proxy_bypass(urlsplit(url).netloc) else proxy


async def with_retries(call: Callable[[], Awaitable[T]]) -> T:
    """Try a call up to four times. It is for calls that bypass the chat layer's scheduler."""
    return await retry(call, _RETRY_PAUSES, within=_RETRY_SECONDS)


def not_in_channel_message(channel: str, name: str, bot: str) -> str:
    """Return what to tell someone who called the bot in a conversation that it is not in.

    `name` is the channel's name in the payload. `/invite` works in no direct message, between two
    people or in a group.
    """
    is_direct = channel.startswith("D") or name.startswith("mpdm-")
    return _NOT_IN_CONVERSATION if is_direct else INVITE.format(bot=bot)


def require_socket_mode(response: Mapping[str, Any]) -> None:
    """Raise if Socket Mode is off. apps.connections.open then succeeds, with only a warning."""
    messages = (response.get("response_metadata") or {}).get("messages") or ()
    if any("socket mode is not turned on" in str(each).lower() for each in messages):
        raise SlackRefused(
            "Socket Mode is off, so Slack would send the bot nothing. "
            "Turn it on under Socket Mode in the app's settings at https://api.slack.com/apps."
        )


def translate_error(
    method: str, status: int, headers: Mapping[str, str], body: Mapping[str, Any], bot: str
) -> Exception:
    """Return the exception for a response other than `ok`. `bot` is the name to invite."""
    code = str(body.get("error") or "")
    if status == 429 or code in _RATE_LIMIT_ERRORS:
        return RateLimited(_retry_after(headers))
    reason = code or f"HTTP {status}"
    if status >= 500 or status == 408 or code in _TRANSIENT_ERRORS:
        return PlatformUnavailable(f"{method} failed with {reason}")
    if code in ("not_in_channel", "channel_not_found"):
        return SlackRefused(INVITE.format(bot=bot), code)
    remedy = _remedy(method, code, body)
    return SlackRefused(f"Slack refused {method} ({reason}). {remedy}".rstrip(), code)


def _remedy(method: str, code: str, body: Mapping[str, Any]) -> str:
    if method == "apps.connections.open" and code:
        return f"{APP_TOKEN_REMEDY} Socket Mode must be on."
    if method == TRANSFER:
        return "Check that any proxy lets uploads through to files.slack.com."
    if code in TOKEN_ERRORS:
        return BOT_TOKEN_REMEDY
    if code == "missing_scope":
        scope = body.get("needed") or "that it needs"
        return f"Add the scope {scope} under OAuth & Permissions, then reinstall the app."
    if not code:
        return "Check `api_url` under `[slack]`, and any proxy."
    return _REMEDIES.get(code, "")


def _retry_after(headers: Mapping[str, str]) -> float:
    header = next((value for name, value in headers.items() if name.lower() == "retry-after"), "")
    return 5 if (seconds := parse_retry_after(header)) is None else seconds


@contextmanager
def _translating_network_errors(what: str, seconds: int = TIMEOUT) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise PlatformUnavailable(f"{what} gave no answer in {seconds} s") from None
    except aiohttp.ClientHttpProxyError as error:  # its text, like the next, may hold a password
        raise PlatformUnavailable(f"{what} failed: the proxy answered {error.status}") from None
    except aiohttp.InvalidURL:
        raise PlatformUnavailable(
            f"{what} failed: its address or the proxy's is not valid"
        ) from None
    except (aiohttp.ClientError, OSError) as error:
        raise PlatformUnavailable(f"{what} failed: {error}") from None
