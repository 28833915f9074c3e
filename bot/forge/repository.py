"""One repository on GitHub. Whatever goes wrong with it is a `Problem`."""

from collections.abc import Container

from bot.forge import pulls
from bot.forge.checks import Checks
from bot.forge.endpoints import Endpoints
from bot.forge.items import News, Passage, Pull
from bot.forge.news import Watch
from bot.forge.quotes import Quotes
from bot.forge.references import Reference, references
from bot.forge.settings import GitHubSettings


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
