"""The API's addresses under one repository, wherever it has moved."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel

from bot.forge import payloads
from bot.forge.failures import Missing, Moved

if TYPE_CHECKING:
    from bot.forge.api import Api, Method

T = TypeVar("T", bound=BaseModel)

PAGE_SIZE = 100
MAX_PAGES = 10


class Endpoints:
    def __init__(self, name: str, api: Callable[[], "Api"]) -> None:
        self.name = name
        self.api = api

    async def get(self, shape: type[T], path: str, what: str) -> T:
        return await self.ask(shape, "GET", path, what)

    async def pages(
        self, shape: type[T], path: str, what: str, total: int = 0, **query: str
    ) -> list[T]:
        """The first thousand, or the last thousand of a known `total`."""
        first = max(1, math.ceil(total / PAGE_SIZE) - MAX_PAGES + 1)
        items: list[T] = []
        # Not by the Link header: a full last page keeps its ETag when another page follows it.
        for number in range(first, first + MAX_PAGES):
            address = f"{path}?{urlencode(query | {'per_page': PAGE_SIZE, 'page': number})}"
            page = await self.get(payloads.Page[shape], address, what)  # type: ignore[valid-type]
            items += page.items
            if len(page.items) < PAGE_SIZE:
                break
        return items

    async def ask(
        self, shape: type[T], method: "Method", path: str, what: str, data: Any = None
    ) -> T:
        name = self.name
        try:
            return await self.api().ask(
                shape, method, f"/repos/{name}/{path}", f"{what} in {name}", data
            )
        except Moved as moved:
            if moved.is_download:
                raise
        # A renamed repository and a transferred issue redirect alike. Only the first is followed,
        # as the other repository may not be for this audience.
        if (await self.present_name()).lower() == name.lower():
            raise Missing(f"GitHub has moved {what} out of {name}. Paste what matters of it.")
        return await self.ask(shape, method, path, what, data)

    async def present_name(self) -> str:
        return (await self.details()).full_name

    async def details(self) -> payloads.RepositoryDetails:
        """Read the repository, and take on its new name if it has moved."""
        api, shape, what = self.api(), payloads.RepositoryDetails, f"the repository {self.name}"
        try:
            found = await api.ask(shape, "GET", f"/repos/{self.name}", what)
        except Moved as moved:
            found = await api.ask(shape, "GET", moved.location, what)
        self.name = found.full_name
        return found
