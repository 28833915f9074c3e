"""One GitHub server, and the repositories on it."""

from functools import cached_property
from typing import TYPE_CHECKING

import httpx

from bot.forge import payloads
from bot.forge.addresses import repository_name
from bot.forge.endpoints import Endpoints
from bot.forge.failures import Forbidden, Missing
from bot.forge.repository import Repository
from bot.forge.settings import GitHubSettings

if TYPE_CHECKING:
    from bot.forge.api import Api


class GitHub:
    def __init__(
        self, settings: GitHubSettings, token: str | None, client: httpx.AsyncClient
    ) -> None:
        self.settings = settings
        self._token = (token or "").strip() or None
        self.has_token = self._token is not None
        self._client = client
        self._repositories: dict[str, Repository] = {}
        self._account: payloads.Account | None = None

    def repository(self, url: str) -> Repository | None:
        """None unless the git address is on this server. Nothing is asked of the server yet."""
        if not (name := repository_name(url, self.settings)):
            return None
        if name.lower() not in self._repositories:
            endpoints = Endpoints(name, lambda: self._api)
            self._repositories[name.lower()] = Repository(name, self.settings, endpoints)
        return self._repositories[name.lower()]

    async def commit_author(self, url: str) -> str | None:
        """Return who commits for a repository are by: the setting, or else the token's account.

        The account's no-reply address links commits to it, and gives no private address away.
        """
        if self.settings.commit_author or not (self.has_token and self.repository(url)):
            return self.settings.commit_author
        try:
            account = self._account = self._account or await self._api.ask(
                payloads.Account, "GET", "/user", "the token's account"
            )
        except (Forbidden, Missing):  # an app's token has none
            return None
        return f"{account.login} <{account.id}+{account.login}@users.noreply.{self.settings.host}>"

    @cached_property
    def _api(self) -> "Api":
        from bot.forge.api import Api  # a bot that never asks GitHub need not hold its library

        return Api(self.settings.api, self._token, self._client)
