"""Checks Slack's two tokens and its watched channels, for `forkbot doctor` and `forkbot init`.

It opens no socket, because Slack would send some of the app's events to that socket.
"""

import re
from contextlib import suppress

import aiohttp
from slack_sdk.errors import SlackApiError

from adapters.findings import ChannelSample, Finding, SampledPost
from adapters.slack.api import (
    APP_TOKEN_REMEDY,
    BOT_TOKEN_REMEDY,
    Json,
    SlackApi,
    require_socket_mode,
)
from adapters.slack.directory import identity_of
from adapters.slack.markup import to_plain_text
from adapters.slack.payloads import parse_app_post
from adapters.slack.settings import SCOPES, SlackSettings
from bot.chat.platform import PlatformRefused, PlatformUnavailable, PlatformUnreachable, RateLimited
from bot.problem import Problem

_APP_ID = re.compile(r"xapp-\d+-(A[A-Z0-9]+)-")


async def check_bot_token(settings: SlackSettings, token: str) -> list[Finding]:
    """Report whose the bot token is and which scopes it lacks. Raises if it is unusable."""
    if token.startswith("xapp-"):
        raise Problem(f"That is the app-level token (xapp-…), not the bot's. {BOT_TOKEN_REMEDY}")
    me = await _call(settings, token, "auth.test")
    if not me.get("bot_id"):
        raise Problem(f"That token belongs to a person, not a bot. {BOT_TOKEN_REMEDY}")
    who = Finding("ok", f"The bot is @{me.get('user') or 'forkbot'} in {me.get('team')}.")
    return [who, _check_scopes(await _granted_scopes(settings, token))]


async def check_app_token(settings: SlackSettings, token: str, bot_token: str) -> list[Finding]:
    """Check that the app-level token opens Socket Mode, and belongs to the bot's app."""
    if token.startswith("xoxb-"):
        raise Problem(f"That is the bot's token (xoxb-…), not the app's. {APP_TOKEN_REMEDY}")
    opened = await _call(settings, token, "apps.connections.open")
    named = _APP_ID.match(token)
    if named and (bots_app := await _app_id_of(settings, bot_token)) and bots_app != named[1]:
        raise Problem(
            f"The app-level token is of the app {named[1]}, and the bot's token of {bots_app}. "
            "Take both from one app."
        )
    require_socket_mode(opened)
    return [Finding("ok", "The app-level token opens Socket Mode.")]


async def sample_channel(settings: SlackSettings, token: str, channel: str) -> ChannelSample:
    """Return what other apps have lately posted in a channel. Raises if the bot cannot read it."""
    me = identity_of(await _call(settings, token, "auth.test"))
    info = (await _call(settings, token, "conversations.info", channel=channel))["channel"]
    if info.get("is_archived"):
        raise Problem("The channel is archived.")
    if not info.get("is_member"):
        raise Problem(f"The bot is not in the channel. Type `/invite @{me.name}` there.")
    page = await _call(settings, token, "conversations.history", channel=channel, limit="100")
    posts = [
        SampledPost(post.content.name or "An app", post.ids, to_plain_text(post.content.markup, {}))
        for message in page["messages"]
        if (post := parse_app_post(message, channel, me))
    ]
    own = frozenset(filter(None, (me.user, me.bot, await _app_id_of(settings, token))))
    return ChannelSample(own, posts, is_shared=bool(info.get("is_ext_shared")))


def _check_scopes(granted: set[str] | None) -> Finding:
    where = "under OAuth & Permissions at https://api.slack.com/apps"
    if granted is None:
        return Finding(
            "warning", f"Slack did not list the scopes. Compare those {where} with docs/slack.md."
        )
    if missing := SCOPES - granted:
        return Finding(
            "failure",
            f"The app lacks scopes: {', '.join(sorted(missing))}. "
            f"Add them {where}, then reinstall the app.",
        )
    return Finding("ok", f"It has all {len(SCOPES)} scopes.")


async def _granted_scopes(settings: SlackSettings, token: str) -> set[str] | None:
    """Return the token's scopes. They come only in a header, which `SlackApi` does not pass on."""
    with suppress(SlackApiError, aiohttp.ClientError, OSError):
        response = await SlackApi(settings.api_url, token).client.api_call("auth.test")
        for name, value in response.headers.items():
            if name.lower() == "x-oauth-scopes":
                return set(value.replace(",", " ").split())
    return None


async def _app_id_of(settings: SlackSettings, bot_token: str) -> str | None:
    with suppress(Problem, LookupError):  # the bot's token has a check of its own
        me = await _call(settings, bot_token, "auth.test")
        about = await _call(settings, bot_token, "bots.info", bot=me["bot_id"])
        return str(about["bot"]["app_id"])
    return None


async def _call(settings: SlackSettings, token: str, method: str, **arguments: str) -> Json:
    """Call a method once, and turn any failure into a `Problem` with its remedy."""
    if not (token.isascii() and token.isprintable()):
        raise Problem("The token holds characters that no token has. Copy it again.")
    try:
        return await SlackApi(settings.api_url, token).read(method, **arguments)
    except PlatformRefused as refusal:
        raise Problem(str(refusal)) from None
    except RateLimited as limit:
        raise PlatformUnreachable(
            f"Slack asks to wait {limit.seconds:.0f} s. Try again then."
        ) from None
    except PlatformUnavailable as error:
        raise PlatformUnreachable(
            f"Cannot reach Slack at {settings.api_url} ({error}). "
            "Check this machine's network, and `api_url` under [slack]."
        ) from None
