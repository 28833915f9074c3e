"""The `[discord]` table of the settings.

This module imports no SDK, so that reading the settings stays quick.
"""

from pydantic import field_validator

from bot.chat.access import Access
from bot.problem import Problem
from bot.settings import Table, quoted

_FINDING_IDS = (
    "To copy an id, turn on Developer Mode in Discord's settings and right-click the role or user."
)


class DiscordSettings(Table):
    allow_users: tuple[str, ...] = ()
    allow_roles: tuple[str, ...] = ()
    """A server's own id is that of its @everyone role."""
    maintainers: tuple[str, ...] = ()
    """Users or roles."""
    api_url: str = "https://discord.com/api/v10"
    gateway_url: str = "wss://gateway.discord.gg/"

    @field_validator("allow_users", "allow_roles", "maintainers")
    @classmethod
    def _refuse_names(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        for each in ids:
            if not (each.isascii() and each.isdecimal()):
                raise ValueError(
                    f"{quoted(each)} is not an id, which has only digits. {_FINDING_IDS}"
                )
        return ids

    def access(self) -> Access:
        """Return who may use the bot on Discord. Raises if the settings allow nobody."""
        if not self.allow_users and not self.allow_roles:
            raise Problem(
                "Nobody may use forkbot on Discord yet. Under [discord] in forkbot.toml, add "
                f'allow_roles = ["ROLE_ID"] or allow_users = ["USER_ID"]. {_FINDING_IDS}'
            )
        return Access(
            allowed=frozenset(self.allow_users + self.allow_roles),
            maintainers=frozenset(self.maintainers),
            setting="allow_users or allow_roles under [discord]",
        )
