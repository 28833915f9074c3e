"""Forks and checkpoints, against plain git."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench.figures import Bounded, Report
from bench.repository import generate, path_of, shell
from bot.workspace.api import Owner, Workspace, WorkspaceSpec
from bot.workspace.local import LocalWorkspaces

_FORK_ROUNDS = {5_000: 9, 50_000: 5}
_CHECKPOINT_ROUNDS = 21
# A checkpoint is on the disk when it returns, so git has to sync its objects and its index too.
_GIT_CHECKPOINT = "git -c core.fsync=all add -A && git -c core.fsync=all write-tree"


class Stopwatch:
    def __init__(self) -> None:
        self._laps: list[float] = []

    @contextmanager
    def lap(self) -> Iterator[None]:
        os.sync()  # so that nobody pays for writing out what came before
        began = time.perf_counter()
        yield
        self._laps.append(time.perf_counter() - began)

    @property
    def ms(self) -> float:
        return median(self._laps) * 1000


@dataclass
class Pair:
    ours: Stopwatch = field(default_factory=Stopwatch)
    git: Stopwatch = field(default_factory=Stopwatch)

    @property
    def ratio(self) -> float:
        return self.ours.ms / self.git.ms

    def __str__(self) -> str:
        return f"{self.ours.ms:.0f} ms, git {self.git.ms:.0f} ms: {self.ratio:.2f}x"


class Trial:
    """One repository. In each round forkbot and git take turns, so both meet the same load."""

    def __init__(self, folder: Path, files: int) -> None:
        self._folder, self._files = folder, files
        self._url = str(folder / "source.git")
        self._workspaces = LocalWorkspaces(folder / "data")
        self.fork, self.checkpoint = Pair(), Pair()
        self.first_of_clone, self.first_of_fork = Stopwatch(), Stopwatch()
        self.growth: list[int] = []

    async def run(self) -> None:
        async with self._workspaces.running():
            await self._time_everything()

    async def _time_everything(self) -> None:
        generate(Path(self._url), self._files)
        trunk = await self._open("trunk", None)
        await trunk.prepare()
        with self.first_of_clone.lap():
            await trunk.checkpoint()
        shell("git clone -q --shared source.git plain", self._folder)
        # Git reads every file that is as new as its index, which would flatter forkbot.
        shell("sleep 2; git status", self._folder / "plain")
        for number in range(_CHECKPOINT_ROUNDS):
            origin = await self._time_checkpoint(trunk, number)
        await trunk.close()
        for number in range(_FORK_ROUNDS[self._files]):
            await self._time_fork(origin, number)

    async def _time_checkpoint(self, trunk: Workspace, number: int) -> str:
        path = path_of(number * self._files // _CHECKPOINT_ROUNDS)
        text = f"print({number})\n".encode() * 400
        (self._folder / "plain" / path).write_bytes(text)
        with self.checkpoint.git.lap():
            shell(_GIT_CHECKPOINT, self._folder / "plain")
        await trunk.write(path, text)
        before = self._disk_used(trunk)
        with self.checkpoint.ours.lap():
            kept = await trunk.checkpoint()
        self.growth.append(self._disk_used(trunk) - before)
        assert kept and not kept.left_out
        return kept.files

    async def _time_fork(self, origin: str, number: int) -> None:
        """Nothing is deleted between rounds, because ext4 is slow to reuse fresh inodes."""
        with self.fork.git.lap():
            shell(f"git clone -q --shared source.git clone{number}", self._folder)
        fork = await self._open(f"fork{number}", origin)
        with self.fork.ours.lap():
            await fork.prepare()
        with self.first_of_fork.lap():
            kept = await fork.checkpoint()
        assert kept and kept.files == origin
        await fork.close()

    async def _open(self, name: str, origin: str | None) -> Workspace:
        start = await self._workspaces.fetch(self._url, None)
        spec = WorkspaceSpec(Owner("session", name), name, self._url, start, origin)
        return self._workspaces.open(spec)

    def _disk_used(self, workspace: Workspace) -> int:
        """By all that a checkpoint writes to: the store and the stat cache."""
        data, name = self._folder / "data", workspace.spec.folder
        places = (data / "checkpoints/session.git", data / "workspaces/session" / name / "cache")
        return sum(path.lstat().st_blocks * 512 for place in places for path in place.rglob("*"))


async def measure(files: int) -> Trial:
    with TemporaryDirectory(prefix="forkbot-bench-") as folder:
        trial = Trial(Path(folder), files)
        await trial.run()
        print(f"{files:,} files")
        print(f"  fork ready           {trial.fork}")
        print(f"  one-file checkpoint  {trial.checkpoint}")
        print(f"  it adds              {max(trial.growth) / 1000:.0f} KB at most")
        print(f"  first of a clone     {trial.first_of_clone.ms:.0f} ms")
        print(f"  first of a fork      {trial.first_of_fork.ms:.0f} ms", flush=True)
    return trial


async def targets() -> Report:
    small, large = await measure(5_000), await measure(50_000)
    return [
        Bounded("fork, times git", small.fork.ratio, 2),
        Bounded("checkpoint, times git", small.checkpoint.ratio, 3),
        Bounded("KB added", max(small.growth + large.growth) / 1000, 200),
        Bounded("fork ratio, large to small", large.fork.ratio / small.fork.ratio, 1.5),
        Bounded(
            "checkpoint ratio, large to small", large.checkpoint.ratio / small.checkpoint.ratio, 1.5
        ),
    ]
