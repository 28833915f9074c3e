"""One Gitea or Forgejo server, with forkbot's token for it."""

import httpx

from bot.forge.gitea.forge import GiteaForge
from bot.forge.gitea.settings import GiteaSettings
from bot.forge.rest import RestClient


class GiteaServer:
    """Implements `ForgeServer`. Its repositories share a rate limit."""

    def __init__(
        self, settings: GiteaSettings, token: str | None, client: httpx.AsyncClient
    ) -> None:
        self.has_credentials = token is not None
        self._settings = settings
        # A repository has to learn its new name, so it follows a redirect by itself.
        self._api = RestClient(settings, token, client, follows_moves=False)

    def forge_of(self, name: str) -> GiteaForge:
        return GiteaForge(name, self._settings, self._api)
