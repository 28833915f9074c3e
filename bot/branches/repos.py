"""The repositories that the operator has set up."""

import re
from collections.abc import Iterable, Mapping

from pydantic import Field, field_validator

from bot.settings import Table, VariableName, quoted
from bot.workspace.running.outfit import Outfit, Setup
from bot.workspace.settings import AllowedHosts


class RepoSettings(Table):
    """A `[repos.NAME]` table."""

    url: str = Field(min_length=1)
    """Anything that git clones."""
    check: str | None = None
    """The command that tells whether a change is good. The model is told of it."""
    channels: tuple[str, ...] = ()
    """If set, the repository is usable only in these channels, and is their default."""
    setup: str | None = None
    """Installs what the work needs. It runs once, and each thread starts from a copy."""
    start: str | None = None
    """Brings up services, each time that a sandbox starts."""
    allow_hosts: AllowedHosts = ()
    env: tuple[VariableName, ...] = ()
    """The names of the operator's variables that every sandbox gets."""
    setup_env: tuple[VariableName, ...] = ()
    """Likewise, for the default branch's setup alone."""
    submodules: tuple[str, ...] = ()
    """The addresses of private submodules, to be fetched with the credentials of forkbot's user."""
    push_url: str | None = None
    """A fork that takes the bot's branches in place of `url`."""

    def outfit(self, name: str, variables: Mapping[str, str]) -> Outfit:
        """What its sandboxes get. `name` is the table's, and `variables` are the operator's."""

        def lent(names: Iterable[str]) -> dict[str, str]:
            return {key: variables[key] for key in names if key in variables}

        return Outfit(
            env=lent(self.env),
            setup=Setup(self.setup, lent(self.setup_env), name) if self.setup else None,
            submodules=self.submodules,
            start=self.start,
            allow_hosts=self.allow_hosts,
        )

    @field_validator("channels")
    @classmethod
    def _are_ids(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        for each in ids:
            if not re.fullmatch("[A-Z0-9]+", each):
                raise ValueError(
                    f"{quoted(each)} is not a channel's id, such as C0123456789 or "
                    "123456789012345678. The id is the last part of the channel's link."
                )
        return ids
