"""Work that only one may do at a time, while those who wait see its progress and its result."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from bot.agent.messages import Frozen
from bot.workspace.host.atomic_writes import replace_text
from bot.workspace.host.durability import sync_paths
from bot.workspace.host.locks import file_lock

Show = Callable[[str], None]

R = TypeVar("R", bound=Frozen)


class Turns:
    """All of it goes through files in one folder, so it works across processes."""

    def __init__(self, folder: Path) -> None:
        self._lock = folder / "lock"
        self._progress = folder / "progress"
        self._result = folder / "result.json"

    @asynccontextmanager
    async def take(self, show: Show) -> AsyncIterator[Show]:
        """Yields a `show` that also reaches everyone who waits."""
        seen = ""

        def watch() -> None:
            nonlocal seen
            with suppress(FileNotFoundError):
                if (text := self._progress.read_text("utf-8")) != seen:
                    show(seen := text)

        def show_all(text: str) -> None:
            show(text)
            with suppress(OSError):
                replace_text(self._progress, text)

        async with file_lock(self._lock, meanwhile=watch):
            self._progress.unlink(missing_ok=True)  # the last holder may have crashed
            try:
                yield show_all
            finally:
                self._progress.unlink(missing_ok=True)

    def result(self, kind: type[R]) -> R | None:
        try:
            return kind.model_validate_json(self._result.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    async def leave(self, result: Frozen) -> None:
        """Store the result so that it outlives a power cut."""
        replace_text(self._result, result.model_dump_json())
        await sync_paths(self._result, *self._result.parents[:3])

    def forget(self) -> None:
        self._result.unlink(missing_ok=True)
