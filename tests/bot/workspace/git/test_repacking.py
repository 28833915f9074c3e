"""Repacking a mirror and its checkpoint store."""

import fcntl
import os
import random
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import anyio
import pytest

from bot.workspace.git import repacking, repair
from bot.workspace.git.mirror import Mirror
from bot.workspace.git.repacking import MIN_MERGED, ObjectFile, choose_to_merge
from bot.workspace.inside.worker import store as worker_store
from tests.bot.workspace.fixtures import DESCRIBE, Repository, save, sh, until
from tests.bot.workspace.upstream import head, library, link
from tests.disks import Disk, needs_loop_devices

pytestmark = pytest.mark.usefixtures("user_config")


class Killed(BaseException):
    """Stands in for the end of the process."""


@pytest.fixture
async def mirror(workspaces, source):
    source.commit({"large": random.Random(0).randbytes(100_000)})
    await workspaces.fetch(source.url, None)
    return workspaces.mirror(source.url)


def bare(mirror):
    return Repository(mirror.objects.parent)


def packs(repository):
    return set(repository.path.glob("objects/pack/*.pack"))


def contents(repository):
    command = ["git", f"--git-dir={repository.path}", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, check=True, capture_output=True).stdout


def add_packs(repository, number=MIN_MERGED):
    """Add packs of one unreachable blob each, and return the blobs' ids."""
    blobs = [os.urandom(100) for _ in range(number)]
    stream = b"".join(b"blob\ndata 100\n%s\ncheckpoint\n" % blob for blob in blobs)
    command = ["git", "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet"]
    subprocess.run(command, cwd=repository.path, input=stream, check=True, capture_output=True)
    return [worker_store.blob_id(blob) for blob in blobs]


def create_store(mirror):
    """Make the repository-wide store with the files that the worker gives it."""
    for folder in ("refs/checkpoints", "objects/pack", "objects/info"):
        (mirror.prepared / folder).mkdir(parents=True)
    for name, text in worker_store._repository_files("/prepared").items():
        (mirror.prepared / name).write_text(text)
    store = Repository(mirror.prepared)
    [pinned, *_] = add_packs(store)
    (store.path / "refs/checkpoints" / pinned).write_text(f"{pinned}\n")
    return store


@contextmanager
def holding(path):
    descriptor = os.open(path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        os.close(descriptor)


@contextmanager
def watching_checks(monkeypatch, tmp_path):
    """Yield a list of the files that a repair verifies, and fail if it walks the history."""
    verified, is_intact, trace = [], repair.is_intact, tmp_path / "checks"
    trace.write_text("")
    with monkeypatch.context() as patch:
        patch.setattr(repair, "is_intact", lambda path: verified.append(path) or is_intact(path))
        patch.setenv("GIT_TRACE", str(trace))
        yield verified
    assert "rev-list" not in trace.read_text()


async def test_every_object_is_kept_and_the_large_pack_is_left_alone(mirror, source, tmp_path):
    [large] = packs(bare(mirror))
    link(source, "lib", "../lib", head(library(tmp_path / "lib")))
    assert (await mirror.extras((await mirror.fetch(None)).commit, ())).submodules
    for number in range(3):  # commits that a forced push drops, and that no thread has pinned
        source.commit({"app.py": str(number)})
        await mirror.refresh()
        source.git("reset", "--hard", "HEAD~")
    await mirror.refresh()
    add_packs(bare(mirror), 3)
    bare(mirror).git("hash-object", "-w", str(source.path / ".git/HEAD"))
    before = contents(bare(mirror))

    await mirror.repack()
    assert contents(bare(mirror)) == before
    assert len(packs(bare(mirror))) == 2 and large.exists()
    assert not list(mirror.objects.glob("??/*"))
    bare(mirror).git("fsck", "--full")


async def test_a_shallow_mirror_is_repacked(workspaces, source, tmp_path):
    source.commit({"app.py": "two"})
    source.git("clone", "--depth=1", source.path.as_uri(), str(tmp_path / "shallow"))
    shallow, mirror = Repository(tmp_path / "shallow"), workspaces.mirror(str(tmp_path / "shallow"))
    for number in range(MIN_MERGED):
        shallow.commit({"app.py": str(number)})
        await mirror.fetch(None)
    before = contents(bare(mirror))

    await mirror.repack()
    assert (contents(bare(mirror)), len(packs(bare(mirror)))) == (before, 1)
    bare(mirror).git("fsck", "--full")


async def test_a_checkpoint_store_is_repacked_and_cleared_of_leftovers(mirror):
    store = create_store(mirror)
    before = contents(store)
    leftovers = [store.path / "objects/pack" / name for name in ("tmp_pack_1", "pack-1.idx")]
    for path in leftovers:
        path.touch()

    await mirror.repack()
    assert (contents(store), len(packs(store))) == (before, 1)
    assert not any(path.exists() for path in leftovers)


async def test_a_running_git_and_an_earlier_checkpoint_still_find_their_objects(
    mirror, source, open_branch
):
    source.commit({"app.py": "two"})
    workspace = await open_branch("trunk")
    [blob, *_] = add_packs(bare(mirror))
    script = """
        mkfifo /tmp/ask /tmp/told; git cat-file --batch-check <> /tmp/ask 1<> /tmp/told 2>&1 &
        echo HEAD:large > /tmp/ask; head -1 /tmp/told
    """
    assert "blob 100000" in await sh(workspace, script)
    files, checkpoint = await sh(workspace, DESCRIBE), await save(workspace)

    await mirror.repack()
    assert len(packs(bare(mirror))) == 2
    assert await sh(workspace, f"echo {blob} > /tmp/ask; head -1 /tmp/told") == f"{blob} blob 100"
    assert await sh(await open_branch("fork", checkpoint), DESCRIBE) == files


async def test_the_next_check_has_nothing_to_verify(
    mirror, source, data_dir, monkeypatch, tmp_path
):
    add_packs(bare(mirror))
    await mirror.fetch(None)
    await mirror.repack()
    assert len(packs(bare(mirror))) == 2
    with watching_checks(monkeypatch, tmp_path) as verified:
        await Mirror(data_dir / "mirrors", source.url).fetch(None)
    assert verified == []


async def test_a_repack_does_not_hide_a_lost_pack(mirror):
    [large] = packs(bare(mirror))
    add_packs(bare(mirror))
    for path in large.parent.glob(f"{large.stem}.*"):
        path.unlink()
    await mirror.repack()
    await mirror.fetch(None)
    bare(mirror).git("fsck", "--full")


async def test_a_kill_at_any_step_loses_nothing_and_looks_like_no_damage(
    mirror, source, data_dir, monkeypatch, tmp_path, caplog
):
    [large] = packs(bare(mirror))
    monkeypatch.setattr(repacking, "MIN_MERGED", 2)

    def dying(action, steps, last):
        def act(path, target):
            is_shared = mirror.objects in (*path.parents, *target.parents)
            if (is_shared or path.name == "verified.draft") and next(steps) == last:
                raise Killed
            return action(path, target)

        return act

    for last in count():
        add_packs(bare(mirror), 2)
        await mirror.fetch(None)
        before, steps = contents(bare(mirror)), count()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying(Path.replace, steps, last))
            try:
                await mirror.repack()
                break
            except Killed:
                assert contents(bare(mirror)) == before
        restarted = Mirror(data_dir / "mirrors", source.url)
        with watching_checks(monkeypatch, tmp_path) as verified:
            await restarted.fetch(None)
        assert large not in verified
        await restarted.repack()
        assert contents(bare(mirror)) == before
    assert last >= 7  # two files move in, the record is written, and four files go
    assert "damaged" not in caplog.text


@needs_loop_devices
@pytest.mark.parametrize("journal_written", [True, False])
async def test_a_power_cut_after_a_repack_loses_nothing(source, tmp_path, journal_written):
    with Disk(tmp_path / "disk", 32) as disk:
        mirror = Mirror(disk.path / "mirrors", source.url)
        await mirror.fetch(None)
        add_packs(bare(mirror))
        repositories = bare(mirror), create_store(mirror)
        before = [*map(contents, repositories)]
        disk.sync()
        await mirror.repack()
        assert all(len(packs(each)) <= 2 for each in repositories)
        disk.cut_power(journal_written=journal_written)
        disk.mount_again()
        assert [*map(contents, repositories)] == before


@pytest.mark.parametrize("suffix", [".pack", ".idx"])
async def test_a_damaged_pack_is_left_for_the_repair(mirror, suffix):
    [large] = packs(bare(mirror))
    add_packs(bare(mirror))
    damaged = min(packs(bare(mirror)) - {large}).with_suffix(suffix)
    data = damaged.read_bytes()
    damaged.unlink()
    damaged.write_bytes(data[:-50] + bytes([data[-50] ^ 1]) + data[-49:])

    await mirror.repack()
    assert damaged.exists() and len(packs(bare(mirror))) == 3


async def test_nothing_is_deleted_if_git_leaves_an_object_out(mirror, program, caplog):
    add_packs(bare(mirror))
    before = packs(bare(mirror))
    real = subprocess.check_output(["which", "git"], text=True).strip()
    program("git", f'case "$*" in *cat-file*) {real} "$@" | sed 1d;; *) exec {real} "$@";; esac')
    for _ in range(2):
        await mirror.repack()
    assert packs(bare(mirror)) == before
    assert caplog.text.count("git left objects out") == 1


async def test_a_backup_puts_the_repack_off(mirror, data_dir):
    add_packs(bare(mirror))
    before = packs(bare(mirror))
    (lock := data_dir / "mirrors/packs.lock").touch()
    with holding(lock):
        await mirror.repack()
    assert packs(bare(mirror)) == before
    await mirror.repack()
    assert len(packs(bare(mirror))) == 2


async def test_a_repack_waits_for_the_stores_writer_and_delays_no_fetch(mirror, source):
    store = create_store(mirror)
    async with anyio.create_task_group() as group:
        with holding(store.path):
            group.start_soon(mirror.repack)
            await until(lambda: list(bare(mirror).path.glob("repack-scratch.git/pack-*.idx")))
            pushed = source.commit({})
            assert (await mirror.fetch(None)).commit == pushed
            add_packs(store, 1)
            before = contents(store)
            assert len(packs(store)) == MIN_MERGED + 1
    assert (contents(store), len(packs(store))) == (before, 2)


async def test_with_little_to_merge_no_process_starts(mirror, data_dir, monkeypatch):
    add_packs(bare(mirror), MIN_MERGED - 1)
    before = packs(bare(mirror))
    monkeypatch.delattr(anyio, "open_process")
    await mirror.repack()
    await Mirror(data_dir / "mirrors", "https://example.com/never-fetched").repack()
    assert packs(bare(mirror)) == before


async def test_the_scratch_of_a_killed_repack_is_deleted(mirror):
    (scratch := bare(mirror).path / "repack-scratch.git").mkdir()
    (scratch / "tmp_pack_1").touch()
    await mirror.repack()
    assert not scratch.exists()


async def test_only_the_pins_that_keep_a_commit_reachable_stay(mirror, source):
    dropped = source.commit({"app.py": "dropped"})
    await mirror.fetch(None)
    source.git("reset", "--hard", "HEAD~")
    for _ in range(2):
        newest = source.commit({})
        await mirror.fetch(None)
    add_packs(bare(mirror))
    await mirror.repack()
    assert {path.name for path in bare(mirror).path.glob("refs/bases/*")} == {dropped, newest}


def test_few_packs_remain_and_little_is_copied_again():
    sizes, first = random.Random(0), ObjectFile(10**8, Path("first"))
    files, added, copied = {first}, 0, 0
    for number in range(1500):
        size = int(10 ** sizes.uniform(2, 5))
        files.add(ObjectFile(size, Path(f"fetched-{number}")))
        added += size
        if chosen := choose_to_merge(files, 10**10):
            total = sum(file.size for file in chosen)
            files = files.difference(chosen) | {ObjectFile(total, Path(f"merged-{number}"))}
            copied += total
        assert len(files) < 20
    assert first in files and copied < 10 * added


def test_a_merge_stays_within_its_room():
    files = [ObjectFile(100, Path(str(number))) for number in range(20)]
    assert len(choose_to_merge(files, 1050)) == 10
    assert choose_to_merge(files, 300) == []
