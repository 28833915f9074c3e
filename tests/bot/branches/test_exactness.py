"""Random work, forks, undos, adoptions and evictions: every workspace comes back byte for byte."""

import errno
import os
import random
import stat
from contextlib import suppress
from pathlib import Path

import anyio
import pytest

from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from bot.branches import files
from bot.branches.adopt import adopt
from bot.branches.agent_run import AgentRun
from bot.branches.eviction import evict
from bot.branches.history import fork, redo, undo
from bot.branches.records import AcceptedMessage, SessionTarget
from bot.problem import Problem
from bot.workspace import checkpointer, spares
from tests.bot.workspace.fixtures import Repository, until

SETUP = """
mkdir -p build/lib/deep build/shut ~/tools; echo one > build/lib/one; echo two > build/lib/deep/two
ln build/lib/one build/lib/deep/twin; ln build/lib/one build/z; echo in > build/shut/in
chmod 555 build/shut; ln -s /workspace/build/lib ~/tools/lib; echo made > build/out
"""
SETTINGS = """
data_dir = "data"
model = "fake/offline"
sandbox.spares = 1
[repos.shop]
url = "shop"
"""
FOLDERS = ["src", "build", "build/lib", "build/lib/deep", "build/shut", "aa", "zz", "~/tools"]
PATHS = [
    "prices.py",
    "a",
    "src/b",
    "'odd name *'",
    "$'new\\nline\\xff'",
    "build/out",
    "x.log",
    "~/c",
    "build/lib/one",
    "build/lib/deep/twin",
    "build/shut/in",
    "build/z",
    "aa/c.pyc",
]
WORK = [
    "mkdir -p src build; echo {n} >> {path}",
    "mkdir -p src build; printf 'one\\r\\n{n}\\r\\n' > {path}",
    "head -c {n}0 /dev/urandom > {path}",
    "rm -rf {path}",
    "mv {path} {other}",
    "chmod {mode} {path}",
    "ln -sfn {other} {path}",
    "mkdir -p src; ln -f {path} {other}",
    "mkdir -p {folder}; ln build/lib/deep/two {folder}/link{n}",
    "mkdir -p {folder}; ln build/z {folder}/link{n}",
    "cp -p {path} copy && mv -f copy {path}",
    "mv -T {folder} {other_folder}",
    "rm -rf {folder}; echo {n} > {folder}",
    "rm -rf {path}; mkdir -p {path}; echo {n} > {path}/inner",
    "chmod {folder_mode} {folder}",
    "truncate -s {n}00 {path}",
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
    return rng.choice(WORK).format(
        n=rng.randrange(1, 9999),
        path=rng.choice(PATHS),
        other=rng.choice(PATHS),
        folder=rng.choice(FOLDERS),
        other_folder=rng.choice(FOLDERS),
        mode=rng.choice(["600", "755", "444", "4711"]),
        folder_mode=rng.choice(["000", "555", "700", "2755"]),
    )


async def fail(*paths):
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def root_of(branch):
    folder = files.folder_of(branch, branch.path)
    return branch.services.data_dir / "workspaces" / branch.log.id / folder


def on_disk(branch):
    """Read from outside, by other code than the worker's. Only root sees into locked folders."""
    root = root_of(branch)
    if not (root / "workspace").exists():
        return None
    paths = [root / "workspace", root / "home"]
    for top in paths[:]:
        for folder, folders, names in os.walk(top):
            paths += [Path(folder, name) for name in [*folders, *names]]
    state, first_links = {}, {}
    for path in sorted(paths):
        status, name, content = path.lstat(), path.relative_to(root), None
        if stat.S_ISLNK(status.st_mode):
            content = path.readlink()
        elif stat.S_ISREG(status.st_mode):
            content = path.read_bytes(), first_links.setdefault(status.st_ino, name)
        state[name] = (status.st_mode, status.st_mtime_ns, content)
    return state


class World:
    """What each branch should hold, now and at each of its answers."""

    def __init__(self, branches, source, seed, has_spares):
        self.branches, self.source, self.rng = branches, source, random.Random(seed)
        self.answers, self.now, self.undone = {}, {}, {}
        self.has_spares, self.spares_used = has_spares, 0

    async def new_session(self, _=None):
        self.source.commit(
            {self.rng.choice(["prices.py", "src/b", "src/new/c"]): f"{len(self.now)}\n"}
        )
        branch = self.branches.create()
        branch.record(SessionTarget(repo="shop"))
        await self.ask(branch, "Hello.")
        assert not root_of(branch).exists()
        await self.prepare(branch)
        start = self.now[branch] = on_disk(branch)
        self.answers[branch], self.undone[branch] = {0: start, 1: start}, []
        return branch

    async def work(self, branch):
        await self.restored(branch)
        await self.ask(branch, "".join(f"$ {command(self.rng)}\n" for _ in range(5)))
        self.answered(branch, on_disk(branch))

    async def talk(self, branch):
        await self.ask(branch, "No tool is needed.")
        self.answered(branch, self.now[branch])

    async def adopt(self, _):
        if not (forks := [branch for branch in self.answers if branch.forked]):
            return
        await self.work(child := self.rng.choice(forks))
        parent = child.in_same_session(child.forked.parent)
        await self.restored(parent)
        with suppress(Problem):  # such as an unfinished merge
            await adopt(child, child.latest_number, replace=self.rng.random() < 0.3)
            self.answered(parent, on_disk(parent))
        self.now[parent] = on_disk(parent)
        await self.fork(parent, parent.latest_number)

    async def fork(self, branch, number=None):
        number = number or self.rng.choice(list(self.answers[branch]))
        child = await fork(branch, number)
        inherited = [0, *(answer.number for answer in child.answers.values())]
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

    async def fail_to_undo(self, branch):
        """The disk fails once the old folders have been given up."""
        await self.drift(branch)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Problem, match="Input/output"):
            patch.setattr(checkpointer, "sync_paths", fail)
            await undo(branch, 0)
        await self.restored(branch)

    async def reboot(self, branch):
        """A power cut. What no checkpoint holds is salvaged, and must then last."""
        await self.work(branch)
        await files.workspace_of(branch).write("unsaved", b"work")
        await files.close(branch)
        [marker] = root_of(branch).glob("unsynced-*")
        marker.rename(marker.with_name("unsynced-earlier"))
        await self.ask(branch, "No tool is needed.")
        self.answered(branch, on_disk(branch))
        assert Path("workspace/unsaved") not in self.now[branch]
        assert any(path.match("recovered-*/workspace/unsaved") for path in self.now[branch])
        await self.evict(branch)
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

    async def ask(self, branch, text):
        branch.accept(AcceptedMessage(speaker="alice", text=text))
        assert await AgentRun(branch).execute(lambda event: None) == "finished"
        await files.save_answer(branch)

    def answered(self, branch, state):
        self.now[branch] = self.answers[branch][branch.latest_number] = state
        self.undone[branch] = []

    async def restored(self, branch):
        await self.prepare(branch)
        assert on_disk(branch) == self.now[branch]

    async def prepare(self, branch):
        def ready():
            return [*branch.services.data_dir.glob("environments/*/spares/ready-*/workspace")]

        takes_spare = self.has_spares and self.now and on_disk(branch) is None
        if takes_spare:
            await until(ready)
            inodes = [spare.stat().st_ino for spare in ready()]
        await files.workspace_of(branch).prepare()
        if takes_spare:
            assert (root_of(branch) / "workspace").stat().st_ino in inodes
            self.spares_used += 1


@pytest.mark.parametrize("seed", range(int(os.environ.get("FORKBOT_SEEDS", 2))))
async def test_each_restored_workspace_is_the_recorded_one_and_no_branch_affects_another(
    tmp_path, monkeypatch, seed
):
    """Every fourth seed works on plain clones, and the others on a prepared environment."""
    has_setup = seed % 4 != 1
    monkeypatch.setattr(spares, "_QUIET_SECONDS", 0)
    source = Repository.create(tmp_path / "shop")
    source.commit({"prices.py": "", ".gitignore": "build/\n*.log\n"})
    (tmp_path / "forkbot.toml").write_text(SETTINGS + f"setup = '''{SETUP}'''" * has_setup)
    async with (
        open_branches(load(tmp_path / "forkbot.toml")) as branches,
        anyio.create_task_group() as idle_work,
    ):
        idle_work.start_soon(branches.services.workspaces.maintain_spares, 3600)
        world = World(branches, source, seed, has_setup)
        first = await world.new_session()
        await world.work(first)
        await world.work(first)
        steps = [world.work, world.undo] * 3 + [world.fork, world.redo, world.evict] * 2
        steps += [world.drift, world.talk, world.adopt]
        for step in world.rng.sample([*steps * 2, world.new_session], k=24):
            await step(world.rng.choice(list(world.answers)))
            for branch, expected in world.now.items():
                assert on_disk(branch) in (None, expected)
        await world.fork(first)
        await world.work(first)
        await world.fail_to_undo(first)
        await world.reboot(first)
        for branch in world.now:
            await world.restored(branch)
        assert bool(world.spares_used) == has_setup
        idle_work.cancel_scope.cancel()
