"""The `[slack]` table of the settings, and the app's manifest.

This module imports no SDK, so that reading the settings stays quick. deploy/slack-manifest.json is
a copy of the manifest, for pasting.
"""

import json
import re
from importlib import resources
from urllib.parse import quote

from pydantic import field_validator

from bot.chat.access import Access
from bot.settings import Table, quoted

MANIFEST = json.loads(resources.files("adapters.slack").joinpath("manifest.json").read_bytes())
SCOPES: frozenset[str] = frozenset(MANIFEST["oauth_config"]["scopes"]["bot"])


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
        """Return who may use the bot on Slack."""
        return Access(
            allowed=frozenset(self.allow_users),
            maintainers=frozenset(self.maintainers),
            setting="`allow_users` under `[slack]`",
        )


def creation_link() -> str:
    """Return a link that opens Slack's dialog for a new app, with the manifest filled in."""
    compact = json.dumps(MANIFEST, separators=(",", ":"))
    return f"https://api.slack.com/apps?new_app=1&manifest_json={quote(compact, safe=':,')}"
