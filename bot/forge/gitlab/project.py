"""Requests about one GitLab project. Every text that forkbot sends to GitLab leaves from here."""

from collections.abc import Mapping
from typing import TypeVar
from urllib.parse import quote

from bot.forge.gitlab import payloads
from bot.forge.gitlab.quick_actions import defuse
from bot.forge.rest import MAX_ITEMS, Method, Query, RestClient

T = TypeVar("T")

_MARKDOWN_FIELDS = ("description", "body", "note")


class ProjectClient:
    """Addresses a project by its id, since GitLab refuses writes to a path that has moved.

    In each method, `what` names the thing that is asked for, for error messages.
    """

    def __init__(self, rest: RestClient, name: str, known_id: int | None = None) -> None:
        self.rest = rest
        self._name = name
        self._id = known_id

    def with_id(self, project: int) -> "ProjectClient":
        """Return the client of another project, such as the fork that ran a pipeline."""
        return ProjectClient(self.rest, str(project), project)

    async def details(self) -> payloads.Project:
        path = f"projects/{self._id or quote(self._name, safe='')}"
        project = await self.rest.get(payloads.Project, path, f"the project {self._name}")
        self._id = project.id
        return project

    async def id(self) -> int:
        return self._id or (await self.details()).id

    async def path(self, below: str) -> str:
        return f"projects/{await self.id()}/{below}"

    async def get(self, model: type[T], path: str, what: str) -> T:
        return await self.rest.get(model, await self.path(path), what)

    async def get_all(
        self,
        model: type[T],
        path: str,
        what: str,
        query: Query | None = None,
        limit: int = MAX_ITEMS,
    ) -> list[T]:
        query = {**(query or {}), "per_page": 100}
        return await self.rest.get_all(model, await self.path(path), what, query, limit)

    async def write(
        self, model: type[T], method: Method, path: str, what: str, data: Mapping[str, object]
    ) -> T:
        """Send data, none of whose texts can run a quick action."""
        safe = {k: defuse(str(v)) if k in _MARKDOWN_FIELDS else v for k, v in data.items()}
        return await self.rest.request(model, method, await self.path(path), what, safe)

    async def act(self, method: Method, path: str, what: str) -> None:
        """Send a request that carries no data, and that gets none back."""
        async with self.rest.stream(method, await self.path(path), what):
            pass
