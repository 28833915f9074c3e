"""Every call to a platform goes through here: in its turn, and again if it did not get through."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import anyio

from bot.chat.budget import Budget
from bot.chat.incoming import Place
from bot.chat.limits import Call, Urgency
from bot.chat.platform import Platform, RateLimited, Refused, Unavailable
from bot.chat.scheduler import Scheduler
from bot.render.blocks import Block
from bot.render.page import Button, Page
from bot.render.paging import paginate
from bot.render.posts import as_pages, plain_pages
from bot.sessions.entries import new_id

log = logging.getLogger(__name__)

T = TypeVar("T")
_PATIENCE = 3600  # seconds of outage after which a call is given up
_PATIENCE_TO_READ = 30


class Outbox:
    def __init__(self, platform: Platform) -> None:
        self.platform = platform
        self.scheduler = Scheduler(Budget(platform.limits))

    async def send(
        self,
        call: Call,
        place: Place,
        attempt: Callable[[], Awaitable[T]],
        *,
        has_turn: bool = False,
    ) -> T:
        """Raises only `Refused`."""
        give_up, backoff = anyio.current_time() + _PATIENCE, 0.5
        while True:
            if not has_turn:
                await self.scheduler.turn(call, place, Urgency.FINAL)
            has_turn = False
            try:
                return await attempt()
            except RateLimited as limited:
                log.warning("%s: %s %s", self.platform.name, call, limited)
                self.scheduler.pause(call, place, limited.seconds)
            except Unavailable as error:
                log.warning("%s: %s failed: %s", self.platform.name, call, error)
                if anyio.current_time() > give_up:
                    raise Refused(f"{self.platform.name} is unreachable. Try later.") from error
                await anyio.sleep(backoff)
                backoff = min(backoff * 2, 30)

    async def read(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """A look-up that a person waits for, so it has little patience. Raises only `Refused`."""
        with anyio.move_on_after(_PATIENCE_TO_READ):
            while True:
                try:
                    return await attempt()
                except RateLimited as limited:
                    await anyio.sleep(limited.seconds)
                except Unavailable:
                    await anyio.sleep(2)
        raise Refused(f"{self.platform.name.capitalize()} did not answer in time.")

    def pages(self, text: str, *buttons: Button) -> list[Page]:
        return plain_pages(text, self.platform.dialect, *buttons)

    def pages_of(self, blocks: list[Block], *buttons: Button) -> list[Page]:
        return as_pages(paginate(blocks, self.platform.dialect), buttons=buttons)

    async def post(self, place: Place, page: Page) -> str:
        return await self.send("post", place, partial(self.platform.post, place, page, new_id()))

    async def say(self, place: Place, text: str, *buttons: Button) -> None:
        for page in self.pages(text, *buttons):
            await self.post(place, page)

    async def show(self, place: Place, blocks: list[Block]) -> None:
        for page in self.pages_of(blocks):
            await self.post(place, page)

    async def upload(self, place: Place, name: str, data: bytes) -> None:
        await self.send("upload", place, partial(self.platform.upload, place, name, data, new_id()))

    async def edit(self, place: Place, post: str, page: Page) -> None:
        await self.send("edit", place, partial(self.platform.edit, place, post, page))

    async def delete(self, place: Place, post: str) -> None:
        await self.send("delete", place, partial(self.platform.delete, place, post))

    async def receipt(self, place: Place, post: str) -> None:
        try:
            await self.send("receipt", place, partial(self.platform.receipt, place, post))
        except Refused as refusal:  # the answer matters more, and may well get through
            log.warning("%s: no receipt: %s", self.platform.name, refusal)

    async def rename(self, place: Place, title: str) -> None:
        try:
            await self.send("rename", place, partial(self.platform.rename, place, title))
        except Refused as refusal:
            log.warning("%s: a thread keeps its name: %s", self.platform.name, refusal)
