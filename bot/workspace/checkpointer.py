"""Fills a workspace and its home folder, and saves them as checkpoints, by way of the worker."""

import stat
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from types import NoneType

from bot.agent.messages import Frozen, JsonObject
from bot.disk import erase, sync_folder, sync_paths
from bot.workspace.api import HOME, WORKSPACE, SavedCheckpoint, StartPoint
from bot.workspace.git.mirror import Mirror
from bot.workspace.git.submodules import Submodule
from bot.workspace.sandbox.backend import Guard, Launch, Mount, SandboxLimits, SandboxSpec
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.programs import command_files
from bot.workspace.unchanged import FOLDERS, UnchangedMarker
from bot.workspace.worker import ObjectId, Worker

_TIMEOUT_SECONDS = 1800
_MAX_CLONE_BYTES_SAVED = 32 << 20
"""A fresh clone is saved at once, unless it has more than this that the mirror lacks."""


class Template(Frozen):
    """A prepared environment's folders, which no longer change. New workspaces copy them."""

    checkpoint: str
    start: StartPoint
    submodules: tuple[Submodule, ...]
    has_leftovers: bool = True
    """Whether `setup` may have changed source files, which diffs must then leave out."""


class _SaveResult(Frozen):
    checkpoint: ObjectId
    left_out: tuple[str, ...]
    sockets: list[str]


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

    @property
    def unchanged(self) -> UnchangedMarker:
        return UnchangedMarker(self.root)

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
        self.unchanged.remove()
        for name in (*FOLDERS, "spare"):
            if (self.root / name).exists():  # most fills find nothing, and need no thread for that
                await erase(self.root / name)

    async def clone(self, submodules: Sequence[Submodule], *, save: bool = False) -> str | None:
        """Replace the folders with a fresh clone at `start`.

        With `save`, return its checkpoint, if taking one is quick.
        """
        await self._make_empty()
        mounts = [
            *self._mounts(writable=True),
            *(await writable_stores(self.store, self.mirror) if save else ()),
        ]
        checkout, shallow = _checkout(self.start, submodules), self.mirror.shallow().decode()
        async with self._worker(*mounts) as worker:
            new_bytes = await worker.call("clone", int, **checkout, shallow=shallow)
            if save and new_bytes <= _MAX_CLONE_BYTES_SAVED:
                return (await self._save(worker)).files
        return None

    async def restore(self, checkpoint: str, donor: "Checkpointer | None" = None) -> None:
        """Make the folders equal to a checkpoint. If they are unchanged, write only the difference.

        The folders of a `donor` take the place of these, but only once it is clear that the store
        has all that is needed, and that no edit from outside would be lost. These must be erased.
        """
        source = donor or self
        present, sockets = source.unchanged.read()
        if not present:
            source = self
            await self._make_empty()
        stores = store_mounts(self.store, self.mirror, writable=True)  # it may need a repair
        async with source._worker(*source._mounts(writable=True), *stores) as worker:
            arguments = {"checkpoint": checkpoint, "present": present, "sockets": sockets}
            # The worker replies twice: when it has made its checks, and when it has finished.
            is_as_listed = await worker.call(
                "restore", bool, **arguments, is_donor=source is not self
            )
            source.unchanged.remove()
            if is_as_listed:
                if source is not self:
                    _move_folders(source.root, self.root)
                    await sync_paths(source.root)  # or a power cut could put them back, half done
                await worker.call("proceed", NoneType)
        if not is_as_listed:
            await self.restore(checkpoint)  # now into empty folders
        (self.root / "cache/overfull").unlink(missing_ok=True)
        self.unchanged.set(checkpoint)

    def take_spare(self, spare: Path, checkpoint: str) -> None:
        """Move the folders in `spare`, which equal a checkpoint, here. These must be erased."""
        taken = spare.rename(self.root / "spare")
        _move_folders(taken, self.root)
        taken.rmdir()
        self.unchanged.set(checkpoint)

    async def copy(self, root: Path, template: Template, *, is_spare: bool = False) -> None:
        """Replace the folders with a copy of the template at `root`."""
        await self._make_empty()
        mounts = [
            *self._mounts(writable=True),
            *store_mounts(self.mirror.prepared, self.mirror),
            Mount(root / "workspace", f"/template{WORKSPACE}"),
            Mount(root / "home", f"/template{HOME}"),
        ]
        async with self._worker(*mounts) as worker:
            await worker.call(
                "copy_template", NoneType, checkpoint=template.checkpoint, is_spare=is_spare
            )

    async def move_checkout(self, template: Template, submodules: Sequence[Submodule]) -> bool:
        """Move a fresh copy of the template to `start`, and return whether that was contained.

        A contained move affects only the paths that it writes. One that changes `.gitignore` or a
        hard link does not. After a contained move, `save` may be told that it comes `since` the
        template's checkpoint.
        """
        # This worker gets no store, because its git reads settings that `setup` could write.
        with self.unchanged.changing():
            async with self._worker(*self._mounts(writable=True)) as worker:
                return await worker.call(
                    "move_checkout",
                    bool,
                    old=_checkout(template.start, template.submodules),
                    new=_checkout(self.start, submodules),
                    shallow=self.mirror.shallow().decode(),
                )

    async def has_leftovers(self) -> bool:
        """Return whether the source files differ from those of `start`."""
        env = {"FORKBOT_SNAPSHOTS": "/tmp/scratch.git"}
        async with self._worker(*self._mounts(writable=False), env=env) as worker:
            return await worker.call("has_leftovers", bool, commit=self.start.commit)

    async def save(
        self,
        budget: int = sys.maxsize,
        disk: int = sys.maxsize,
        processes: BackgroundProcesses | None = None,
        *,
        since: str | None = None,
    ) -> SavedCheckpoint:
        """Take a checkpoint of one instant, and return once it is on the disk.

        If the folders take more than `disk`, the checkpoint leaves out their largest new files,
        ignored or not. `processes` are paused while the last changes are read.
        """
        processes = processes if processes and processes.ids() else None
        last, _ = self.unchanged.read()
        if last and not processes and (self.store / "refs/checkpoints" / last).exists():
            return SavedCheckpoint(last, ())
        mounts = [*self._mounts(writable=False), *await writable_stores(self.store, self.mirror)]
        async with self._worker(*mounts) as worker:
            return await self._save(worker, budget, disk, processes, since)

    async def _save(
        self,
        worker: Worker,
        budget: int = sys.maxsize,
        disk: int = sys.maxsize,
        processes: BackgroundProcesses | None = None,
        since: str | None = None,
    ) -> SavedCheckpoint:
        arguments = {"budget": budget, "disk": disk, "commit": self.start.commit, "since": since}
        if processes:
            self.unchanged.remove()
            # The worker replies three times: when it needs the pause, when the pause may end, and
            # when it has finished.
            mapped = [*await processes.mapped_inodes()]
            await worker.call("save", NoneType, **arguments, mapped=mapped)
            async with processes.paused():
                await worker.call("paused", NoneType, mapped=[*await processes.mapped_inodes()])
            saved, _ = await worker.receive(_SaveResult)
        else:
            self.unchanged.begin()
            saved = await worker.call("save", _SaveResult, **arguments, mapped=None)
        await sync_folder(self.store)
        if not (processes or saved.left_out):
            self.unchanged.complete(saved.checkpoint, saved.sockets)
        return SavedCheckpoint(saved.checkpoint, tuple(map(display_path, saved.left_out)))

    async def discard_saved(self, old: Path, checkpoint: str | None) -> None:
        """Delete what a checkpoint has from `old`, which holds a workspace and a home folder."""
        mounts = [
            Mount(old, "/old", writable=True),
            *store_mounts(self.store, self.mirror, writable=True),
        ]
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

    async def _make_empty(self) -> None:
        await self.erase()  # an earlier attempt may have been stopped half way
        for name in FOLDERS:
            (self.root / name).mkdir()

    def _worker(
        self, *mounts: Mount, env: Mapping[str, str] = {}
    ) -> AbstractAsyncContextManager[Worker]:
        cache = Mount(self.root / "cache", "/cache", writable=True)
        cache.source.mkdir(exist_ok=True)
        return Worker.start(
            self.launch,
            [*mounts, cache],
            files=self._mirror_head(),
            env=env,
            timeout=_TIMEOUT_SECONDS,
        )

    def _mounts(self, *, writable: bool) -> list[Mount]:
        return [
            Mount(self.root / "workspace", WORKSPACE, writable),
            Mount(self.root / "home", HOME, writable),
            *self.mirror.mounts(),
        ]

    def _mirror_head(self) -> dict[str, bytes]:
        return {"/mirror/HEAD": f"ref: refs/heads/{self.start.branch}\n".encode()}


def store_mounts(store: Path, mirror: Mirror, *, writable: bool = False) -> list[Mount]:
    """Return the mounts of a checkpoint store, and of the shared store that it refers to."""
    mounts, shared = [Mount(store, "/store", writable)], mirror.prepared
    if store != shared and (shared / "objects").exists():
        mounts.append(Mount(shared, "/prepared", writable))
    return mounts


async def writable_stores(store: Path, mirror: Mirror) -> list[Mount]:
    """Return the mounts for adding a checkpoint, after creating the shared store if need be."""
    packs = mirror.prepared / "objects/pack"
    if not packs.exists():
        packs.mkdir(parents=True, exist_ok=True)
        await sync_paths(*packs.parents[:3])
    return store_mounts(store, mirror, writable=True)


def display_path(path: str) -> str:
    """Return a sandbox's path as people read it: relative to the workspace, or after `~`."""
    return f"~{path[len(HOME) :]}" if path.startswith(HOME) else path.removeprefix(f"{WORKSPACE}/")


def _move_folders(source: Path, destination: Path) -> None:
    for name in FOLDERS:
        mode = stat.S_IMODE((source / name).stat().st_mode)
        (source / name).chmod(0o700)  # only a writable folder can be moved
        (source / name).rename(destination / name).chmod(mode)


def _checkout(start: StartPoint, submodules: Sequence[Submodule]) -> JsonObject:
    return {**asdict(start), "submodules": [asdict(submodule) for submodule in submodules]}
