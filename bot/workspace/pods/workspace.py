"""One workspace whose files and sandbox are in its session's pod."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from types import NoneType

import anyio

from bot.problem import Problem
from bot.workspace.api import (
    ChangedPath,
    Diff,
    Excerpt,
    Found,
    Merged,
    Printed,
    Program,
    Pushes,
    Recovery,
    SavedCheckpoint,
    Snapshot,
    Workspace,
    WorkspaceSpec,
)
from bot.workspace.clone import PUSH_WORKER_SECONDS
from bot.workspace.local import LocalWorkspaces, TemporaryKind
from bot.workspace.pods.connection import ConnectionLost
from bot.workspace.pods.link import PodLink
from bot.workspace.pods.placement import Placement, PodLost
from bot.workspace.pods.pool import PodPool
from bot.workspace.pods.protocol import PodApi, WorkspaceInPod
from bot.workspace.pods.rpc import ChannelBytes
from bot.workspace.pods.shipping import worker_on
from bot.workspace.stdio import RunningProgram
from bot.workspace.worker import Worker

_CLOSE_SECONDS = 10


class PodWorkspace:
    """Implements `api.Workspace`, which describes each method."""

    def __init__(
        self,
        pool: PodPool,
        workspaces: LocalWorkspaces,
        spec: WorkspaceSpec,
        kind: TemporaryKind | None = None,
    ) -> None:
        self.spec = spec
        self._pool = pool
        self._saved: SavedCheckpoint | None = None
        """The last checkpoint, if it is whole. It stands for the files once their pod is gone."""
        local = workspaces.open(spec)
        self._place = Placement(pool, workspaces, local, kind)
        # The bot has the checkpoints, the snapshots and the staging repositories.
        local = self._local = replace(local, clone=_CloneInPod(self._place))
        self.preview_push, self.prepare_push = local.preview_push, local.prepare_push
        self.push, self.differences = local.push, local.differences
        self.merge_pushed, self.observe_remote = local.merge_pushed, local.observe_remote

    # The sandbox

    @property
    def running(self) -> bool:
        return bool(self._place.link and self._place.link.running and self._place.link.pod.is_ready)

    @property
    def refused_hosts(self) -> list[str]:
        return self._local.refused_hosts

    async def has_background_processes(self) -> bool:
        with suppress(ConnectionLost):
            if self._place.link and self.running:
                return await self._place.link.remote.call(Workspace.has_background_processes)
        return False

    async def prepare(self) -> None:
        async def prepare_in(link: PodLink) -> None:
            if not link.running:
                await link.pod.shipper.send_skills()
            await link.remote.call(Workspace.prepare)

        await self._place.retrying(prepare_in)

    async def close(self) -> None:
        async with self._local.bot.delivering():
            with anyio.move_on_after(_CLOSE_SECONDS, shield=True), suppress(ConnectionLost):
                if link := self._place.link:
                    await link.remote.call(Workspace.close)
        if link:
            link.running = False

    async def discard(self) -> None:
        """Delete a temporary workspace."""
        await self._place.leave()

    async def close_if_skills_changed(self) -> None:
        with suppress(ConnectionLost):
            if link := self._place.link:
                await link.pod.shipper.send_skills()
                await link.remote.call(Workspace.close_if_skills_changed)

    def hosts_allowed(self, hosts: Sequence[str]) -> None:
        self._local.hosts_allowed(hosts)
        if (pod := self._place.pod) and pod.is_ready:
            pod.peer.remote(0).post(PodApi.hosts_allowed, self.spec.folder, hosts)

    async def read(self, path: str, *, skip_lines: int = 0, max_bytes: int) -> Excerpt:
        return await self._place.ask(
            Workspace.read, path, skip_lines=skip_lines, max_bytes=max_bytes
        )

    async def write(self, path: str, data: bytes) -> None:
        await self._place.change(Workspace.write, path, data)

    async def run(self, command: str, timeout: float) -> AsyncGenerator[Printed, None]:
        async with (
            self._place.using(writes=True) as link,
            link.remote.open(WorkspaceInPod.run, command, timeout) as channel,
        ):
            while (printed := await channel.receive(Printed)).type == "running":
                yield printed
            await channel.result()
        yield printed

    @asynccontextmanager
    async def open_program(self, command: Sequence[str]) -> AsyncIterator[Program]:
        async with self._place.using(writes=True) as link:
            remote = link.remote  # from then on, it counts as a background process
        async with remote.open(WorkspaceInPod.run_program, command) as channel:
            await channel.receive(NoneType)
            yield RunningProgram(ChannelBytes(channel))

    async def look(self, paths: Sequence[str]) -> list[Found]:
        return await self._place.ask(Workspace.look, paths)

    async def folders_holding(self, paths: Sequence[str], names: Sequence[str]) -> list[str]:
        return await self._place.ask(Workspace.folders_holding, paths, names)

    def add_note(self, note: str) -> None:
        self._place.notes.add(note)

    def take_notes(self) -> list[str]:
        return self._place.notes.take()

    # The files and their checkpoints

    async def exists(self) -> bool:
        return await self._place.is_in_pod() or self._local.folders.is_filled()

    async def fill(self) -> None:
        await self._place.ask(Workspace.fill)

    async def take_over(self, folder: str) -> None:
        if await self.recover():  # a redo has come back to lost files, and their next use tells
            return
        if (pod := self._place.pod) and pod.is_ready:  # an undo waits for no pod to start
            await self._place.ask(Workspace.take_over, folder)

    async def clone_warnings(self) -> list[str]:
        return await self._place.ask(Workspace.clone_warnings)

    async def checkpoint(self, *, thorough: bool = False) -> SavedCheckpoint | None:
        if await self._place.is_in_pod():
            with suppress(PodLost):
                # Tries at evicting files that are too big would otherwise keep their pod for ever.
                async with self._place.using(ends_idleness=not thorough) as link:
                    if saved := await self._checkpoint_in(link, thorough=thorough):
                        return saved
        await self._place.refuse_after_loss()
        return await self._local.checkpoint(thorough=thorough) or self._saved

    async def _checkpoint_in(self, link: PodLink, *, thorough: bool) -> SavedCheckpoint | None:
        folder, folders = self._place.folder, self._local.folders
        changes, has_processes = folder.changes, await self.has_background_processes()
        saved = await link.remote.call(Workspace.checkpoint, thorough=thorough)
        if not self._place.shares_session:
            return saved
        if saved:
            await self._fetch_session(link)
            shipper = link.pod.shipper
            previous = self._place.origin or self._local.setup.checkpoint()
            await shipper.fetch_checkpoint(saved.files, folders.store, folders.mirror, previous)
            self._place.origin = saved.files
            if folder.is_also_in_bot:
                await folders.remove()
        self._saved = None if saved and saved.left_out else saved
        folder.is_also_in_bot = False
        folder.mark_saved(saved, changes, processes=has_processes)
        return saved

    async def recover(self) -> Recovery | None:
        return await self._place.recover()

    async def forget_recovery(self) -> None:
        if not await self._place.is_in_pod():
            await self._local.forget_recovery()

    @asynccontextmanager
    async def in_flux(self) -> AsyncIterator[None]:
        async with (
            self._place.using() as link,
            link.remote.open(WorkspaceInPod.stay_in_flux) as channel,
        ):
            await channel.receive(NoneType)
            refusal = None
            try:
                yield
            except Problem as problem:  # after which the files are as they were
                refusal = problem
            with suppress(ConnectionLost):
                await channel.send(None)
                await channel.result()
            if refusal:
                raise refusal

    async def remove(self) -> None:
        if await self._place.is_in_pod():
            with suppress(PodLost):
                async with self._place.using() as link:
                    await link.remote.call(Workspace.remove)
                await self._place.leave()
                self._pool.release_if_empty(link.pod)
        self._saved = None
        await self._local.remove()

    # Snapshots

    async def snapshot(self, since: str | None, pushes: Pushes | None = None) -> Snapshot:
        async def snapshot_in(link: PodLink) -> Snapshot:
            await link.remote.call(Workspace.fill)  # this may be a new pod
            snapshot = await link.remote.call(Workspace.snapshot, since, pushes)
            if self._place.shares_session:
                await self._fetch_session(link)
            return snapshot

        return await self._place.retrying(snapshot_in)

    async def diff(self, old: str | None, new: str | None, secrets: Sequence[str] = ()) -> Diff:
        if self._place.shares_session:  # so it needs no pod, and no pod learns the secrets
            return await self._local.diff(old, new, secrets)
        assert not secrets, "only a pod has these snapshots"
        return await self._place.ask(Workspace.diff, old, new)

    async def list_changes(self, old: str | None, new: str | None, lines: str) -> list[ChangedPath]:
        if self._place.shares_session:
            return await self._local.list_changes(old, new, lines)
        return await self._place.ask(Workspace.list_changes, old, new, lines)

    async def overlay(
        self, theirs: str | None, ours: str | None, paths: Sequence[str] | None
    ) -> None:
        await self._place.change(Workspace.overlay, theirs, ours, paths)

    async def merge(self, base: str | None, theirs: str | None, *, label: str) -> Merged:
        return await self._place.change(Workspace.merge, base, theirs, label=label)

    async def replace(self, theirs: str | None, *, label: str) -> Merged:
        return await self._place.change(Workspace.replace, theirs, label=label)

    async def _fetch_session(self, link: PodLink) -> None:
        is_new = self._local.setup.stored_start() is None
        start = await link.remote.call(WorkspaceInPod.stored_start) if is_new else None
        await link.pod.shipper.fetch_session(self._local, start)


@dataclass(frozen=True)
class _CloneInPod:
    """Implements `clone.Clone`. The bot speaks with the worker, and checks all that it sends."""

    place: Placement

    @asynccontextmanager
    async def worker(self, *, writable: bool) -> AsyncIterator[Worker]:
        await self.see_mirror()
        async with (
            self.place.using(writes=writable) as link,
            link.remote.open(WorkspaceInPod.clone_worker, writable) as channel,
        ):
            await channel.receive(NoneType)
            yield worker_on(channel, PUSH_WORKER_SECONDS)

    async def leftovers(self) -> list[str]:
        return await self.place.ask(WorkspaceInPod.leftovers)

    async def see_mirror(self) -> None:
        await self.place.retrying(PodLink.send_mirror)
