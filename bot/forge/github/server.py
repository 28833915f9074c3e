"""The entry point to GitHub. The rest of the package is imported once a repository is there."""

from functools import cached_property
from typing import TYPE_CHECKING

import httpx

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.github.settings import GitHubSettings, repository_name

if TYPE_CHECKING:
    from bot.forge.github.api import ApiClient
    from bot.forge.github.payloads import TokenAccount
    from bot.forge.github.repository import GitHubRepository


class GitHub:
    """One GitHub server, with the token for it."""

    def __init__(
        self, settings: GitHubSettings, token: str | None, client: httpx.AsyncClient
    ) -> None:
        self.settings = settings
        self._token = (token or "").strip() or None
        self.has_token = self._token is not None
        self._http = client
        self._repositories: dict[str, GitHubRepository] = {}
        self._account: TokenAccount | None = None

    def repository(self, url: str) -> "GitHubRepository | None":
        """Return the repository at a git address, if it is on this server. This sends nothing."""
        if not (name := repository_name(url, self.settings)):
            return None
        if name.lower() not in self._repositories:
            from bot.forge.github.client import RepositoryClient
            from bot.forge.github.repository import GitHubRepository

            client = RepositoryClient(name, lambda: self._api)
            self._repositories[name.lower()] = GitHubRepository(name, self.settings, client)
        return self._repositories[name.lower()]

    async def commit_author(self, url: str) -> str | None:
        """Return the author for a repository's commits: the setting, or the token's account.

        The account's no-reply address links commits to it, and gives no private address away.
        """
        if self.settings.commit_author or not (self.has_token and self.repository(url)):
            return self.settings.commit_author
        from bot.forge.github.payloads import TokenAccount

        try:
            account = self._account = self._account or await self._api.request(
                TokenAccount, "GET", "/user", "the token's account"
            )
        except (AccessDenied, NotFound):  # an app's token has no account
            return None
        return f"{account.login} <{account.id}+{account.login}@users.noreply.{self.settings.host}>"

    @cached_property
    def _api(self) -> "ApiClient":
        from bot.forge.github.api import ApiClient

        return ApiClient(self.settings.api, self._token, self._http)
