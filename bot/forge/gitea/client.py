"""Requests about one repository, which follow it if it was renamed."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from bot.forge.gitea import payloads
from bot.forge.rest import Method, Moved, Query, RestClient

T = TypeVar("T")

PAGE_SIZE = 50  # the most that a server allows by default
_NEW_NAME = re.compile(r"/api/v1/repos/([\w.-]+/[\w.-]+)", re.ASCII)


class GiteaClient:
    """Sends requests under `repos/OWNER/NAME`. `what` names a thing for error messages."""

    def __init__(self, name: str, api: RestClient) -> None:
        self.name = name
        self.api = api

    async def details(self) -> payloads.GiteaRepository:
        return await self.get(payloads.GiteaRepository, "", "the repository")

    async def get(self, model: type[T], path: str, what: str, query: Query | None = None) -> T:
        return await self.at(path, what, partial(self.api.get, model, query=query))

    async def get_all(
        self, model: type[T], path: str, what: str, query: Query | None = None
    ) -> list[T]:
        """Return the first thousand items of a list whose pages link to each other."""
        paged = {**(query or {}), "limit": PAGE_SIZE}
        return await self.at(path, what, partial(self.api.get_all, model, query=paged))

    async def get_whole(
        self, model: type[T], path: str, what: str, query: Query | None = None
    ) -> list[T]:
        """Return a list that Gitea sends whole if no page is named.

        The pages of reviews and of a timeline cannot be walked. They have no links, and what the
        token may not see is dropped after paging, so an empty page need not be the last.
        """
        sparse_list: Any = list[model | None] | None  # type: ignore[valid-type]
        items: list[T | None] | None = await self.get(sparse_list, path, what, query)
        return [item for item in items or () if item is not None]

    async def send(
        self, model: type[T], method: Method, path: str, what: str, data: object = None
    ) -> T:
        return await self.at(path, what, partial(self.api.request, model, method, data=data))

    async def read_bytes(
        self, path: str, what: str, limit: int, query: Query | None = None
    ) -> bytes:
        """Return a file. One that is over `limit` is cut, somewhere after that many bytes."""

        async def read(path: str, what: str) -> bytes:
            content = bytearray()
            async with self.api.stream("GET", path, what, query=query) as response:
                async for piece in response.aiter_bytes():
                    content += piece
                    if len(content) > limit:
                        break
            return bytes(content)

        return await self.at(path, what, read)

    async def at(self, path: str, what: str, request: Callable[[str, str], Awaitable[T]]) -> T:
        """Call `request` with the full path and description, and once more after a rename.

        Only the new name is taken from a redirect, so the token stays with this server.
        """
        name = self.name
        try:
            return await request(f"repos/{name}/{path}".rstrip("/"), f"{what} in {name}")
        except Moved as moved:
            found = _NEW_NAME.search(moved.location)
            if not found or found[1] == name:
                raise
        self.name = name = found[1]
        return await request(f"repos/{name}/{path}".rstrip("/"), f"{what} in {name}")
