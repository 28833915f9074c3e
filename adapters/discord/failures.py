"""Discord's errors, as the three that a platform may raise, each refusal with its remedy."""

from collections.abc import Sequence

import aiohttp
import discord

from adapters.discord.markup import channel_name
from bot.chat.platform import RateLimited, Refused, Unavailable

CONNECTION_ERRORS = (aiohttp.ClientError, OSError)
ANSWERS = (discord.HTTPException, aiohttp.ClientResponseError)
"""The errors that have a status."""
WRONG_TOKEN = (
    "Discord does not accept DISCORD_TOKEN. At https://discord.com/developers/applications, "
    "open the application's Bot page, reset the token and copy the new one."
)
LOCKED = "This thread is locked. Ask a moderator to unlock it."
_BAN_SECONDS = 60
_REMEDIES = {
    10003: "That channel or thread no longer exists. Start again in another.",
    10008: "That message no longer exists.",
    10015: "Discord takes replies to a command for 15 minutes only. Run it again.",
    40005: "That file is larger than this server allows.",
    40067: "This forum needs a tag on every post. Add one to this post and try again.",
    50008: "A forum holds only posts. Start one, and mention forkbot in it.",
    50024: "Discord allows no thread here. Use a text channel or a forum.",
    50083: "This thread is archived. Send a message in it to reopen it.",
    160005: LOCKED,
    160006: "This server has as many active threads as Discord allows. Close some.",
}


def failure(error: Exception, channel: object, needs: Sequence[str]) -> Exception:
    """`channel` is None if the bot cannot see it. `needs` are the permissions of the call."""
    match error:
        case discord.RateLimited():
            return RateLimited(error.retry_after)
        case discord.HTTPException(status=429):
            return RateLimited(float(error.response.headers.get("Retry-After", _BAN_SECONDS)))
        case discord.HTTPException() if error.status >= 500:
            return Unavailable(f"Discord answered {error.status}")
        case discord.HTTPException():
            return Refused(_remedy(error, channel, needs))
    return Unavailable(f"cannot reach Discord: {cause(error)}")


def cause(error: Exception) -> str:
    """Say why Discord was not reached. aiohttp's own words may hold the password of a proxy."""
    if isinstance(error, ANSWERS):
        return f"status {error.status}"
    if isinstance(error, aiohttp.InvalidURL):
        return "an address is not valid"
    return (str(error) or "no answer") if isinstance(error, CONNECTION_ERRORS) else "it hung up"


def lacking(channel: object, needs: Sequence[str] = ()) -> list[str]:
    """The permissions that the bot is known to lack there, without a request."""
    if not isinstance(channel, discord.abc.GuildChannel):
        return []
    held = channel.permissions_for(channel.guild.me)
    return [name for name in ("view_channel", *needs) if not getattr(held, name)]


def require(channel: object, needs: Sequence[str]) -> None:
    if wanted := lacking(channel, needs):
        raise Refused(_ask_for(wanted, channel))


def _remedy(error: discord.HTTPException, channel: object, needs: Sequence[str]) -> str:
    if error.code in _REMEDIES:
        return _REMEDIES[error.code]
    if error.status == 401:
        return WRONG_TOKEN
    if error.status != 403:
        return f"Discord refused: {error.text or error.status}"
    if wanted := lacking(channel, needs) if channel else ["view_channel", *needs]:
        return _ask_for(wanted, channel)
    return (
        f"Discord refused in {_where(channel)}: {error.text}. "
        "If this is a private thread, mention forkbot in it to let it in."
    )


def _ask_for(wanted: Sequence[str], channel: object) -> str:
    names = ", ".join(name.replace("_", " ").title().replace(" In ", " in ") for name in wanted)
    return (
        f"forkbot lacks a permission in {_where(channel)}. "
        f"In the channel's settings, under Permissions, give its role: {names}."
    )


def _where(channel: object) -> str:
    return channel_name(channel) or "this channel"
