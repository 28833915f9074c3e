"""One GitHub server, and the repositories on it."""

from functools import cached_property
from typing import TYPE_CHECKING

import httpx

from bot.forge.addresses import repository_name
from bot.forge.endpoints import Endpoints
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

    def repository(self, url: str) -> Repository | None:
        """None unless the git address is on this server. Nothing is asked of the server yet."""
        if not (name := repository_name(url, self.settings)):
            return None
        if name.lower() not in self._repositories:
            endpoints = Endpoints(name, lambda: self._api)
            self._repositories[name.lower()] = Repository(name, self.settings, endpoints)
        return self._repositories[name.lower()]

    @cached_property
    def _api(self) -> "Api":
        from bot.forge.api import Api  # a bot that never asks GitHub need not hold its library

        return Api(self.settings.api, self._token, self._client)
