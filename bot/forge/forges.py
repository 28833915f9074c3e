"""Finds the forge that a git address is on. A forge's code is imported once that is needed."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import httpx

from bot.forge.gitea.settings import GiteaSettings
from bot.forge.github.settings import GitHubSettings
from bot.forge.gitlab.settings import GitLabSettings
from bot.forge.settings import ForgeSettings
from bot.secrets import IssuedTokens

if TYPE_CHECKING:
    from bot.forge.api import ForgeServer
    from bot.forge.repository import Repository


class Forges:
    """The operator's forges, with their credentials."""

    def __init__(
        self,
        tables: Sequence[ForgeSettings],
        variables: Mapping[str, str],
        client: httpx.AsyncClient,
        issued: IssuedTokens | None = None,
    ) -> None:
        self._issued = issued or IssuedTokens()
        self.tables = tables
        self._variables = variables
        self._client = client
        self._servers: dict[str, ForgeServer] = {}
        self._repositories: dict[str, Repository] = {}

    def table_of(self, url: str) -> ForgeSettings | None:
        """Return the settings of the forge that has the repository at a git address."""
        return next((table for table in self.tables if table.repository_name(url)), None)

    def repository(self, url: str) -> "Repository | None":
        """Return the repository at a git address, if it is on a forge. This sends nothing."""
        if not ((table := self.table_of(url)) and (name := table.repository_name(url))):
            return None
        if (key := f"{table.url}/{name.lower()}") not in self._repositories:
            from bot.forge.repository import Repository

            if table.url not in self._servers:
                self._servers[table.url] = self._open_server(table)
            self._repositories[key] = Repository(name, table, self._servers[table.url])
        return self._repositories[key]

    async def commit_author(self, url: str) -> str | None:
        """Return the author for a repository's commits: a setting, or forkbot's account there."""
        for table in self._tables_for(url):
            if table.commit_author:
                return table.commit_author
        repository = self.repository(url)
        account = await repository.account() if repository else None
        return account.commit_author if account else None

    def co_authors(self, url: str) -> Mapping[str, str]:
        """Return the people whose addresses may be published in a repository's commits."""
        return {k: v for table in self._tables_for(url)[::-1] for k, v in table.co_authors.items()}

    def _tables_for(self, url: str) -> list[ForgeSettings]:
        """Return a remote's own table, and then `[github]`, whose authors hold for any remote."""
        general = (table for table in self.tables if isinstance(table, GitHubSettings))
        return [table for table in (self.table_of(url), *general) if table]

    def _open_server(self, table: ForgeSettings) -> "ForgeServer":
        token = self._variables.get(table.TOKEN_VARIABLE, "").strip() or None
        match table:
            case GitHubSettings() if table.app_id:
                from bot.forge.github.app_forge import AppServer

                return AppServer(table, self._variables, self._client, self._issued)
            case GitHubSettings():
                from bot.forge.github.server import GitHubServer

                return GitHubServer(table, token, self._client)
            case GitLabSettings():
                from bot.forge.gitlab.server import GitLabServer

                return GitLabServer(table, token, self._client)
            case GiteaSettings():
                from bot.forge.gitea.server import GiteaServer

                return GiteaServer(table, token, self._client)
        raise TypeError(f"No package serves {type(table).__name__}.")
