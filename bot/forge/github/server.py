"""One GitHub server, with forkbot's credentials for it."""

import httpx

from bot.forge.github.api import ApiClient
from bot.forge.github.forge import GitHubForge
from bot.forge.github.settings import GitHubSettings


class GitHubServer:
    """Implements `ForgeServer`. Its repositories share a cache and a rate limit."""

    def __init__(
        self, settings: GitHubSettings, token: str | None, client: httpx.AsyncClient
    ) -> None:
        self.has_credentials = token is not None
        self._settings = settings
        self._api = ApiClient(settings.api, token, client)

    def forge_of(self, name: str) -> GitHubForge:
        return GitHubForge(name, self._settings, self._api)
