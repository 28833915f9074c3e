"""Random work, forks, undos and evictions: every workspace comes back byte for byte."""

import os
import random
import stat
from pathlib import Path

import pytest

from bot.branches import files
from bot.branches.agent_run import AgentRun
from bot.branches.eviction import evict
from bot.branches.history import fork, redo, undo
from bot.branches.records import AcceptedMessage, SessionTarget

PATHS = [
    "prices.py",
    "a",
    "src/b",
    "'odd name *'",
    "$'new\\nline\\xff'",
    "build/out",
    "x.log",
    "~/c",
]
WORK = [
    "mkdir -p src build; echo {n} >> {path}",
    "mkdir -p src build; printf 'one\\r\\n{n}\\r\\n' > {path}",
    "head -c {n}0 /dev/urandom > {path}",
    "rm -rf {path}",
    "mv {path} {other}",
    "chmod {mode} {path}",
    "ln -sfn {other} {path}",
    "ln -s /etc/passwd link{n}",
    "touch -d @{n}00000 {path}",
    "mkdir -p empty{n}/inner",
    "mkfifo pipe{n}",
    "git add -A",
    "git add -A; git commit -qm {n}",
    "git stash -u",
    "git stash pop",
    "git switch -qc b{n}; echo {n} > a; git add a; git commit -qm a; git switch -q -;"
    " echo x > a; git add a; git commit -qm x; git merge b{n}",
    "git init -q nested; cd nested; echo {n} > f; git add f; git commit -qm f",
    "git gc -q",
    "echo wreck > .git/index",
]


def command(rng):
    values = {"path": rng.choice(PATHS), "other": rng.choice(PATHS), "n": rng.randrange(1, 9999)}
    return rng.choice(WORK).format(mode=rng.choice(["600", "755", "444", "4711"]), **values)


def on_disk(branch):
    """Read from outside, by other code than the worker's."""
    root = (
        branch.services.data_dir
        / "workspaces"
        / branch.log.id
        / files.folder_of(branch, branch.path)
    )
    if not (root / "workspace").exists():
        return None
    state = {}
    for top in ("workspace", "home"):
        for folder, folders, names in os.walk(root / top):
            for path in (Path(folder, name) for name in [*folders, *names]):
                status, content = path.lstat(), None
                if stat.S_ISLNK(status.st_mode):
                    content = path.readlink()
                elif stat.S_ISREG(status.st_mode):
                    content = path.read_bytes()
                state[path.relative_to(root)] = (status.st_mode, status.st_mtime_ns, content)
    return state


class World:
    """What each branch should hold, now and at each of its answers."""

    def __init__(self, branches, seed):
        self.rng = random.Random(seed)
        first = branches.create()
        first.record(SessionTarget(repo="shop"))
        self.answers, self.now, self.undone = {first: {}}, {}, {first: []}

    async def work(self, branch):
        await self.restored(branch)
        lines = "".join(f"$ {command(self.rng)}\n" for _ in range(5))
        branch.accept(AcceptedMessage(speaker="alice", text=lines))
        assert await AgentRun(branch).execute(lambda event: None) == "finished"
        await files.save_answer(branch)
        self.now[branch] = self.answers[branch][branch.latest_number] = on_disk(branch)
        self.undone[branch] = []

    async def fork(self, branch):
        number = self.rng.choice(list(self.answers[branch]))
        child = await fork(branch, number)
        inherited = [answer.number for answer in child.answers.values()]
        self.answers[child] = {n: self.answers[branch][n] for n in inherited}
        self.now[child], self.undone[child] = self.answers[branch][number], []
        await self.restored(child)

    async def undo(self, branch):
        if others := [n for n in self.answers[branch] if n != branch.latest_number]:
            number = self.rng.choice(others)
            await undo(branch, number)
            self.undone[branch].append(self.now[branch])
            self.now[branch] = self.answers[branch][number]
            await self.restored(branch)

    async def redo(self, branch):
        if self.undone[branch]:
            await redo(branch)
            self.now[branch] = self.undone[branch].pop()
            await self.restored(branch)

    async def evict(self, branch):
        assert await evict(branch)
        assert on_disk(branch) is None

    async def drift(self, branch):
        """What a background process does between answers."""
        await self.restored(branch)
        await files.workspace_of(branch).write(
            f"drift{self.rng.randrange(3)}", self.rng.randbytes(9)
        )
        self.now[branch] = on_disk(branch)

    async def restored(self, branch):
        if branch in self.now:
            await files.workspace_of(branch).prepare()
            assert on_disk(branch) == self.now[branch]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FORKBOT_SEEDS", 1))))
async def test_each_restored_workspace_is_the_recorded_one_and_no_branch_affects_another(
    branches, seed
):
    world = World(branches, seed)
    [first] = world.answers
    await world.work(first)
    await world.work(first)
    steps = [world.work] * 3 + [world.fork, world.undo, world.redo, world.evict, world.drift]
    for step in world.rng.sample(steps * 3, k=24):
        await step(world.rng.choice(list(world.answers)))
        for branch, expected in world.now.items():
            assert on_disk(branch) in (None, expected)
    for branch in world.now:
        await world.restored(branch)
