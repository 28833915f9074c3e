"""Slack's errors, as the three that a platform may raise."""

from collections.abc import Mapping
from typing import Any

from bot.chat.platform import RateLimited, Refused, Unavailable

INVITE = "I am not in this channel. Add me with `/invite @{bot}`, then try again."
_NOT_IN_CONVERSATION = (
    "I cannot work in a direct message between people. "
    "Send me a direct message instead, or use `/forkbot` in a channel that I am in."
)
TRANSFER = "a file transfer"
THREAD_GONE = "This thread has been deleted. Start another."
GONE = ("channel_not_found", "is_archived", "not_in_channel", "thread_not_found")

_RATE_LIMITED = {"ratelimited", "rate_limited"}
_PASSING = {
    "fatal_error",
    "internal_error",
    "org_login_required",  # this and the last: the workspace is moving into an Enterprise Grid
    "request_timeout",
    "service_unavailable",
    "team_added_to_org",
}
BAD_TOKEN = {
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


class SlackRefused(Refused):
    def __init__(self, text: str, code: str = "") -> None:
        super().__init__(text)
        self.code = code
        """Slack's name for the error. Empty if the answer was not one of Slack's."""


def absence(channel: str, name: str, bot: str) -> str:
    """Return what to tell someone who called the bot where it is not.

    `name` is the channel's in the payload. No direct message or group of them takes `/invite`.
    """
    is_direct = channel.startswith("D") or name.startswith("mpdm-")
    return _NOT_IN_CONVERSATION if is_direct else INVITE.format(bot=bot)


def require_socket_mode(answer: Mapping[str, Any]) -> None:
    """Raise if Socket Mode is off. apps.connections.open then succeeds, with only a warning."""
    messages = (answer.get("response_metadata") or {}).get("messages") or ()
    if any("socket mode is not turned on" in str(each).lower() for each in messages):
        raise SlackRefused(
            "Socket Mode is off, so Slack would send the bot nothing. "
            "Turn it on under Socket Mode in the app's settings at https://api.slack.com/apps."
        )


def failure(
    method: str, status: int, headers: Mapping[str, str], body: Mapping[str, Any], bot: str
) -> Exception:
    """What an answer other than `ok` means. `bot` is the name to invite."""
    code = str(body.get("error") or "")
    if status == 429 or code in _RATE_LIMITED:
        return RateLimited(_retry_after(headers))
    reason = code or f"HTTP {status}"
    if status >= 500 or status == 408 or code in _PASSING:
        return Unavailable(f"{method} failed with {reason}")
    if code in ("not_in_channel", "channel_not_found"):
        return SlackRefused(INVITE.format(bot=bot), code)
    remedy = _remedy(method, code, body)
    return SlackRefused(f"Slack refused {method} ({reason}). {remedy}".rstrip(), code)


def _remedy(method: str, code: str, body: Mapping[str, Any]) -> str:
    if method == "apps.connections.open" and code:
        return f"{APP_TOKEN_REMEDY} Socket Mode must be on."
    if method == TRANSFER:
        return "Check that any proxy lets uploads through to files.slack.com."
    if code in BAD_TOKEN:
        return BOT_TOKEN_REMEDY
    if code == "missing_scope":
        scope = body.get("needed") or "that it needs"
        return f"Add the scope {scope} under OAuth & Permissions, then reinstall the app."
    if not code:
        return "Check `api_url` under `[slack]`, and any proxy."
    return _REMEDIES.get(code, "")


def _retry_after(headers: Mapping[str, str]) -> float:
    seconds = next((value for name, value in headers.items() if name.lower() == "retry-after"), "")
    return float(seconds) if seconds.isdecimal() else 5
