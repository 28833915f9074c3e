"""The `[slack]` table. It loads without the Slack SDK.

The app's manifest. deploy/slack-manifest.json is a copy, for pasting.

Slack's rate limits, as the scheduler and the backlog must keep them.
"""

import json
import re
from importlib import resources
from urllib.parse import quote

from pydantic import field_validator

from bot.chat.access import Access
from bot.chat.platform import RateLimit, Urgency
from bot.settings import Table, quoted


class SlackSettings(Table):
    allow_users: tuple[str, ...] = ()
    """Member ids. If set, only these people; otherwise every full member of the workspace."""
    maintainers: tuple[str, ...] = ()
    """Member ids. If set, only these people may do what is kept for maintainers."""
    api_url: str = "https://slack.com/api/"

    @field_validator("allow_users", "maintainers")
    @classmethod
    def _refuse_names(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        for each in ids:
            if not re.fullmatch("[A-Z][A-Z0-9]+", each):
                raise ValueError(
                    f"{quoted(each)} is not a member id, such as U012AB3CD. "
                    'Choose "Copy member ID" in the menu of the person\'s profile.'
                )
        return ids

    @field_validator("api_url")
    @classmethod
    def _is_web_address(cls, url: str) -> str:
        if not url.startswith(("https://", "http://")):
            raise ValueError("must be a web address, such as https://slack.com/api/")
        return url

    def access(self) -> Access:
        return Access(
            allowed=frozenset(self.allow_users),
            maintainers=frozenset(self.maintainers),
            setting="`allow_users` under `[slack]`",
        )


MANIFEST = json.loads(resources.files("adapters.slack").joinpath("manifest.json").read_bytes())
SCOPES: frozenset[str] = frozenset(MANIFEST["oauth_config"]["scopes"]["bot"])


def creation_link() -> str:
    """Opens Slack's dialog for a new app, with the manifest filled in."""
    compact = json.dumps(MANIFEST, separators=(",", ":"))
    return f"https://api.slack.com/apps?new_app=1&manifest_json={quote(compact, safe=':,')}"


# Slack counts a call when it arrives and we count it when it leaves, so our windows are longer.
MINUTE = 62

LIMITS = (
    RateLimit(("edit",), "bot", 50, MINUTE),
    RateLimit(("edit",), "bot", 40, MINUTE, holds_back=Urgency.FIRST_TEXT),
    RateLimit(("edit",), "bot", 5, 10, holds_back=Urgency.PROGRESS),
    RateLimit(("edit",), "thread", 1, 1, holds_back=Urgency.PROGRESS),
    # About one a second, with short bursts allowed. Opening a thread costs only its root post.
    RateLimit(("post", "upload"), "channel", 4, 4.2),
    RateLimit(("upload",), "bot", 100, MINUTE),
    RateLimit(("receipt",), "bot", 50, MINUTE),
    RateLimit(("delete",), "bot", 50, MINUTE),
)

# What catching up takes of 50, 50, 50 and 20 a minute. The rest is for people who are waiting.
BULK_SHARES = {
    "conversations.history": 35,
    "conversations.info": 35,
    "conversations.replies": 35,
    "users.conversations": 15,
}
