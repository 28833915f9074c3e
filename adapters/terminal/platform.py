"""The terminal as a `Platform`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from anyio.abc import TaskStatus

from adapters.terminal.channel import Channel
from adapters.terminal.dialect import TerminalDialect, as_page
from adapters.terminal.posts import LOBBY, Post
from adapters.terminal.seat import Seat
from adapters.terminal.uploads import about_file
from bot.chat.incoming import Person, Place, Remark, Said
from bot.chat.limits import Limit
from bot.chat.platform import Receive, Refused, Sweep
from bot.render.page import Page
from bot.render.text.dialect import Dialect


def name_of(channel: str) -> str:
    """Each channel has a process of its own, which must take up no other's unfinished work."""
    return f"terminal-{channel}"


class TerminalPlatform:
    dialect: Dialect = TerminalDialect()
    limits: Sequence[Limit] = ()
    frame_seconds = 0.1
    start_hint = "Write a task under “New thread”."
    fork_hint = "To fork, press Ctrl+F and choose an answer."

    def __init__(self, channel: Channel, seat: Seat) -> None:
        self.name = name_of(channel.archive.channel)
        self._channel = channel
        self._archive = channel.archive
        self._seat = seat

    @property
    def heard_at(self) -> datetime:
        return datetime.now(UTC)

    async def listen(
        self,
        receive: Receive,
        connected: Callable[[], None] = lambda: None,
        *,
        task_status: TaskStatus[str],
    ) -> None:
        connected()
        task_status.started("forkbot")
        await self._seat.pass_on(receive)

    # Nobody can write here while the bot is down, or to anyone but the bot.

    async def channels(self) -> list[str]:
        return [self._archive.channel]

    async def sweep(self, channel: str, since: datetime, known: Sequence[Place]) -> Sweep:
        return Sweep(said=(), threads=())

    async def missed(self, thread: Place, since: datetime) -> list[Said]:
        return []

    async def reread(self, place: Place, post: str) -> None:
        """Nothing that was typed here can be edited."""

    async def discussion(self, said: Said, most: int) -> list[Remark]:
        return []

    async def is_private(self, place: Place) -> bool:
        return False

    async def is_shared(self, place: Place) -> bool:
        return False

    async def post(self, place: Place, page: Page, key: str, tried: datetime | None = None) -> str:
        self._channel.show(Post(key, place.thread or LOBBY, page))
        return key

    async def edit(self, place: Place, post: str, page: Page) -> None:
        self._channel.show(replace(self._find(post), page=page))

    async def delete(self, place: Place, post: str) -> None:
        self._channel.delete(self._find(post))

    async def receipt(self, place: Place, post: str) -> None:
        self._channel.show(replace(self._find(post), received=True))

    async def upload(
        self, place: Place, name: str, data: bytes, key: str, tried: datetime | None = None
    ) -> None:
        path = self._archive.keep_file(place.thread or LOBBY, key, name, data)
        await self.post(place, as_page(about_file(path, data)), f"{key}.file")

    async def thread_under(self, place: Place, post: str, title: str) -> Place:
        self._channel.open_thread(self._find(post), title)
        return Place(place.channel, post)

    async def thread_beside(
        self,
        place: Place,
        title: str,
        first: Page,
        opener: Person,
        key: str,
        tried: datetime | None = None,
    ) -> Place:
        self._channel.open_thread(Post(key, place.thread or LOBBY, first), title)
        return Place(place.channel, key)

    async def rename(self, place: Place, title: str) -> None:
        self._channel.rename(place.thread or LOBBY, title)

    def link(self, place: Place, post: str | None = None) -> str:
        numbers = {thread.id: thread.number for thread in self._archive.threads()}
        return f"thread {numbers.get(place.thread or LOBBY, '(gone)')}"

    def _find(self, post: str) -> Post:
        if found := self._archive.find(post):
            return found
        raise Refused("That post has been deleted.")
