"""One repository on GitHub. Whatever goes wrong with it is a `Problem`.

One GitHub server, and the repositories on it.
"""

from collections.abc import Container
from functools import cached_property
from typing import TYPE_CHECKING

import httpx

from bot.forge.github import payloads, pulls
from bot.forge.github.activity import Watch
from bot.forge.github.checks import Checks
from bot.forge.github.client import Endpoints, Forbidden, Missing
from bot.forge.github.references import Quotes, Reference, references
from bot.forge.github.settings import GitHubSettings, repository_name
from bot.forge.items import News, Passage, Pull


class Repository:
    def __init__(self, name: str, settings: GitHubSettings, endpoints: Endpoints) -> None:
        self.name = name
        self.url = f"{settings.url}/{name}"
        self._settings = settings
        self._endpoints = endpoints
        checks = Checks(endpoints)
        self._quotes = Quotes(endpoints, checks)
        self._watch = Watch(endpoints, checks)

    def references(self, text: str) -> list[Reference]:
        """What the text names or links in this repository, in order and once each."""
        return references(text, self.name, self._settings)

    async def quote(self, reference: Reference) -> list[Passage]:
        return await self._quotes.quote(reference)

    async def is_known_writer(self, login: str) -> bool:
        return await self._watch.is_known_writer(login)

    async def pull(self, number: int) -> Pull:
        return pulls.plain(await pulls.read(self._endpoints, number))

    async def open_pull(
        self, head: "Repository", branch: str, *, base: str, title: str, body: str
    ) -> Pull:
        """A draft where the plan has drafts. One that is open already is returned unchanged."""
        name = await head.present_name()
        return await pulls.create(self._endpoints, name, branch, base, title, body)

    async def present_name(self) -> str:
        return await self._endpoints.present_name()

    async def require_right_to_open_pulls(self, head: "Repository") -> None:
        await pulls.require_right_to_open(self._endpoints, head._endpoints)

    async def update_pull(
        self, number: int, *, title: str | None = None, body: str | None = None
    ) -> Pull:
        return await pulls.update(self._endpoints, number, title, body)

    async def news(self, number: int, known: Container[str]) -> list[News]:
        """What has no key in `known`. Of a pull request that has ended, only that."""
        return await self._watch.news(await pulls.read(self._endpoints, number), known)


if TYPE_CHECKING:
    from bot.forge.github.api import Api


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
        from bot.forge.github.api import (
            Api,  # a bot that never asks GitHub need not hold its library
        )

        return Api(self.settings.api, self._token, self._client)
