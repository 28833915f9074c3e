"""What a repository's address says, and how it is shown without its login."""

import re
from urllib.parse import unquote

from bot.secrets import secrets_in

_CREDENTIALS = re.compile(r"(?P<scheme>\w+://)(?P<user>[^/:]*)(?::(?!\d+/)(?P<password>.*))?@")


def is_local(url: str) -> bool:
    """By git's own rule: no colon comes before the first slash."""
    return ":" not in url.partition("/")[0]


def public_url(url: str) -> str:
    """The URL without its password. Over HTTP the user name goes too, as it is often a token."""
    if not (found := _CREDENTIALS.match(url)):
        return url
    user = "" if url.startswith("http") else f"{found['user']}@"
    return found["scheme"] + user + url[found.end() :]


def credentials_in(url: str) -> tuple[str, str]:
    """The user name and the password, decoded. Either may be empty."""
    found = _CREDENTIALS.match(url)
    return (unquote(found["user"]), unquote(found["password"] or "")) if found else ("", "")


def without_credentials(complaint: str, url: str) -> str:
    complaint = complaint.replace(url, public_url(url))
    # Git cuts a password at a slash or an @ that should have been escaped, and quotes a part.
    parts = {part for secret in secrets_in(url) for part in re.split("[/@]", secret) if part}
    for part in sorted(parts, key=len, reverse=True):
        complaint = complaint.replace(part, "***")
    return complaint
