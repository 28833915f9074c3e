"""What the bot asks of the keeper, the sandbox that fills a pair of folders and saves them."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from pathlib import Path

from bot.agent.messages import Frozen, JsonObject
from bot.workspace.git.mirror import Mirror, Start
from bot.workspace.git.submodules import Submodule
from bot.workspace.host import erase, sync_folder
from bot.workspace.sandbox.backend import (
    HOME,
    WORKSPACE,
    Guard,
    Launch,
    Mount,
    SandboxLimits,
    SandboxSpec,
)
from bot.workspace.sandbox.channel import Channel, Data, Done, R, Saved
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.programs import command_files

_KEEPER_SECONDS = 1800
_CONTENTS = ("workspace", "home", "cache")


@dataclass(frozen=True)
class SavedCheckpoint:
    files: str
    """The checkpoint's id."""
    left_out: tuple[str, ...]
    """What did not fit the budget, largest first. Paths in the home folder begin with `~/`."""


class Template(Frozen):
    """A pair of folders that no longer changes, and whose checkpoint every session can borrow."""

    checkpoint: str
    start: Start
    submodules: tuple[Submodule, ...]


@dataclass(frozen=True)
class Checkpointer:
    """It takes no lock, and does not know whether the folders are whole."""

    root: Path
    store: Path
    mirror: Mirror
    start: Start
    launch: Launch

    def plan_for_tools(self, limits: SandboxLimits, on_stop: Callable[[str], None]) -> SandboxSpec:
        files = self._mirror_head() | command_files()
        if shallow := self.mirror.shallow():
            files["/mirror/shallow"] = shallow
        (self.root / "cache").mkdir(exist_ok=True)
        guard = Guard(limits, self.measure, self.root / "cache/overfull", on_stop)
        return SandboxSpec("helper", self._mounts(writable=True), files, guard=guard)

    async def measure(self) -> int:
        """How many bytes of the disk the folders take."""
        return int((await self._ask(self._mounts(writable=False), Data, {"type": "measure"})).body)

    async def erase(self) -> None:
        for name in _CONTENTS:
            await erase(self.root / name)

    async def clone(self, submodules: Sequence[Submodule]) -> None:
        await self._fill({"type": "clone", **_checkout(self.start, submodules)})

    async def restore(self, checkpoint: str) -> None:
        stores = self._stores(self.store, writable=True)  # it may have to be repaired
        await self._fill({"type": "restore", "checkpoint": checkpoint}, *stores)

    async def copy(self, root: Path, template: Template, submodules: Sequence[Submodule]) -> None:
        """Copy the template that is at `root`, and move the copy to this keeper's start."""
        request: JsonObject = {
            "type": "copy",
            "checkpoint": template.checkpoint,
            "old": _checkout(template.start, template.submodules),
            "new": _checkout(self.start, submodules),
        }
        originals = [
            Mount(root / "workspace", f"/template{WORKSPACE}"),
            Mount(root / "home", f"/template{HOME}"),
        ]
        await self._fill(request, *originals, *self._stores(self.mirror.prepared))

    async def save(
        self,
        budget: int = sys.maxsize,
        disk: int = sys.maxsize,
        processes: BackgroundProcesses | None = None,
    ) -> SavedCheckpoint:
        """Take a checkpoint of one instant, and return once it is on the disk.

        Folders that take more than `disk` lose their largest new files, of whatever kind.
        `processes` are paused while the last changes are read.
        """
        commit = self.start.commit
        request: JsonObject = {"type": "save", "budget": budget, "disk": disk, "commit": commit}
        mounts = [*self._mounts(writable=False), *self._stores(self.store, writable=True)]
        async with self._open(mounts) as keeper:
            if processes and processes.ids():
                request["mapped"] = [*await processes.mapped_inodes()]
                await keeper.ask(request, Done, patience=_KEEPER_SECONDS)
                async with processes.paused():
                    paused: JsonObject = {"mapped": [*await processes.mapped_inodes()]}
                    await keeper.ask(paused, Done, patience=_KEEPER_SECONDS)
            else:
                await keeper.send(request | {"mapped": None})
            saved = await keeper.receive(Saved, patience=_KEEPER_SECONDS)
        await sync_folder(self.store)
        paths = saved.body.decode(errors="backslashreplace").split("\0")
        return SavedCheckpoint(saved.checkpoint, tuple(shortened(path) for path in paths if path))

    async def discard_saved(self, old: Path, checkpoint: str | None) -> None:
        """Delete what a checkpoint has from `old`, which holds a workspace and a home folder."""
        request: JsonObject = {"type": "discard_saved", "old": "/old", "checkpoint": checkpoint}
        stores = self._stores(self.store, writable=True)
        await self._ask([Mount(old, "/old", True), *stores, *self.mirror.mounts()], Done, request)

    async def salvage(self, old: Path, name: str) -> list[str]:
        """Move the files in `old` that the folders lack to `~/NAME`, and return their paths.

        `old` must lie in the root. Some of it may stay.
        """
        places = {"old": f"/folders/{old.name}", "destination": f"/folders/home/{name}"}
        request: JsonObject = {"type": "salvage", "restored": "/folders", **places}
        # One mount for all of them, since a rename cannot cross mounts.
        kept = await self._ask([Mount(self.root, "/folders", writable=True)], Data, request)
        return [path for path in kept.body.decode(errors="backslashreplace").split("\0") if path]

    async def search(self, values: Iterable[str]) -> list[str]:
        """The first few paths whose name, content or link target holds one of the values."""
        wanted = b"\0".join(map(os.fsencode, values))
        found = await self._ask(self._mounts(writable=False), Data, {"type": "search"}, wanted)
        return [os.fsdecode(path) for path in found.body.split(b"\0") if path]

    async def _fill(self, request: JsonObject, *sources: Mount) -> None:
        await self.erase()  # an earlier attempt may have been stopped half way
        for name in _CONTENTS:
            (self.root / name).mkdir()
        mounts = [*self._mounts(writable=True), *sources]
        await self._ask(mounts, Done, request, self.mirror.shallow())

    async def _ask(
        self, mounts: list[Mount], expected: type[R], request: JsonObject, body: bytes = b""
    ) -> R:
        async with self._open(mounts) as keeper:
            return await keeper.ask(request, expected, body, patience=_KEEPER_SECONDS)

    def _open(self, mounts: list[Mount]) -> AbstractAsyncContextManager[Channel]:
        cache = Mount(self.root / "cache", "/cache", writable=True)
        cache.source.mkdir(exist_ok=True)
        plan = SandboxSpec("keeper", [*mounts, cache], self._mirror_head(), ignores_modes=True)
        return Channel.for_a_while(self.launch, plan)

    def _mounts(self, *, writable: bool) -> list[Mount]:
        return [
            Mount(self.root / "workspace", WORKSPACE, writable),
            Mount(self.root / "home", HOME, writable),
            *self.mirror.mounts(),
        ]

    def _stores(self, store: Path, *, writable: bool = False) -> list[Mount]:
        mounts = [Mount(store, "/store", writable)]
        lent = self.mirror.prepared / "objects"
        if store != self.mirror.prepared and lent.exists():
            mounts.append(Mount(lent, "/prepared/objects"))
        return mounts

    def _mirror_head(self) -> dict[str, bytes]:
        return {"/mirror/HEAD": f"ref: refs/heads/{self.start.branch}\n".encode()}


def shortened(path: str) -> str:
    return f"~{path[len(HOME) :]}" if path.startswith(HOME) else path.removeprefix(f"{WORKSPACE}/")


def _checkout(start: Start, submodules: Sequence[Submodule]) -> JsonObject:
    return {**asdict(start), "submodules": [asdict(submodule) for submodule in submodules]}
