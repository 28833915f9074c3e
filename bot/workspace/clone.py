"""What a push needs of a workspace's clone, wherever that is."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from bot.workspace.api import WORKSPACE
from bot.workspace.diffs import Changes
from bot.workspace.folders import Folders
from bot.workspace.sandbox.backend import Mount
from bot.workspace.worker import Worker

PUSH_WORKER_SECONDS = 600


class Clone(Protocol):
    """A workspace's git repository, which only workers open."""

    def worker(self, *, writable: bool) -> AbstractAsyncContextManager[Worker]:
        """Fill the workspace, and run a worker on it for the block."""

    async def leftovers(self) -> list[str]:
        """Return the paths that `setup` changed and the thread has not."""

    async def see_mirror(self) -> None:
        """Let a running worker see what the mirror has gained."""


@dataclass(frozen=True)
class LocalClone:
    """A `Clone` on this machine."""

    folders: Folders

    @asynccontextmanager
    async def worker(self, *, writable: bool) -> AsyncIterator[Worker]:
        folders = self.folders
        await folders.fill()
        with folders.changing() if writable else nullcontext():
            async with Worker.start(
                folders.launch,
                [Mount(folders.root / "workspace", WORKSPACE, writable), *folders.mirror.mounts()],
                env={"FORKBOT_SNAPSHOTS": "/tmp/scratch.git"},
                timeout=PUSH_WORKER_SECONDS,
            ) as worker:
                yield worker

    async def leftovers(self) -> list[str]:
        return await Changes(self.folders).leftovers()

    async def see_mirror(self) -> None:
        pass  # the worker has the mirror's own folders mounted
