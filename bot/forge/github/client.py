"""Requests about one repository, which follow it if it was renamed, and the errors they raise."""

import math
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

import httpx
from pydantic import BaseModel

from bot.forge.errors import NotFound
from bot.forge.github import payloads
from bot.problem import Problem

if TYPE_CHECKING:
    from bot.forge.github.api import ApiClient, Method

T = TypeVar("T", bound=BaseModel)

PAGE_SIZE = 100
MAX_PAGES = 10


class Redirected(Problem):
    """GitHub answered with a redirect, which is never followed automatically."""

    def __init__(self, response: httpx.Response) -> None:
        super().__init__("GitHub's API redirects elsewhere. Check `url` and `api_url` in [github].")
        self.location: str = response.headers.get("location", "")
        self.is_download = response.status_code == 302


def graphql_url(api_url: str) -> str:
    """Return the address of the GraphQL API, which Enterprise Server has beside `/api/v3`."""
    return f"{api_url.removesuffix('/v3')}/graphql"


class RepositoryClient:
    """Sends requests under `/repos/OWNER/NAME`, and adopts the new name after a rename.

    In each method, `what` names the thing that is asked for, for error messages.
    """

    def __init__(self, name: str, api: "ApiClient") -> None:
        self.name = name
        self.api = api

    async def get(self, model: type[T], path: str, what: str) -> T:
        return await self.request(model, "GET", path, what)

    async def get_all(
        self, model: type[T], path: str, what: str, total: int = 0, **query: str
    ) -> list[T]:
        """Return a list's first thousand items, or its last thousand if `total` is known."""
        first = max(1, math.ceil(total / PAGE_SIZE) - MAX_PAGES + 1)
        items: list[T] = []
        # The Link header may be stale: a full last page keeps its ETag when a page is added.
        for number in range(first, first + MAX_PAGES):
            address = f"{path}?{urlencode(query | {'per_page': PAGE_SIZE, 'page': number})}"
            page = await self.get(payloads.ListPage[model], address, what)  # type: ignore[valid-type]
            items += page.items
            if len(page.items) < PAGE_SIZE:
                break
        return items

    async def request(
        self, model: type[T], method: "Method", path: str, what: str, data: Any = None
    ) -> T:
        """Send a request for a path in the repository, and repeat it after a rename."""
        name = self.name
        try:
            return await self.api.request(
                model, method, f"/repos/{name}/{path}", f"{what} in {name}", data
            )
        except Redirected as moved:
            if moved.is_download:
                raise
        # A renamed repository and a transferred issue redirect alike. Only the first is followed,
        # as the other repository may not be for this audience.
        if (await self.present_name()).lower() == name.lower():
            raise NotFound(f"GitHub has moved {what} out of {name}. Paste what matters of it.")
        return await self.request(model, method, path, what, data)

    async def present_name(self) -> str:
        """Ask GitHub for the repository's current OWNER/NAME."""
        return (await self.details()).full_name

    async def details(self) -> payloads.RepositoryDetails:
        """Read the repository, and adopt its new name if it has moved."""
        api, model, what = self.api, payloads.RepositoryDetails, f"the repository {self.name}"
        try:
            found = await api.request(model, "GET", f"/repos/{self.name}", what)
        except Redirected as moved:
            found = await api.request(model, "GET", moved.location, what)
        self.name = found.full_name
        return found
