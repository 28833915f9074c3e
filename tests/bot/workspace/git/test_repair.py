"""A mirror that a power cut or a bad disk has damaged."""

import os
import random
import shutil
from pathlib import Path

import pytest

from bot.problem import Problem
from bot.workspace.api import StartPoint
from bot.workspace.git.mirror import Mirror
from bot.workspace.local import LocalWorkspaces
from tests.bot.workspace.fixtures import Repository, sh

DAMAGE = {
    "empty": lambda data: b"",
    "zeroed": lambda data: bytes(len(data) or 41),
    "garbled": lambda data: b"\xff\xfenonsense\n",
    "halved": lambda data: data[: len(data) // 2],
    "holed": lambda data: data[: len(data) // 2] + bytes(8) + data[len(data) // 2 + 8 :],
    "gone": None,
}
SMALL_FILES = ["refs/heads/main", "refs/tags/v1", "refs/bases/*", "HEAD", "config", "last-fetch"]
CASES = [
    *((files, how) for files in SMALL_FILES for how in ("empty", "garbled")),
    *(("objects/pack/*.pack", how) for how in DAMAGE),
    *(("objects/pack/*.idx", how) for how in ("empty", "holed", "gone")),
    ("**/*", "empty"),
    ("**/*", "zeroed"),
]


def damage(paths, how):
    paths = [path for path in paths if path.is_file()]
    assert paths
    for path in paths:
        data = path.read_bytes()
        path.unlink()
        if DAMAGE[how]:
            path.write_bytes(DAMAGE[how](data))


def mirror_in(data_dir):
    return Repository(next(data_dir.glob("mirrors/*.git")))


def assert_intact(mirror, *commits):
    mirror.git("--git-dir=.", "fsck", "--full")
    mirror.git("--git-dir=.", "rev-list", "--objects", "--all", *commits)


@pytest.fixture
async def mirror(workspaces, source, data_dir):
    """It has two packs, a tag and two bases."""
    source.git("tag", "--annotate", "--message=One", "v1")
    await workspaces.fetch(source.url, "main")
    source.commit({"lib.py": "two"})
    await workspaces.fetch(source.url, "main")
    return mirror_in(data_dir)


@pytest.mark.parametrize(("files", "how"), CASES)
async def test_a_thread_starts_on_a_damaged_mirror(mirror, source, data_dir, files, how):
    damage(mirror.path.glob(files), how)
    commit = source.commit({"app.py": "three"})
    assert await LocalWorkspaces(data_dir).fetch(source.url, None) == StartPoint(commit, "main")
    assert_intact(mirror, "v1")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("packed-refs", b"\0" * 46),
        ("packed-refs", b"# pack-refs with: peeled fully-peeled sorted \n0123"),
        ("packed-refs", b"1" * 40 + b" refs/heads/old\n"),
        ("refs/heads/main", b"1" * 40 + b"\n"),
        ("refs/pull/3/head", b""),
        ("refs/submodules/0123/pinned/" + "1" * 40, b""),
        ("shallow", b""),
        ("shallow", b"\0" * 41),
        ("config.lock", b""),
        ("objects/pack/pack-" + "1" * 40 + ".idx", b""),
        ("objects/pack/pack-" + "1" * 40 + ".pack", b"PACK"),
    ],
)
async def test_stray_files_are_cleared_while_the_bot_runs(
    mirror, workspaces, source, name, content
):
    (mirror.path / name).parent.mkdir(parents=True, exist_ok=True)
    (mirror.path / name).write_bytes(content)
    start = await workspaces.fetch(source.url, "main")
    assert start.commit == source.git("rev-parse", "HEAD")
    assert_intact(mirror)
    assert mirror.git("rev-parse", "--is-shallow-repository") == "false"


@pytest.mark.parametrize("how", ["empty", "halved"])
async def test_a_torn_loose_object_is_fetched_again(mirror, workspaces, source, how):
    kept = mirror.git("hash-object", "-w", str(source.path / ".git/HEAD"))
    commit = source.commit({"app.py": "three"})
    blob = mirror.git("hash-object", "-w", str(source.path / "app.py"))
    damage([mirror.path / "objects" / blob[:2] / blob[2:]], how)
    await workspaces.fetch(source.url, "main")
    assert_intact(mirror, commit, kept)


async def test_an_old_pack_that_is_gone_is_fetched_again(workspaces, source, data_dir):
    await workspaces.fetch(source.url, "main")
    mirror = mirror_in(data_dir)
    first_pack = list(mirror.path.glob("objects/pack/*"))
    source.commit({"lib.py": "two"})
    await workspaces.fetch(source.url, "main")
    shutil.rmtree(mirror.path / "refs/bases")  # so that every ref still finds its commit
    damage(first_pack, "gone")
    await workspaces.fetch(source.url, "main")
    assert_intact(mirror)


@pytest.mark.parametrize("how", ["holed", "halved"])
async def test_good_objects_that_the_remote_has_lost_are_kept(workspaces, source, data_dir, how):
    noise = {f"noise/{n:02}": random.Random(n).randbytes(10_000) for n in range(20)}
    commit = source.commit(noise)
    await workspaces.fetch(source.url, "main")
    source.git("reset", "--hard", "HEAD~")
    source.git("reflog", "expire", "--expire=now", "--all")
    source.git("gc", "--prune=now")
    damage(mirror_in(data_dir).path.glob("objects/pack/*.pack"), how)

    await workspaces.fetch(source.url, "main")
    assert_intact(mirror_in(data_dir))
    reader = Mirror(data_dir / "mirrors", source.url)
    kept = [name for name, data in noise.items() if await reader.read(commit, name) == data]
    assert len(kept) == {"holed": 19, "halved": 9}[how]


async def test_a_base_that_no_branch_holds_is_fetched_again(mirror, workspaces, source):
    base = source.git("rev-parse", "HEAD")
    source.git("update-ref", "refs/pull/1/head", base)
    source.git("reset", "--hard", "HEAD~")
    damage(mirror.path.glob("objects/pack/*"), "empty")
    await workspaces.fetch(source.url, "main")
    assert_intact(mirror, f"refs/bases/{base}")


async def test_a_repair_goes_on_once_the_remote_is_back(mirror, workspaces, source, tmp_path):
    damage(mirror.path.glob("objects/pack/*"), "empty")
    source.path.rename(tmp_path / "away")
    with pytest.raises(Problem, match="Cannot fetch"):
        await workspaces.fetch(source.url, "main")
    (tmp_path / "away").rename(source.path)
    await workspaces.fetch(source.url, "main")
    assert_intact(mirror, "v1")


@pytest.mark.parametrize("how", ["empty", "garbled", "gone"])
async def test_a_shallow_mirror_gets_its_boundary_back(workspaces, source, data_dir, tmp_path, how):
    commit = source.commit({"app.py": "two"})
    url = str(tmp_path / "shallow")
    source.git("clone", "--depth=1", source.path.as_uri(), url)
    await workspaces.fetch(url, "main")
    damage([mirror_in(data_dir).path / "shallow"], how)
    await workspaces.fetch(url, "main")
    assert mirror_in(data_dir).git("rev-list", "main") == commit


async def test_a_half_made_mirror_gives_a_working_clone(mirror, open_branch, data_dir):
    for name in ("refs", "objects"):
        shutil.rmtree(mirror.path / name)
    damage(mirror.path.iterdir(), "empty")
    workspace = await open_branch("trunk", within=LocalWorkspaces(data_dir))
    assert await sh(workspace, "git fsck; git status -sb; cat lib.py") == (
        "## main...origin/main\ntwo"
    )


async def test_old_threads_get_a_repair_without_a_new_start(mirror, source, data_dir):
    damage(mirror.path.glob("objects/pack/*"), "halved")
    await Mirror(data_dir / "mirrors", source.url).repair()
    assert_intact(mirror, "main", "v1")


async def test_a_fetch_is_synced_and_an_idle_one_costs_no_sync(
    mirror, workspaces, source, tmp_path, monkeypatch
):
    """Git counts its syncs in a trace, and the operator's own settings cannot turn them off."""
    (tmp_path / "gitconfig").write_text("[core]\nfsync = none\nfsyncMethod = writeout-only\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_TRACE2_PERF", str(trace := tmp_path / "trace"))
    await workspaces.fetch(source.url, "main")
    assert "hardware-flush" not in trace.read_text()
    source.commit({"app.py": "three"})
    await workspaces.fetch(source.url, "main")
    synced = {line for line in trace.read_text().splitlines() if "hardware-flush" in line}
    assert len(synced) == 3  # by index-pack, fetch and update-ref


@pytest.mark.parametrize(
    ("files", "how"),
    [
        ("refs/heads/main", "empty"),
        ("refs/heads/main", "gone"),
        ("refs/tags/v1", "empty"),
        ("last-fetch", "empty"),
        ("last-fetch", "gone"),
    ],
)
async def test_an_old_thread_gets_lost_refs_back(mirror, source, data_dir, files, how):
    damage(mirror.path.glob(files), how)
    restarted = Mirror(data_dir / "mirrors", source.url)
    await restarted.repair()
    assert await restarted.default() == StartPoint(source.git("rev-parse", "HEAD"), "main")
    assert_intact(mirror, "v1")


async def test_an_old_thread_does_not_ask_a_failing_remote_at_every_step(
    mirror, source, data_dir, tmp_path, monkeypatch
):
    damage(mirror.path.glob("refs/tags/v1"), "empty")
    source.path.rename(tmp_path / "away")
    monkeypatch.setenv("GIT_TRACE", str(trace := tmp_path / "trace"))
    restarted = Mirror(data_dir / "mirrors", source.url)
    for _ in range(3):
        await restarted.repair()
    assert trace.read_text().count("git ls-remote") == 1
    (tmp_path / "away").rename(source.path)
    await Mirror(data_dir / "mirrors", source.url).repair()
    assert_intact(mirror, "v1")


async def test_the_refs_of_a_first_clone_are_synced(workspaces, source, data_dir, monkeypatch):
    synced, fsync = [], os.fsync

    def record(descriptor):
        synced.append(Path(f"/proc/self/fd/{descriptor}").readlink())
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    await workspaces.fetch(source.url, None)
    main, stamp = (mirror_in(data_dir).path / name for name in ("refs/heads/main", "last-fetch"))
    assert {main, main.parent} <= set(synced[: synced.index(stamp)])
