"""Folders that are synced over a real connection, with the sets of files that the bot uses."""

import os
import random
import shutil
import stat
import time
from typing import Any, Protocol

import pytest

from bot.problem import Problem
from bot.workspace.pods import file_sync
from bot.workspace.pods.encoding import Garbled
from bot.workspace.pods.file_sync import Deletion, FileHeader, receive_files, send_files
from bot.workspace.pods.rpc import CHUNK_BYTES, Channel
from bot.workspace.pods.shipping import _MIRROR, _SETUP_STATE, _SKILL, _SNAPSHOTS
from tests.bot.workspace.fixtures import Repository
from tests.bot.workspace.pods.peers import peers

OBJECT = f"objects/ab/{'c' * 38}"


class Sender(Protocol):
    async def send(self, channel: Channel[Any]) -> None: ...


async def receive(send, target, files, **options):
    """Receive from a function that gets the other end of the channel."""
    async with peers() as (bot, pod):
        pod.expose(0, Sender, type("Pod", (), {"send": staticmethod(send)}))
        async with bot.remote(0).open(Sender.send) as channel:
            await receive_files(channel, target, files, **options)
            await channel.result()


async def sync(source, target, files):
    """Return how many files were sent."""
    sizes = []
    await receive(lambda c: send_files(c, source, files), target, files, admit=sizes.append)
    return len(sizes)


def sending(*messages):
    async def send(channel):
        await channel.receive(dict)
        for message in (*messages, None):
            await channel.send(message)

    return send


def put(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def describe(folder):
    """Return the files and the links, and the folders that lead to one."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            path.lstat().st_mtime_ns,
            path.readlink() if path.is_symlink() else path.read_bytes(),
        )
        for path in folder.rglob("*")
        if not stat.S_ISDIR(path.lstat().st_mode)
    }


@pytest.fixture
def copy(tmp_path):
    (copy := Repository(tmp_path / "copy")).path.mkdir()
    copy.git("init", "--bare", "--template=")
    return copy


def assert_equal_repositories(source, copy):
    refs = ["for-each-ref", "--format=%(objectname) %(refname)"]
    assert describe(source.path / ".git/refs").keys() == describe(copy.path / "refs").keys()
    assert copy.git("rev-list", "--objects", "--all") == source.git(
        "rev-list", "--objects", "--all"
    )
    assert copy.git(*refs, "refs/heads") == source.git(*refs, "refs/heads")


async def test_a_mirror_follows_branches_that_replace_each_other_and_repacks(source, copy):
    mirror = source.path / ".git"
    for name in "a", "é/#1", "-x@y", "x.locked":
        source.git("update-ref", f"refs/heads/{name}", "HEAD")
    source.git("tag", "caf\udce9")
    for commands in (
        [],
        [("branch", "--move", "a", "a/b/c")],
        [("branch", "--move", "a/b/c", "a"), ("repack", "-d")],
        [("branch", "--delete", "é/#1"), ("repack", "-ad")],
    ):
        source.commit({"app.py": repr(commands)})
        for command in commands:
            source.git(*command)
        assert await sync(mirror, copy.path, _MIRROR)
        assert_equal_repositories(source, copy)
    assert describe(copy.path / "objects").keys() <= describe(mirror / "objects").keys()

    for private in "refs/heads/main.lock", "objects/pack/tmp_1", f"prepared/{OBJECT}", "FETCH_HEAD":
        put(mirror / private)
    assert await sync(mirror, copy.path, _MIRROR) == 0


@pytest.mark.parametrize("moment", ["first listing", "second listing", "sending"])
async def test_a_repack_during_a_sync_loses_no_object(source, copy, monkeypatch, moment):
    mirror, listdir = source.path / ".git", os.listdir
    source.git("repack", "-d")
    source.commit({"app.py": "loose"})
    await sync(mirror, copy.path, _MIRROR)
    source.commit({"app.py": "newer", "other": "file"})
    listings, repacks = iter(["first listing", "second listing"]), []

    def reach(step):
        if step == moment and not repacks:
            repacks.append(source.git("repack", "-ad"))

    def list_and_repack(path):
        names = listdir(path)
        if path == f"{mirror}/objects/pack":
            reach(next(listings, None))
        return names

    async def send(channel):
        async def repack_and_send(message):
            reach("sending")
            await Channel.send(channel, message)

        channel.send = repack_and_send
        await send_files(channel, mirror, _MIRROR)

    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", list_and_repack)
        await receive(send, copy.path, _MIRROR)
    assert repacks
    assert_equal_repositories(source, copy)


async def test_an_object_that_a_power_cut_emptied_is_sent_again(tmp_path):
    put(tmp_path / "pod" / OBJECT, b"content")
    torn = put(tmp_path / "bot" / OBJECT)
    await sync(tmp_path / "pod", tmp_path / "bot", _SNAPSHOTS)
    assert torn.read_bytes() == b"content"


@pytest.mark.parametrize("seed", range(4))
async def test_a_skill_is_equal_after_any_changes(seed, tmp_path):
    rng, names = random.Random(seed), ["a", "b", "caf\udce9", "new\nline", ".hidden"]
    source, target, outside = tmp_path / "skill", tmp_path / "copy", tmp_path / "outside"
    put(outside / "a", b"outside")
    put(source / "SKILL.md")
    untouched = describe(outside)
    for step in range(150):
        path = source.joinpath(*rng.choices(names, k=rng.randint(1, 3)))
        for parent in reversed(path.parents):
            if source in parent.parents and (parent.is_symlink() or parent.is_file()):
                parent.unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
        action = rng.choice(["write", "write", "link", "chmod", "delete"])
        if action == "chmod" and path.is_file() and not path.is_symlink():
            path.chmod(rng.choice([0o400, 0o755]))
        elif path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        if action == "write":
            path.write_bytes(rng.randbytes(rng.choice([0, 1, CHUNK_BYTES, CHUNK_BYTES + 1])))
        elif action == "link":
            path.symlink_to(rng.choice([outside, outside / "a", "../b", "caf\udce9"]))
        if action in ("write", "link"):
            os.utime(path, ns=(step, step), follow_symlinks=False)
        if step % 10 == 9:
            await sync(source, target, _SKILL)
            assert describe(target) == describe(source)
            assert all(folders or files for _, folders, files in os.walk(target))
    assert await sync(source, target, _SKILL) == 0
    assert describe(outside) == untouched


async def test_a_skills_file_that_the_bot_may_not_read_is_left_out(tmp_path, monkeypatch):
    put(tmp_path / "skill/SKILL.md")
    private, read = put(tmp_path / "skill/private"), file_sync._read

    def read_as_a_user(path, mode):  # the tests may run as root
        if path == private:
            raise PermissionError
        return read(path, mode)

    monkeypatch.setattr(file_sync, "_read", read_as_a_user)
    await sync(tmp_path / "skill", tmp_path / "copy", _SKILL)
    assert [*describe(tmp_path / "copy")] == ["SKILL.md"]


async def test_what_a_pod_sends_stays_within_the_patterns_and_the_folder(tmp_path):
    store = tmp_path / "data/store"
    for path in "start/result.json", "config", "../other/notes", f"refs/checkpoints/{'a' * 40}":
        put(store / path, b"kept")
    before = describe(tmp_path)
    paths = [
        *("start/result.json", "config", "objects/info/alternates", "hooks/pre-push", "HEAD"),
        *("../other/notes", f"{tmp_path}/data/other/notes", "start/awaited/..", "notes\n", ""),
        *("start/awaited/a/../../result.json", "refs/../../other/notes", "refs//a", "refs/a\0"),
    ]
    for files in _SETUP_STATE, _SNAPSHOTS, _MIRROR:
        for path in paths:
            for message in FileHeader(path, 0, 0, 0), Deletion(path):
                with pytest.raises(Garbled):
                    await receive(sending(message), store, files)
    assert describe(tmp_path) == before


async def test_a_pod_makes_only_plain_files_and_deletes_no_snapshot(tmp_path):
    kept = put(tmp_path / OBJECT)
    link = FileHeader("refs/start", 4, 0, stat.S_IFLNK | 0o4777)
    await receive(sending(link, b"/usr", Deletion(OBJECT)), tmp_path, _SNAPSHOTS)
    assert kept.exists() and (tmp_path / "refs/start").lstat().st_mode & ~0o666 == stat.S_IFREG


@pytest.mark.parametrize(
    "messages",
    [
        [FileHeader("notes", 5, 0, 0), b"half"],
        [FileHeader("notes", 2, 0, 0), b"more"],
        [FileHeader("notes", -1, 0, 0)],
        [FileHeader("notes", 17 << 20, 0, 0), bytes(17 << 20)],
        [b"no header"],
    ],
    ids=["short", "long", "negative", "too big to read", "no header"],
)
async def test_a_file_that_is_not_as_announced_leaves_the_old_one(tmp_path, messages):
    put(tmp_path / "notes", b"old")
    before = describe(tmp_path)
    with pytest.raises(Garbled):
        await receive(sending(*messages), tmp_path, _SETUP_STATE)
    assert describe(tmp_path) == before


async def test_a_file_that_is_not_admitted_is_not_begun(tmp_path):
    def admit(size):
        raise Problem(f"No room for {size}.")

    with pytest.raises(Problem, match="No room for 99"):
        await receive(sending(FileHeader(OBJECT, 99, 0, 0)), tmp_path, _SNAPSHOTS, admit=admit)
    assert describe(tmp_path) == {}


def test_a_mirrors_version_changes_with_each_ref_and_is_unknown_just_after(tmp_path):
    def version_once_settled(second):
        for path in tmp_path.rglob("*"):
            if path.stat().st_mtime > second:
                os.utime(path, (second, second))
        return file_sync.version_of(tmp_path, _MIRROR)

    ref = put(tmp_path / "refs/heads/a/b", b"one")
    first = version_once_settled(1)
    assert first and first == version_once_settled(2)
    put(ref.with_suffix(".lock"), b"two").replace(ref)
    assert version_once_settled(3) not in (first, None)
    os.utime(ref.parent, (time.time() + 3600,) * 2)
    assert file_sync.version_of(tmp_path, _MIRROR) is None
