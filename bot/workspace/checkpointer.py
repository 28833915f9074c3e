"""Fills a workspace and its home folder, and saves them as checkpoints, by way of the worker."""

import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from types import NoneType

from bot.agent.messages import Frozen, JsonObject
from bot.disk import erase, sync_folder
from bot.workspace.api import HOME, WORKSPACE, SavedCheckpoint, StartPoint
from bot.workspace.git.mirror import Mirror
from bot.workspace.git.submodules import Submodule
from bot.workspace.sandbox.backend import Guard, Launch, Mount, SandboxLimits, SandboxSpec
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.programs import command_files
from bot.workspace.worker import ObjectId, Worker

_TIMEOUT_SECONDS = 1800
_FOLDERS = ("workspace", "home", "cache")


class Template(Frozen):
    """A prepared environment's folders, which no longer change. New workspaces copy them."""

    checkpoint: str
    start: StartPoint
    submodules: tuple[Submodule, ...]


class _SaveResult(Frozen):
    checkpoint: ObjectId
    left_out: tuple[str, ...]


@dataclass(frozen=True)
class Checkpointer:
    """Works on the folders under `root`, with one new worker for each call.

    The caller must lock the folders, and keep track of whether they are completely filled.
    """

    root: Path
    store: Path
    mirror: Mirror
    start: StartPoint
    launch: Launch

    def tool_server_spec(
        self, limits: SandboxLimits, on_stop: Callable[[str], None]
    ) -> SandboxSpec:
        """Describe a sandbox in which the tool server works on these folders."""
        files = self._mirror_head() | command_files()
        if shallow := self.mirror.shallow():
            files["/mirror/shallow"] = shallow
        (self.root / "cache").mkdir(exist_ok=True)
        guard = Guard(limits, self.measure, self.root / "cache/overfull", on_stop)
        return SandboxSpec("tool_server", self._mounts(writable=True), files, guard=guard)

    async def measure(self) -> int:
        """Return how many bytes of the disk the folders take."""
        async with self._worker(*self._mounts(writable=False)) as worker:
            return await worker.call("measure", int)

    async def erase(self) -> None:
        for name in _FOLDERS:
            await erase(self.root / name)

    async def clone(self, submodules: Sequence[Submodule]) -> None:
        """Replace the folders with a fresh clone at `start`."""
        checkout = _checkout(self.start, submodules)
        await self._fill("clone", [], **checkout, shallow=self.mirror.shallow().decode())

    async def restore(self, checkpoint: str) -> None:
        """Replace the folders with a checkpoint's files."""
        stores = self._stores(self.store, writable=True)  # the store may have to be repaired
        await self._fill("restore", stores, checkpoint=checkpoint)

    async def copy(self, root: Path, template: Template, submodules: Sequence[Submodule]) -> None:
        """Replace the folders with a copy of the template at `root`, moved to `start`."""
        originals = [
            Mount(root / "workspace", f"/template{WORKSPACE}"),
            Mount(root / "home", f"/template{HOME}"),
        ]
        await self._fill(
            "copy_template",
            [*originals, *self._stores(self.mirror.prepared)],
            checkpoint=template.checkpoint,
            old=_checkout(template.start, template.submodules),
            new=_checkout(self.start, submodules),
            shallow=self.mirror.shallow().decode(),
        )

    async def save(
        self,
        budget: int = sys.maxsize,
        disk: int = sys.maxsize,
        processes: BackgroundProcesses | None = None,
    ) -> SavedCheckpoint:
        """Take a checkpoint of one instant, and return once it is on the disk.

        If the folders take more than `disk`, the checkpoint leaves out their largest new files,
        ignored or not. `processes` are paused while the last changes are read.
        """
        arguments = {"budget": budget, "disk": disk, "commit": self.start.commit}
        mounts = [*self._mounts(writable=False), *self._stores(self.store, writable=True)]
        async with self._worker(*mounts) as worker:
            if processes and processes.ids():
                # The worker replies three times: when it needs the pause, when the pause may end,
                # and when it has finished.
                mapped = [*await processes.mapped_inodes()]
                await worker.call("save", NoneType, **arguments, mapped=mapped)
                async with processes.paused():
                    await worker.call("paused", NoneType, mapped=[*await processes.mapped_inodes()])
                saved, _ = await worker.receive(_SaveResult)
            else:
                saved = await worker.call("save", _SaveResult, **arguments, mapped=None)
        await sync_folder(self.store)
        return SavedCheckpoint(saved.checkpoint, tuple(map(display_path, saved.left_out)))

    async def discard_saved(self, old: Path, checkpoint: str | None) -> None:
        """Delete what a checkpoint has from `old`, which holds a workspace and a home folder."""
        mounts = [Mount(old, "/old", writable=True), *self._stores(self.store, writable=True)]
        async with self._worker(*mounts, *self.mirror.mounts()) as worker:
            await worker.call("discard_saved", NoneType, old="/old", checkpoint=checkpoint)

    async def salvage(self, old: Path, name: str) -> list[str]:
        """Move the files in `old` that the folders lack to `~/NAME`, and return their paths.

        `old` must lie in the root. Some of it may stay.
        """
        # One mount holds all the folders, since a rename cannot cross mounts.
        async with self._worker(Mount(self.root, "/folders", writable=True)) as worker:
            return await worker.call(
                "salvage",
                list[str],
                old=f"/folders/{old.name}",
                restored="/folders",
                destination=f"/folders/home/{name}",
            )

    async def search(self, values: Iterable[str]) -> list[str]:
        """Return the first few paths whose name, content or link target holds one of the values."""
        async with self._worker(*self._mounts(writable=False)) as worker:
            return await worker.call("search", list[str], values=[*values])

    async def _fill(self, operation: str, sources: list[Mount], **arguments: object) -> None:
        await self.erase()  # an earlier attempt may have been stopped half way
        for name in _FOLDERS:
            (self.root / name).mkdir()
        async with self._worker(*self._mounts(writable=True), *sources) as worker:
            await worker.call(operation, NoneType, **arguments)

    def _worker(self, *mounts: Mount) -> AbstractAsyncContextManager[Worker]:
        cache = Mount(self.root / "cache", "/cache", writable=True)
        cache.source.mkdir(exist_ok=True)
        files = self._mirror_head()
        return Worker.start(self.launch, [*mounts, cache], files=files, timeout=_TIMEOUT_SECONDS)

    def _mounts(self, *, writable: bool) -> list[Mount]:
        return [
            Mount(self.root / "workspace", WORKSPACE, writable),
            Mount(self.root / "home", HOME, writable),
            *self.mirror.mounts(),
        ]

    def _stores(self, store: Path, *, writable: bool = False) -> list[Mount]:
        """Return the mounts of a checkpoint store, and of the prepared blobs that it refers to."""
        mounts = [Mount(store, "/store", writable)]
        prepared = self.mirror.prepared / "objects"
        if store != self.mirror.prepared and prepared.exists():
            mounts.append(Mount(prepared, "/prepared/objects"))
        return mounts

    def _mirror_head(self) -> dict[str, bytes]:
        return {"/mirror/HEAD": f"ref: refs/heads/{self.start.branch}\n".encode()}


def display_path(path: str) -> str:
    """Return a sandbox's path as people read it: relative to the workspace, or after `~`."""
    return f"~{path[len(HOME) :]}" if path.startswith(HOME) else path.removeprefix(f"{WORKSPACE}/")


def _checkout(start: StartPoint, submodules: Sequence[Submodule]) -> JsonObject:
    return {**asdict(start), "submodules": [asdict(submodule) for submodule in submodules]}
