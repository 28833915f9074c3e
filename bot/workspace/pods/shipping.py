"""Ships files between the bot's data folder and one pod's disk, which has the same layout.

To the pod go the mirrors, the skills, and what its session has stored. Back come that session's
checkpoints and snapshots, and a prepared environment from the pod that has built it.
"""

import hashlib
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import anyio.to_thread

from bot.disk import sync_folder
from bot.problem import Problem
from bot.workspace.folders import explained
from bot.workspace.git.mirror import Mirror
from bot.workspace.git.submodules import Extras
from bot.workspace.local import LocalWorkspaces
from bot.workspace.pods.encoding import checked
from bot.workspace.pods.file_sync import FileSet, receive_files, send_files, version_of
from bot.workspace.pods.protocol import PodApi
from bot.workspace.pods.rpc import Channel, Peer
from bot.workspace.pods.transfer import TRANSFER_SECONDS, copy_checkpoint, store_worker
from bot.workspace.sandbox.channel import RequestRefused, SandboxChannel
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.setup import StoredStart
from bot.workspace.worker import ObjectId, Worker
from bot.workspace.workspace import LocalWorkspace

_OBJECTS = (
    r"objects/[0-9a-f]{2}/[0-9a-f]{38}|objects/pack/pack-[0-9a-f]{40}\.(pack|idx|rev)"
    r"|lfs/objects/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64}"
)
_MIRROR = FileSet(("objects", "lfs", "refs", "shallow"), r"refs/.+(?<!\.lock)|shallow", _OBJECTS)
_SNAPSHOTS = FileSet(
    ("objects", "lfs", "refs"),
    r"refs/start|refs/(snapshots|reruns)/[0-9a-f]{40}",
    _OBJECTS,
    deletes=False,
)
_MARKERS = r"notes|start/\w[\w-]*\.(due|begun|worked|note)|start/awaited/[\w:][\w.:-]*"
_SETUP_STATE = FileSet(("notes", "start"), _MARKERS)
"""What `setup.py` keeps beside a session's checkpoints, but for the record of the start."""
_SETUP_STATE_AND_START = FileSet(("notes", "start"), rf"{_MARKERS}|start/result\.json")
_SKILL = FileSet((".",), ".+", is_exact=True)


class Shipper:
    """Keeps one pod's copies up to date, and fetches what the pod makes."""

    def __init__(self, local: LocalWorkspaces, peer: Peer) -> None:
        self._local = local
        self._pod = peer.remote(0)
        self._locks: dict[Path | str, anyio.Lock] = defaultdict(anyio.Lock)
        self._shared: list[tuple[str, Path]] = []
        """Each checkpoint that both sides have, with its store. The latest is last."""
        self._starts: dict[tuple[str, str], LocalWorkspace] = {}
        self._stores_sent: set[Path] = set()
        self._mirror_versions: dict[Path, object] = {}

    # To the pod

    async def send_repositories(self, workspace: LocalWorkspace) -> None:
        """Ship the mirrors that a workspace reads, and let the pod ask for its start's extras."""
        mirror = workspace.folders.mirror
        self._starts[mirror.url, workspace.spec.start.commit] = workspace
        await mirror.repair()
        mirror.mounts()  # it raises if the mirror is gone
        await self.send_mirror(mirror)
        for related in workspace.spec.related:
            await self.send_mirror(self._local.mirror(related.url))

    async def send_mirror(self, mirror: Mirror) -> None:
        """Ship a mirror unless it is unchanged, since comparing thousands of refs slows a fork."""
        version = await anyio.to_thread.run_sync(version_of, mirror.path, _MIRROR)
        shipped = self._mirror_versions.setdefault(mirror.path, None)
        if version is None or version != shipped:
            await self._send(mirror.path, _MIRROR)
            self._mirror_versions[mirror.path] = version

    async def update_mirror(self, mirror: Mirror) -> None:
        """Ship a mirror again, if the pod has a copy of it."""
        if mirror.path in self._mirror_versions:
            await self.send_mirror(mirror)

    async def send_extras(self, url: str, commit: str) -> Extras:
        if (workspace := self._starts.get((url, commit))) is None:
            raise Problem("No workspace of this pod starts at that commit.")
        mirror = workspace.folders.mirror
        extras = await mirror.extras(commit, workspace.spec.config.submodules)
        await self.send_mirror(mirror)
        return extras

    async def send_skills(self) -> None:
        folders = {}
        for target, folder in (await self._local.find_skills()).items():
            folders[target] = f"skills/{hashlib.sha256(ascii(target).encode()).hexdigest()[:16]}"
            await self._send(folder, _SKILL, folders[target])
        self._pod.post(PodApi.use_skills, folders)

    async def send_session(self, workspace: LocalWorkspace, origin: str | None) -> None:
        """Ship what the session has stored, and the checkpoint that fills this workspace."""
        folders = workspace.folders
        async with self._locks["session"]:
            if folders.store not in self._stores_sent:  # from then on, the pod's is the newer
                await self._send(folders.store, _SETUP_STATE_AND_START)
                self._stores_sent.add(folders.store)
        await self._send(folders.snapshots, _SNAPSHOTS)
        if checkpoint := origin or workspace.setup.checkpoint():
            await self.send_checkpoint(checkpoint, folders.store, folders.mirror)

    async def send_checkpoint(self, checkpoint: str, store: Path, mirror: Mirror) -> None:
        await self._copy(checkpoint, store, mirror, None, to_pod=True)

    # From the pod

    async def fetch_checkpoint(
        self, checkpoint: str, store: Path, mirror: Mirror, previous: str | None = None
    ) -> None:
        """Return once a checkpoint of the pod is verified, pinned and on the bot's disk.

        `previous` is the same workspace's last checkpoint, from which it probably differs least.
        """
        checked(checkpoint, ObjectId)  # git would take the start of an id for another session's
        await self._copy(checkpoint, store, mirror, previous, to_pod=False)

    async def fetch_session(self, workspace: LocalWorkspace, start: StoredStart | None) -> None:
        """Fetch the session's snapshots, the state of its `setup`, and a start that is new."""
        folders = workspace.folders
        if start and start.checkpoint:
            await self.fetch_checkpoint(start.checkpoint, folders.store, folders.mirror)
        with explained("keep the session's files"):
            if start:
                await workspace.setup.keep_start(start)
            await self._fetch(folders.store, _SETUP_STATE)
            await self._fetch(folders.snapshots, _SNAPSHOTS)

    async def _send(self, folder: Path, files: FileSet, there: str | None = None) -> None:
        there = there or self._in_pod(folder)
        with explained("ship files to the pod"):
            async with (
                self._locks[there],
                self._pod.open(PodApi.receive_files, there, files) as channel,
            ):
                await send_files(channel, folder, files)
                await channel.result()

    async def _fetch(self, folder: Path, files: FileSet) -> None:
        there = self._in_pod(folder)

        def admit(size: int) -> None:
            if size > self._room():
                raise OSError("No space left on device")

        folder.parent.mkdir(mode=0o700, exist_ok=True)
        async with self._locks[there], self._pod.open(PodApi.send_files, there, files) as channel:
            await receive_files(channel, folder, files, admit)
            await channel.result()
        if folder.exists():
            await sync_folder(folder)

    async def _copy(
        self, checkpoint: str, store: Path, mirror: Mirror, previous: str | None, *, to_pod: bool
    ) -> None:
        # Two copies at once could each hold the lock that the other's second worker waits for.
        async with self._locks["checkpoints"]:
            usable = [pin for pin in self._shared if pin[1] in (store, mirror.prepared)]
            if (checkpoint, store) in usable:
                return
            usable.sort(key=lambda pin: pin[0] == previous)
            base = next((pin[0] for pin in reversed(usable) if _is_pinned(*pin)), None)
            action = "ship a checkpoint to the pod" if to_pod else "save the pod's checkpoint"
            with explained(action):
                try:
                    await self._run_copy(checkpoint, base, store, mirror, to_pod=to_pod)
                except RequestRefused as refusal:
                    raise Problem(f"Could not {action}: {refusal}.") from None
            self._shared.append((checkpoint, store))

    async def _run_copy(
        self, checkpoint: str, base: str | None, store: Path, mirror: Mirror, *, to_pod: bool
    ) -> None:
        opening = self._pod.open(PodApi.store_worker, mirror.url, self._in_pod(store))
        async with (
            opening as channel,
            store_worker(store, mirror, self._local.launcher.launch) as ours,
        ):
            theirs = worker_on(channel, TRANSFER_SECONDS)
            if to_pod:
                await copy_checkpoint(ours, theirs, checkpoint, base, room=None)
            else:
                await copy_checkpoint(theirs, ours, checkpoint, base, self._room())
                await sync_folder(store)

    def _room(self) -> int:
        """Return how many bytes a pod may add. A quarter of the reserve stays for the logs."""
        disk = shutil.disk_usage(self._local.data_dir)
        return disk.free - min(self._local.launcher.limits.keep_free, disk.total // 10) // 4

    def _in_pod(self, folder: Path) -> str:
        return str(folder.relative_to(self._local.data_dir))


def _is_pinned(checkpoint: str, store: Path) -> bool:
    """`forkbot prune` unpins an environment once another has replaced it."""
    return (store / "refs/checkpoints" / checkpoint).exists()


def worker_on(channel: Channel[Any], timeout: float) -> Worker:
    """Return the worker to which a pod has connected a channel."""
    return Worker(SandboxChannel(_RemoteSandbox(channel)), timeout)


class _RemoteSandbox:
    """A worker's sandbox in a pod. It ends with the channel."""

    running = True

    def __init__(self, channel: Channel[Any]) -> None:
        self._channel = channel

    @property
    def background(self) -> BackgroundProcesses:
        raise AssertionError("a worker runs nothing in the background")

    async def send(self, data: bytes) -> None:
        await self._channel.send_bytes(data)

    async def receive(self) -> bytes:
        return await self._channel.receive(bytes)

    async def kill(self) -> None:
        pass
