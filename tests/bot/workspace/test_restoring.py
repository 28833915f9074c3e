"""A restore rewrites only what differs, and a checkpoint only what has changed."""

import fcntl
import marshal
import os

import anyio
import pytest

from bot.problem import Problem
from bot.workspace import checkpointer
from bot.workspace.inside.worker import store
from bot.workspace.inside.worker.stat_cache import FolderStatus
from tests.bot.workspace.fixtures import DESCRIBE, save, sh, stored

INODES = "find . -type f -printf '%p %i %C@\\n' | sort"
BIND = "python3 -c \"import socket; socket.socket(socket.AF_UNIX).bind('{}')\""


@pytest.fixture
def undo(open_branch):
    async def undo(workspace, checkpoint):
        await workspace.close()
        await save(workspace)
        undone = await open_branch(f"{workspace.spec.folder}-undone", checkpoint)
        await undone.take_over(workspace.spec.folder)
        return undone

    return undo


@pytest.fixture
def workers(workspaces):
    """The list of the workers that have been started."""
    started, launch = [], workspaces.launcher.launch

    async def counting(spec):
        started.extend([spec] if spec.program == "worker" else [])
        return await launch(spec)

    workspaces.launcher.launch = counting
    return started


async def test_an_undo_leaves_alone_every_file_that_is_the_same(workspace, undo):
    await sh(workspace, "mkdir -p build/a build/b; echo a > build/a/a; echo b | tee build/b/{b,c}")
    earlier, described = await save(workspace), await sh(workspace, DESCRIBE)
    before = set((await sh(workspace, INODES)).splitlines())
    await sh(workspace, "echo more >> build/b/b; echo new > build/b/new")

    undone = await undo(workspace, earlier)
    assert await sh(undone, DESCRIBE) == described
    rewritten = set((await sh(undone, INODES)).splitlines()) - before
    assert [row.split()[0] for row in rewritten] == ["./build/b/b"]
    assert await save(undone) == earlier


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("mkdir a; echo 1 > a/f", "rm -r a; ln -s /usr a"),
        ("ln -s /usr a", "rm a; mkdir -p a/bin; echo 1 > a/bin/f"),
        ("mkdir a z; echo 1 > a/f; ln a/f z/f", "cp -p z/f z/g; mv z/g z/f"),
        ("mkdir a z; echo 1 > a/f; cp -p a/f z/f", "ln -f a/f z/f"),
        ("mkdir a z; echo 1 > a/f; ln a/f z/f", "chmod 600 a/f; echo 2 >> z/f"),
        ("mkdir m z; echo 1 > m/f; ln m/f z/f", "mv z a"),
        ("mkdir m z; echo 1 > m/f; ln m/f z/f", "mkdir a; ln m/f a/f; rm -r m"),
        ("mkdir -p a/b; echo 1 > a/b/f", "echo 2 > a/b/f; chmod 0 a/b/f a/b; chmod 500 a ~"),
        ("mkdir -p a/b", BIND.format("a/b/socket")),
    ],
)
async def test_an_undo_and_its_reverse_are_exact_and_so_is_what_follows(
    workspace, open_branch, undo, earlier, later
):
    await sh(workspace, f"{earlier}; sleep 0.02")
    first, described = await save(workspace), await sh(workspace, DESCRIBE)
    await sh(workspace, f"{later}; sleep 0.02")
    second = await save(workspace)

    undone = await undo(workspace, first)
    assert not (workspace.folders.root / "workspace").exists(), "the old folders were reused"
    assert await sh(undone, DESCRIBE) == described
    assert await save(undone) == first
    redone = await undo(undone, second)
    await sh(redone, "true")
    assert await save(redone) == second
    (redone.folders.root / "cache/records").unlink()
    await sh(redone, "true")
    assert await save(redone) == second


@pytest.mark.parametrize("lost", ["a listing", "a file's content"])
async def test_an_undo_that_the_store_cannot_serve_leaves_the_files(workspace, undo, lost):
    await save(workspace)
    packs = workspace.folders.store / "objects/pack"
    before = set(packs.iterdir())
    await sh(workspace, "echo one > note")
    first, first_pack = await save(workspace), set(packs.iterdir()) - before
    await sh(workspace, "touch note")
    second = await save(workspace)
    await sh(workspace, "echo kept > note")
    for path in first_pack:
        path.unlink()
    with pytest.raises(Problem, match="lacks a part"):
        await undo(workspace, first if lost == "a listing" else second)
    assert (workspace.folders.root / "workspace/note").read_text() == "kept\n"


async def test_an_undo_that_is_cut_off_while_it_moves_the_folders_loses_nothing(
    workspace, open_branch, monkeypatch
):
    earlier = await save(workspace)
    await sh(workspace, "echo two > app.py; echo new > new")
    described, present = await sh(workspace, DESCRIBE), await save(workspace)
    await workspace.close()
    for moved in range(4):
        with anyio.CancelScope() as scope, monkeypatch.context() as patch:

            def move_some(source, destination, moved=moved, scope=scope):
                for name in ("workspace", "home", "cache")[:moved]:
                    (source / name).rename(destination / name)
                scope.cancel()

            patch.setattr(checkpointer, "_move_folders", move_some)
            await (await open_branch(f"undone{moved}", earlier)).take_over("trunk")
        assert scope.cancelled_caught
        restarted = await open_branch("trunk", present)
        assert await sh(restarted, DESCRIBE) == described
        assert await sh(await open_branch(f"undone{moved}", earlier), "ls") == "app.py"
        await restarted.close()
        await save(restarted)


async def test_folders_with_unsaved_work_are_not_used_up(workspace, open_branch):
    earlier = await save(workspace)
    await sh(workspace, "echo unsaved > note")
    await workspace.close()
    undone = await open_branch("undone", earlier)
    await undone.take_over("trunk")
    assert (await sh(undone, "ls"), await sh(workspace, "cat note")) == ("app.py", "unsaved")


@pytest.mark.parametrize("path", ["app.py", "new/file", "new/other"])
async def test_an_edit_from_outside_is_not_overwritten(workspace, undo, path):
    earlier = await save(workspace)
    await sh(workspace, "echo two > app.py; mkdir new; echo one > new/file; sleep 0.02")
    await save(workspace)
    edited = workspace.folders.root / "workspace" / path
    edited.write_text("by the operator")
    assert await sh(await undo(workspace, earlier), "ls; cat app.py") == "app.py\nprint('one')"
    assert edited.read_text() == "by the operator"


@pytest.mark.parametrize("has_stat_cache", [True, False])
@pytest.mark.parametrize("path", ["app.py", "new/file", "beside"])
async def test_an_edit_from_outside_that_keeps_the_size_and_the_time_is_noticed(
    workspace, undo, path, has_stat_cache
):
    await sh(workspace, "echo one > beside")
    earlier = await save(workspace)
    await sh(workspace, "echo two > app.py; mkdir new; echo one > new/file; sleep 0.02")
    await save(workspace)
    root = workspace.folders.root
    if not has_stat_cache:
        (root / "cache/records").unlink()
    edited = root / "workspace" / path
    before = edited.stat()
    edited.write_text("own\n")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await sh(await undo(workspace, earlier), "cat beside app.py") == "one\nprint('one')"
    assert edited.read_text() == "own\n"


async def test_a_mode_that_was_changed_from_outside_is_noticed(workspace, undo):
    earlier = await save(workspace)
    await sh(workspace, "echo two > app.py")
    await save(workspace)
    edited = workspace.folders.root / "workspace/app.py"
    edited.chmod(0o700)
    await undo(workspace, earlier)
    assert (edited.read_text(), edited.stat().st_mode & 0o777) == ("two\n", 0o700)


async def test_an_undo_reuses_the_folders_though_their_stat_cache_is_lost(workspace, undo):
    earlier = await save(workspace)
    await sh(workspace, "echo two > app.py; ln -s app.py link; mkfifo fifo; touch empty")
    await save(workspace)
    (workspace.folders.root / "cache/records").unlink()
    assert await sh(await undo(workspace, earlier), "ls; cat app.py") == "app.py\nprint('one')"
    assert not (workspace.folders.root / "workspace").exists()


async def test_a_checkpoint_starts_no_worker_unless_something_could_write(workers, workspace):
    await sh(workspace, "echo one > note")
    first = await save(workspace)
    workers.clear()
    await workspace.read("note", max_bytes=9)
    assert (await save(workspace), workers) == (first, [])

    await workspace.write("note", b"two")
    second = await save(workspace)
    await sh(workspace, "mkfifo /tmp/go; (cat /tmp/go; echo three > note) &")
    assert await save(workspace) == second
    with anyio.fail_after(60):
        proc = workspace.sandbox.background._proc
        await anyio.to_thread.run_sync((proc.parent / "tmp/go").write_text, "")
        while await workspace.has_background_processes():
            await anyio.sleep(0.01)
    assert len({first, second, await save(workspace)}) == 3


async def test_unchanged_folders_with_hard_links_are_not_listed_again(workspace):
    await sh(workspace, "mkdir a z; echo 1 > a/f; ln a/f z/f; sleep 0.02")
    await save(workspace)
    root = workspace.folders.root
    _, _, records, _ = marshal.loads((root / "cache/records").read_bytes())
    folder = os.open(root / "workspace", os.O_DIRECTORY)
    assert FolderStatus(os.fstat(folder), folder, records, "/workspace").listing
    os.close(folder)


async def test_a_modest_checkpoint_does_not_wait_for_another_sessions(workspace, open_branch):
    await sh(workspace, "head -c 2M /dev/urandom > built")
    shared = os.open(workspace.folders.mirror.prepared, os.O_DIRECTORY)
    fcntl.flock(shared, fcntl.LOCK_EX)
    with anyio.fail_after(120):
        fork = await open_branch("fork", await save(workspace))
    os.close(shared)
    assert await sh(fork, "cksum built") == await sh(workspace, "cksum built")


async def test_a_power_cut_before_the_first_checkpoint_of_a_repository_is_survived(workspace):
    workspace.folders.root.mkdir(parents=True)
    (workspace.folders.root / "unsynced-earlier").touch()
    assert await sh(workspace, "ls") == "app.py"


async def test_a_sparse_file_stays_sparse(workspace, open_branch, data_dir):
    script = """
    truncate -s 3G huge; truncate -s 7M small; echo end >> huge
    for at in 0 1000 1500; do echo x | dd of=small bs=4096 seek=$at conv=notrunc status=none; done
    """
    look = "stat -c '%n %s' huge small; cksum small; tail -c 5 huge | od -c"
    await sh(workspace, script)
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, look) == await sh(workspace, look)
    assert int(await sh(fork, "du -ck huge small | tail -1 | cut -f1")) < 100
    assert stored(data_dir) < 200_000


def test_the_id_of_a_hole_is_that_of_its_zeros():
    assert store.blob_id(bytes(store.CHUNK_BYTES)) == store.HOLE_ID


async def test_a_second_session_adds_little_for_the_same_packages(
    workspaces, source, open_workspace, data_dir
):
    install = """
    mkdir build; cd build
    python3 -c 'import random; [open(f"m{n}.py", "w").write(f"x = {random.Random(n).randbytes(40_000)}") for n in range(30)]'
    touch -d @$RANDOM *; python3 -m compileall -q .
    """  # noqa: E501
    sizes, start = [stored(data_dir)], await workspaces.fetch(source.url, None)
    for session in ("first", "second"):
        workspace = await open_workspace(workspaces, session, "trunk", source.url, start)
        await sh(workspace, install)
        checkpoint = await save(workspace)
        sizes.append(stored(data_dir))
    assert sizes[2] - sizes[1] < (sizes[1] - sizes[0]) / 20

    fork = await open_workspace(workspaces, "second", "fork", source.url, start, checkpoint)
    assert await sh(fork, DESCRIBE) == await sh(workspace, DESCRIBE)
