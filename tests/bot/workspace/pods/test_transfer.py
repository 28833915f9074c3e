"""Checkpoints that go from one data folder's store to another's, with real workers."""

import hashlib
import json
import shutil
import subprocess
import sys
import zlib
from contextlib import asynccontextmanager
from pathlib import Path
from types import NoneType, SimpleNamespace

import anyio
import pytest

from bot.workspace.api import HOME, WORKSPACE
from bot.workspace.folders import DiskFull, explained
from bot.workspace.local import LocalWorkspaces
from bot.workspace.pods.transfer import copy_checkpoint, store_worker
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.channel import RequestRefused
from tests.bot.workspace.fixtures import DESCRIBE, save, sh, stored
from tests.bot.workspace.shared_store import blob_of, shared, write
from tests.bot.workspace.test_checkpoints import MESS

AMPLE = 1 << 40


class Side:
    """A data folder with a mirror, and the store of one session."""

    def __init__(self, data_dir, url):
        self.workspaces = LocalWorkspaces(data_dir)
        self.mirror = self.workspaces.mirror(url)
        self.store = data_dir / "checkpoints/session.git"

    def worker(self):
        return store_worker(self.store, self.mirror, self.workspaces.launcher.launch)

    @property
    def pins(self):
        return {path.name for path in self.store.glob("refs/checkpoints/*")}

    def put(self, content):
        """Store a blob, or a listing, as any program in a pod could."""
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        blob = hashlib.sha1(whole := b"blob %d\0%s" % (len(data), data)).hexdigest()
        (path := self.store / "objects" / blob[:2] / blob[2:]).parent.mkdir(exist_ok=True)
        path.write_bytes(zlib.compress(whole, 1))
        return blob

    def pack(self, blobs):
        command = ["git", f"--git-dir={self.store}", "pack-objects", "--stdout"]
        ids = "".join(f"{blob}\n" for blob in blobs).encode()
        return subprocess.run(command, input=ids, capture_output=True, check=True).stdout

    def checkpoint_of(self, listing):
        inner = entry(listing=self.put(listing))
        return self.put({WORKSPACE: inner, HOME: entry(listing=self.put({}))})


def entry(**fields):
    return {"mode": 0o644, "mtime": 0, **fields}


@asynccontextmanager
async def two_sides(pod_dir, bot_dir, url):
    pod, bot = Side(pod_dir, url), Side(bot_dir, url)
    async with pod.workspaces.running(), bot.workspaces.running():
        for side in pod, bot:
            await side.workspaces.fetch(url, None)
        async with pod.worker() as worker:
            await worker.download("missing_blobs", NoneType, 0)  # this makes the repository
        yield pod, bot


@pytest.fixture
async def sides(tmp_path, source):
    async with two_sides(tmp_path / "pod", tmp_path / "bot", source.url) as sides:
        yield sides


@pytest.fixture
def open_at(source, open_workspace):
    """Opens a workspace as another process would."""

    async def open_at(side, name, origin=None, session="session"):
        workspaces, start = LocalWorkspaces(side.workspaces.data_dir), await side.mirror.default()
        return await open_workspace(workspaces, session, name, source.url, start, origin)

    return open_at


async def copy(source, target, checkpoint, base=None, room=AMPLE):
    async with source.worker() as ours, target.worker() as theirs:
        await copy_checkpoint(ours, theirs, checkpoint, base, room)


async def test_a_checkpoint_is_exact_in_the_other_store_and_the_next_one_is_small(sides, open_at):
    pod, bot = sides
    trunk = await open_at(pod, "trunk")
    await sh(trunk, f"{MESS.replace('1300000', '300000')}\n{write('random')}")
    await copy(pod, bot, first := await save(trunk))
    size = stored(bot.workspaces.data_dir)

    await sh(trunk, "touch random; mv big build/; echo new > ~/new; rm link; ln -s crlf link")
    await copy(pod, bot, second := await save(trunk), first)
    assert stored(bot.workspaces.data_dir) - size < 20_000
    assert bot.pins == {first, second}

    fork = await open_at(bot, "fork", second)
    assert await sh(fork, DESCRIBE) == await sh(trunk, DESCRIBE)
    assert await sh(fork, "git fsck --no-dangling; du -k sparse | cut -f1") == "0"


async def test_what_two_sessions_send_is_stored_once(sides, open_at):
    pod, bot = sides
    await sh(trunk := await open_at(pod, "trunk"), write("package"))
    await copy(pod, bot, await save(trunk))
    size = stored(bot.workspaces.data_dir)

    bot.store = bot.store.with_name("other.git")
    await sh(trunk, "mv package moved")
    await copy(pod, bot, checkpoint := await save(trunk))
    assert stored(bot.workspaces.data_dir) - size < 100_000
    other = await open_at(bot, "trunk", checkpoint, session="other")
    assert await sh(other, DESCRIBE) == await sh(trunk, DESCRIBE)


async def test_the_receiver_refuses_a_malformed_or_incomplete_checkpoint(sides):
    pod, bot = sides
    blob, empty = pod.put(b"content"), pod.put({})
    file, folder = entry(chunks=[blob]), entry(listing=empty)
    good = pod.checkpoint_of({"file": file, "link": entry(target="/"), "pipe": entry()})
    listings = [
        *({name: file} for name in ("", ".", "..", "a/b", "a\0", "n" * 256, "\ud800")),
        *({"a": bad} for bad in ({}, [], None, {"chunks": []}, file | folder, file | {"x": 1})),
        *({"a": entry(chunks=bad)} for bad in (blob, {blob: 1}, [1], [blob[:8]], ["HEAD"])),
        *({"a": entry(target=bad)} for bad in (1, "", "a\0")),
        *({"a": file | bad} for bad in ({"mode": -1}, {"mtime": 1 << 100}, {"same": "a\0"})),
        {"a": entry(listing=blob)},
        [],
    ]
    tops = [{WORKSPACE: folder}, {WORKSPACE: folder, HOME: file}, {"/usr": folder, HOME: folder}]
    malformed = [*map(pod.checkpoint_of, listings), *map(pod.put, tops), blob, good[:8], "../HEAD"]
    incomplete = [pod.checkpoint_of({"a": entry(chunks=[blob, "1" * 40])}), "2" * 40]
    incomplete.append(pod.checkpoint_of({"a": entry(listing="3" * 40)}))

    async with bot.worker() as worker:
        await worker.download("missing_blobs", NoneType, 0)
        await worker.channel.send({"type": "import_blobs", "room": AMPLE})
        for piece in pod.pack(p.parent.name + p.name for p in pod.store.glob("objects/??/*")), b"":
            await worker.channel.send({}, piece)
        await worker.receive(NoneType)
        outcomes = []
        for checkpoint in *malformed, *incomplete, good:
            try:
                await worker.call("accept_checkpoint", NoneType, checkpoint=checkpoint, base=None)
                outcomes.append("pinned")
            except RequestRefused as refusal:
                outcomes.append(str(refusal))
    expected = ["the checkpoint is malformed"] * len(malformed)
    assert outcomes == [*expected, *["the checkpoint store lacks a part of it"] * 3, "pinned"]
    assert bot.pins == {good}


async def test_a_pack_that_is_cut_short_or_too_big_leaves_nothing(sides):
    pod, bot = sides
    checkpoint = pod.checkpoint_of({"a": entry(chunks=[pod.put(noise(3 << 20))])})
    with pytest.raises(DiskFull), explained("save"):
        await copy(pod, bot, checkpoint, room=100_000)

    async with pod.worker() as ours, bot.worker() as theirs:
        stream = ours.stream

        async def first_piece(*arguments):
            yield await anext(stream(*arguments))

        ours.stream = first_piece
        with pytest.raises(SandboxEnded, match="early EOF"):
            await copy_checkpoint(ours, theirs, checkpoint, None, AMPLE)
    assert not (bot.pins or [*bot.store.rglob("*pack?*"), *bot.store.glob("tmp_*")])
    await copy(pod, bot, checkpoint)
    assert bot.pins == {checkpoint}


def noise(size):
    return hashlib.shake_128().digest(size)


async def test_a_pod_that_knows_an_id_still_gets_nothing_of_another_session(sides, open_at):
    pod, bot = sides
    other = await open_at(bot, "trunk", session="other")
    await sh(other, write("private"))
    theirs, private = await save(other), blob_of("private")
    assert shared(bot.workspaces.data_dir, "private")
    await copy(pod, bot, own := pod.checkpoint_of({}))

    async def copy_with_lie(ids, checkpoint, *, to_pod):
        """The pod gives these ids as what it lacks, or as what its checkpoint needs."""

        async def download(*arguments, **options):
            return None, bytes.fromhex("".join(ids))

        async def stream(*arguments):
            yield pod.pack(ids)

        in_pod = SimpleNamespace(download=download, stream=stream, channel=SimpleNamespace())
        in_pod.channel.send = download
        async with bot.worker() as ours:
            ends, base = ((ours, in_pod), None) if to_pod else ((in_pod, ours), own)
            await copy_checkpoint(*ends, checkpoint, base, AMPLE)

    with pytest.raises(RequestRefused, match="not part of the checkpoint"):
        await copy_with_lie([private], own, to_pod=True)

    # The session's next pod would be sent whatever its checkpoint names.
    inner = pod.put(listing := {"a": entry(chunks=[private])})
    naming = pod.checkpoint_of(listing)
    for ids, checkpoint in ([], theirs), ([naming, inner], naming):
        with pytest.raises(RequestRefused, match="lacks a part"):
            await copy_with_lie(ids, checkpoint, to_pod=False)
    assert bot.pins == {own}

    # Nor does it learn whether the bot has it, even if it builds an environment.
    for store in bot.store, bot.mirror.prepared:
        bot.store = store
        async with bot.worker() as ours:
            _, lacking = await ours.download("missing_blobs", NoneType, 20, bytes.fromhex(private))
        assert lacking.hex() == private
    with pytest.raises(RequestRefused, match="lacks a part"):
        await copy_with_lie([], theirs, to_pod=False)


def test_a_full_disk_is_named_and_the_next_try_works(source, tmp_path):
    (disk := tmp_path / "bot").mkdir()
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(8 << 20), "--tmpfs", disk]
    program = [sys.executable, "-m", "tests.bot.workspace.pods.test_transfer"]
    result = subprocess.run(
        [*small_disk, *program, tmp_path / "pod", disk, source.url],
        cwd=Path(__file__).parents[4],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


async def copy_to_a_full_disk(pod_dir, disk, url):
    async with two_sides(pod_dir, disk, url) as (pod, bot):
        checkpoint = pod.checkpoint_of({"a": entry(chunks=[pod.put(noise(3 << 20))])})
        (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - (1 << 20)))
        with pytest.raises(DiskFull), explained("save"):
            await copy(pod, bot, checkpoint)
        assert not bot.pins and shutil.disk_usage(disk).free > 900_000
        (disk / "ballast").unlink()
        await copy(pod, bot, checkpoint)
        assert bot.pins == {checkpoint}


if __name__ == "__main__":
    anyio.run(copy_to_a_full_disk, *map(Path, sys.argv[1:3]), sys.argv[3])
