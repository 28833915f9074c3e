"""Sweeping the shared store, with real checkpoints."""

import fcntl
import os
import shutil
from contextlib import asynccontextmanager

import anyio
import pytest

from bot.problem import Problem
from bot.workspace.api import SessionNeeds
from bot.workspace.git.repacking import SCRATCH
from bot.workspace.local import LocalWorkspaces
from tests.bot.workspace.fixtures import DESCRIBE, Repository, save, sh, until
from tests.bot.workspace.shared_store import SIZE, is_awaited, shared, shared_packs, write


class Sessions:
    """Sessions with one checkpoint each. `needs` is what their logs would say."""

    def __init__(self, workspaces, thread, data_dir):
        self.needs, self.storage = {}, workspaces.storage()
        self._workspaces, self._thread, self._data_dir = workspaces, thread, data_dir
        self._saved = {}

    async def add(self, command, setup=None):
        workspace = await self._thread(setup)
        await sh(workspace, command)
        return await self.save(workspace)

    async def save(self, workspace):
        session, files = workspace.spec.owner.session, await sh(workspace, DESCRIBE)
        await workspace.close()
        checkpoint = await save(workspace)
        self.needs[session] = SessionNeeds(frozenset([workspace.spec.url]), frozenset([checkpoint]))
        self._saved[session] = workspace, checkpoint, files
        return session

    async def delete(self, session):
        await self._workspaces.delete_session(session)
        del self.needs[session]

    async def sweep(self, **options):
        return await self.storage.sweep(self.storage.repositories(), self.needs, **options)

    async def check_exact(self, session):
        workspace, checkpoint, files = self._saved[session]
        fork = await self._thread(None, of=workspace, origin=checkpoint)
        assert await sh(fork, DESCRIBE) == files

    def store(self, session):
        return self._data_dir / "checkpoints" / f"{session}.git"

    @asynccontextmanager
    async def sweeping(self):
        """Run the block while a sweep has marked, and waits for a checkpoint to end."""
        [objects] = self._data_dir.glob("mirrors/*/prepared/objects")
        checkpoint = os.open(objects, os.O_RDONLY)
        fcntl.flock(checkpoint, fcntl.LOCK_SH)
        async with anyio.create_task_group() as tasks:
            try:
                tasks.start_soon(self.sweep)
                await until(lambda: is_awaited(objects))
                yield tasks
            finally:
                if tasks.cancel_scope.cancel_called:
                    with anyio.CancelScope(shield=True):
                        await until(lambda: not is_awaited(objects))
                os.close(checkpoint)


@pytest.fixture
def sessions(workspaces, thread, data_dir):
    return Sessions(workspaces, thread, data_dir)


@pytest.fixture
async def survivor(sessions):
    """A session that uses `common`, which a deleted one stored in one pack with `private`."""
    first = await sessions.add(write("common", "private"))
    second = await sessions.add(write("common"))
    await sessions.delete(first)
    return second


async def test_only_packs_with_dead_blobs_are_rewritten(sessions, data_dir):
    untouched = await sessions.add(write("other"))
    [pack] = shared_packs(data_dir)
    inode = pack.stat().st_ino
    first = await sessions.add(write("common", "private"))
    second = await sessions.add(write("common"))
    assert (await sessions.sweep()).size == 0

    preview = await sessions.sweep(preview=[first])
    assert SIZE < preview.size < 1.1 * SIZE and shared(data_dir, "private")
    await sessions.delete(first)
    assert await sessions.sweep() == preview
    assert shared(data_dir, "common", "private", "other") == ["common", "other"]
    assert pack.stat().st_ino == inode
    for session in (untouched, second):
        await sessions.check_exact(session)
        await sessions.delete(session)
    await sessions.sweep()
    assert not list(data_dir.glob("mirrors/*/prepared/objects/pack/*"))


async def test_a_dead_blob_stays_if_a_checkpoint_takes_it_up_during_the_sweep(sessions, data_dir):
    first = await sessions.add(write("common", "revived", "private"))
    second = await sessions.add(write("common"))
    await sessions.delete(first)
    async with sessions.sweeping():
        late = await sessions.add(write("revived"))
    assert shared(data_dir, "common", "revived", "private") == ["common", "revived"]
    await sessions.check_exact(second)
    await sessions.check_exact(late)


async def test_what_killed_writers_left_loses_nothing_and_is_cleared(sessions, survivor, data_dir):
    async with sessions.sweeping() as tasks:
        tasks.cancel_scope.cancel()
    [drafts] = data_dir.glob("mirrors/*/prepared/drafts")
    await sessions.check_exact(survivor)

    # These are a sweep's new pack beside the old one, and what checkpoints and a repack leave.
    packs = drafts.with_name("objects") / "pack"
    for path in drafts.glob("*/pack-*"):
        shutil.copy(path, packs)
    (packs / "tmp_pack_x").write_text("half")
    before = shared_packs(data_dir)
    await sessions.delete(await sessions.add(write("unindexed")))
    [unindexed] = {*shared_packs(data_dir)} - {*before}
    unindexed.with_suffix(".idx").unlink()
    (packs / "pack-gone.idx").write_text("alone")
    repacked = shutil.copytree(packs, drafts.parents[1] / SCRATCH)

    assert (await sessions.sweep()).troubles == ()
    assert shared(data_dir, "common", "private", "unindexed") == ["common"]
    assert len(list(packs.iterdir())) == 2 * len(shared_packs(data_dir))
    assert not (drafts.exists() or repacked.exists())
    await sessions.check_exact(survivor)


async def test_a_session_keeps_its_content_with_only_its_log_or_only_its_pins(
    sessions, survivor, data_dir
):
    without_log = await sessions.add(write("pinned"))
    del sessions.needs[without_log]
    shutil.rmtree(sessions.store(survivor) / "refs/checkpoints")
    (sessions.store(survivor) / "HEAD").write_text("")
    assert (await sessions.sweep()).troubles == ()
    assert shared(data_dir, "common", "private", "pinned") == ["common", "pinned"]


async def test_nothing_is_freed_while_a_checkpoint_cannot_be_read(sessions, survivor, data_dir):
    damaged = await sessions.add("echo small > note")
    shutil.rmtree(sessions.store(damaged) / "objects/pack")
    freed = await sessions.sweep()
    assert freed.size == 0 and damaged in freed.troubles[0] and shared(data_dir, "private")
    await sessions.delete(damaged)
    assert (await sessions.sweep()).troubles == () and not shared(data_dir, "private")


async def test_a_pack_that_cannot_be_copied_stays(sessions, survivor, data_dir):
    pack = max(shared_packs(data_dir), key=lambda path: path.stat().st_size)
    content = bytearray(pack.read_bytes())
    content[SIZE // 2] ^= 1  # in `common`, which is stored before `private`
    pack.chmod(0o600)
    pack.write_bytes(content)
    assert "could not be freed" in (await sessions.sweep()).troubles[0]
    assert pack.read_bytes() == content


@pytest.mark.parametrize("is_known", [True, False])
async def test_another_repository_keeps_its_own(
    sessions, survivor, workspaces, open_workspace, data_dir, tmp_path, is_known
):
    other = Repository.create(tmp_path / "other")
    other.commit({"file": "text"})
    start = await workspaces.fetch(other.url, None)
    workspace = await open_workspace(workspaces, "elsewhere", "trunk", other.url, start)
    await sh(workspace, write("foreign"))
    await sessions.save(workspace)
    if not is_known:
        sessions.needs["elsewhere"] = None
    assert (await sessions.sweep()).troubles == ()
    assert shared(data_dir, "common", "private", "foreign") == ["common", "foreign"]


async def test_a_past_environment_goes_with_its_last_session(sessions, data_dir):
    old = await sessions.add("true", setup=write("past"))
    await sessions.delete(await sessions.add("true", setup=write("present")))
    await sessions.sweep()
    await sessions.check_exact(old)
    await sessions.delete(old)
    await sessions.sweep()
    assert shared(data_dir, "past", "present") == ["present"]
    assert len(list(data_dir.glob("mirrors/*/prepared/refs/checkpoints/*"))) == 1
    await sessions.check_exact(await sessions.add("test -f present", setup=write("present")))


async def test_an_environment_stays_for_a_session_that_is_starting_from_it(
    sessions, thread, push, barrier, data_dir
):
    setup = f"if [ -f package.json ]; then {barrier.command}; else {write('past')}; fi"
    push({"package.json": "{}"}, "feature")
    starting = await thread(setup, "feature", allow_hosts=[barrier.host])
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(starting.fill)
        await until(lambda: barrier.arrivals)
        await sessions.add("true", setup=write("present"))
        await sessions.sweep()
        barrier.lifted.set()
    assert shared(data_dir, "past")
    await sessions.check_exact(await sessions.save(starting))


async def test_an_environment_stays_between_its_pin_and_its_result(sessions, data_dir):
    await sessions.delete(await sessions.add("true", setup=write("built")))
    [result] = data_dir.glob("environments/*/result.json")
    result.unlink()
    with result.with_name("lock").open() as building:
        fcntl.flock(building, fcntl.LOCK_EX)
        await sessions.sweep()
        assert shared(data_dir, "built")
    await sessions.sweep()
    assert not shared(data_dir, "built")


async def test_a_repository_stays_after_its_path_has_become_a_link(sessions, source):
    await sessions.add("true")
    moved = source.path.rename(source.path.with_name("moved"))
    source.path.symlink_to(moved)
    restarted = LocalWorkspaces(sessions.storage.data_dir)
    await restarted.fetch(str(moved), None)
    _, unknown = restarted.storage().unused(sessions.needs, [str(moved)])
    assert unknown == [*sessions.needs]


async def test_a_repository_stays_while_it_may_be_in_use(sessions, workspaces, source, data_dir):
    session = await sessions.add("true", setup="true")
    storage, needs = sessions.storage, dict(sessions.needs)
    [repository] = storage.repositories()
    await sessions.delete(session)
    for needed in (needs, {"starting": None}):
        with pytest.raises(Problem, match="is in use"):
            await storage.delete_repository(repository, needed.copy)
    with (data_dir / f"mirrors/{repository}.lock").open() as fetching:
        fcntl.flock(fetching, fcntl.LOCK_EX)
        with pytest.raises(Problem, match="is in use"):
            await storage.delete_repository(repository, dict)

    start = await workspaces.fetch(source.url, None)
    await storage.delete_repository(repository, dict)
    assert not list(data_dir.glob(f"*/{repository}*"))
    assert await workspaces.fetch(source.url, None) == start  # in a process that knew the old one
