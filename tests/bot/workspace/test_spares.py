"""Ready copies of a prepared environment: who gets one, and when they come and go."""

import errno
import os
from itertools import count

import anyio
import pytest

from bot.workspace import spares
from bot.workspace.api import SetupCommand
from bot.workspace.checkpointer import Checkpointer
from bot.workspace.local import LocalWorkspaces
from bot.workspace.sandbox.usage import DiskSpace
from bot.workspace.settings import SandboxSettings
from tests.bot.workspace.fixtures import DESCRIBE, save, sh, until
from tests.bot.workspace.prepared import RUN_ID
from tests.bot.workspace.test_environments import GIT_STATE
from tests.bot.workspace.test_restoring import BIND

SETUP = f"""{RUN_ID}
mkdir -p build/lib; echo one > build/lib/one; ln build/lib/one build/twin; {BIND.format("socket")}
"""


class Bot:
    """One process, which keeps two spares."""

    def __init__(self, data_dir, source, open_workspace):
        self.data_dir, self.source, self.open_workspace = data_dir, source, open_workspace
        self.workspaces = LocalWorkspaces(data_dir, sandbox=SandboxSettings(spares=2))
        self.numbers = count()

    async def thread(self, *, of=None, origin=None, setup=SETUP):
        name = f"thread-{next(self.numbers)}"
        start = of.spec.start if of else await self.workspaces.fetch(self.source.url, None)
        place = of.spec.owner.session if of else name, name, self.source.url, start, origin
        workspace = await self.open_workspace(
            self.workspaces, *place, setup=setup and SetupCommand(setup)
        )
        await workspace.prepare()
        return workspace

    def ready(self):
        return sorted(self.data_dir.glob("environments/*/spares/ready-*"))

    async def stocked(self):
        """Wait for the spares, and return the inodes of their workspaces."""
        await until(lambda: len(self.ready()) == 2)
        return {(spare / "workspace").stat().st_ino for spare in self.ready()}


@pytest.fixture
async def bot(data_dir, source, open_workspace, monkeypatch):
    monkeypatch.setattr(spares, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(spares, "_CHECK_SECONDS", 0.05)
    bot = Bot(data_dir, source, open_workspace)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(bot.workspaces.maintain_spares, 3600)
        yield bot
        tasks.cancel_scope.cancel()


def inode(workspace):
    return (workspace.folders.root / "workspace").stat().st_ino


async def test_a_new_thread_and_a_fork_get_a_spare_and_it_is_replaced(bot, push):
    first = await bot.thread()
    await sh(first, "echo mine > build/lib/one; git commit -qam Empty --allow-empty")
    ready = await bot.stocked()
    fork = await bot.thread(of=first, origin=await save(first))
    assert inode(fork) in ready
    assert await sh(fork, DESCRIBE) == await sh(first, DESCRIBE)

    ready = await bot.stocked()
    push({"app.py": "two\n", "deep/er/new": "new\n"})
    push({}, "other")
    second = await bot.thread()
    assert inode(second) in ready
    at_the_start = await sh(second, DESCRIBE)
    assert await sh(second, "cat app.py deep/er/new build/twin") == "two\nnew\none"
    assert await sh(second, GIT_STATE) == await sh(await bot.thread(setup=None), GIT_STATE)
    assert await sh(await bot.thread(of=second), DESCRIBE) == at_the_start
    await bot.stocked()


async def test_nothing_of_one_session_shows_in_another(bot):
    first = await bot.thread()
    mark = "import os; os.setxattr('build/lib/one', 'user.mark', b'1')"
    await sh(first, f'python3 -c "{mark}"; echo private > build/private')
    await save(first)
    await first.close()
    await first.remove()
    look = "import os; print(os.listxattr('build/lib/one'), sorted(os.listdir('build')))"
    for _ in range(3):
        await bot.stocked()
        assert await sh(await bot.thread(), f'python3 -c "{look}"') == "[] ['lib', 'twin']"


async def test_a_renewal_replaces_the_spares_and_old_threads_still_fork_exactly(bot, push):
    old = await bot.thread()
    await bot.stocked()
    outdated = set(bot.ready())
    push({"requirements.txt": "newer\n"})
    renewed = await sh(await bot.thread(), "cat ~/run")
    assert renewed != await sh(old, "cat ~/run")
    await until(lambda: outdated.isdisjoint(bot.ready()))

    ready = await bot.stocked()
    fork = await bot.thread(of=old, origin=await save(old))
    assert inode(fork) in ready
    assert await sh(fork, DESCRIBE) == await sh(old, DESCRIBE)
    assert await sh(await bot.thread(), "cat ~/run") == renewed


async def test_no_spare_from_before_a_reboot_is_used(bot, monkeypatch):
    await bot.thread()
    await bot.stocked()
    for spare in (damaged := bot.ready()):
        (spare / "workspace/build/twin").write_text("")
    monkeypatch.setattr(spares, "mount_id", lambda path: "another")
    assert await sh(await bot.thread(), "cat build/twin") == "one"
    await until(lambda: not any(spare.exists() for spare in damaged))


async def test_spares_go_when_the_repository_is_no_longer_used(bot, data_dir):
    await bot.thread()
    await bot.stocked()
    [used] = data_dir.glob("environments/*/spares/used")
    os.utime(used, (0, 0))
    await until(lambda: not list(used.parent.glob("*-*")))


async def test_threads_do_without_spares_that_lie_on_another_mount(bot, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    await bot.thread()
    await bot.stocked()
    monkeypatch.setattr(Checkpointer, "take_spare", refuse)
    assert await sh(await bot.thread(), "cat build/twin") == "one"
    await until(lambda: not bot.ready())


async def test_spares_give_up_their_room_one_by_one(bot):
    await bot.thread()
    await bot.stocked()
    assert [await bot.workspaces.discard_spare() for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize(
    ("size", "held", "free", "fits"),
    [(10, 0, 40, True), (10, 0, 39, False), (10, 3, 130, True), (10, 3, 129, False)],
)
def test_spares_take_at_most_a_quarter_of_the_free_room(size, held, free, fits):
    assert spares.fits(size, held, DiskSpace(free, 1000, is_low=False, is_short=False)) == fits
    assert not spares.fits(size, held, DiskSpace(free, 1000, is_low=False, is_short=True))


@pytest.mark.parametrize(
    ("setup", "pushed"),
    [("echo made > generated", {}), ("mkdir build; echo made > build/out", {".gitignore": ""})],
)
async def test_what_setup_left_is_in_no_diff_of_a_thread_that_got_a_spare(bot, push, setup, pushed):
    await bot.thread(setup=setup)
    await bot.stocked()
    push(pushed)
    workspace = await bot.thread(setup=setup)
    await sh(workspace, "echo mine > mine")
    diff = await workspace.diff(None, (await workspace.snapshot(None)).tree)
    assert [file.path for file in diff.files] == ["mine"]
