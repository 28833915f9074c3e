"""One GitLab server, with forkbot's token for it."""

import httpx

from bot.forge.gitlab.forge import GitLabForge
from bot.forge.gitlab.project import ProjectClient
from bot.forge.gitlab.settings import GitLabSettings
from bot.forge.rest import RestClient


class GitLabServer:
    """Implements `ForgeServer`. Its projects share a rate limit."""

    def __init__(
        self, settings: GitLabSettings, token: str | None, client: httpx.AsyncClient
    ) -> None:
        self.has_credentials = token is not None
        self._settings = settings
        self._rest = RestClient(settings, token, client)

    def forge_of(self, name: str) -> GitLabForge:
        return GitLabForge(ProjectClient(self._rest, name), self._settings, self.has_credentials)
