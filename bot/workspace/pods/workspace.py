"""One workspace whose files and sandbox are in its session's pod."""

import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any, Concatenate, ParamSpec, TypeVar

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
    SandboxTrouble,
    SavedCheckpoint,
    Snapshot,
    Workspace,
    WorkspaceSpec,
)
from bot.workspace.clone import PUSH_WORKER_SECONDS
from bot.workspace.launcher import ModelNotes
from bot.workspace.local import LocalWorkspaces, TemporaryKind
from bot.workspace.pods.connection import ConnectionLost
from bot.workspace.pods.environment import PodEnvironment, warm_up
from bot.workspace.pods.folder import PodFolder
from bot.workspace.pods.link import PodLink
from bot.workspace.pods.pod import Pod
from bot.workspace.pods.pool import PodPool
from bot.workspace.pods.protocol import PodApi, WorkspaceInPod
from bot.workspace.pods.rpc import ChannelBytes
from bot.workspace.pods.shipping import worker_on
from bot.workspace.proxy.rules import allow_everything
from bot.workspace.stdio import RunningProgram
from bot.workspace.worker import Worker

P = ParamSpec("P")
R = TypeVar("R")

_CLOSE_SECONDS = 10


class PodLost(Problem):
    """The session's pod is gone. The next operation gets another, unless work was lost."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}. Try again: a new pod starts from the last checkpoint.")


class PodWorkspace:
    """Implements `api.Workspace`, which describes each method.

    It is opened in the session's pod when first needed, and again in each new pod. Once a pod has
    been lost with unsaved changes, it refuses to work until `forget_recovery`, so that nothing is
    done in the belief that those changes are there.
    """

    def __init__(
        self,
        pool: PodPool,
        workspaces: LocalWorkspaces,
        spec: WorkspaceSpec,
        kind: TemporaryKind | None = None,
    ) -> None:
        self.spec = spec
        self._pool = pool
        self._workspaces = workspaces
        self._kind = kind
        self._shares_session = kind in (None, "temporary")
        self._origin = spec.origin
        """What fills the folder in a new pod."""
        self._link: PodLink | None = None
        self._folder = PodFolder(None)
        self._opening = anyio.Lock()
        self._notes = ModelNotes()
        # The bot has the checkpoints, the snapshots and the staging repositories.
        local = self._local = replace(workspaces.open(spec), clone=_CloneInPod(self))
        self.preview_push, self.prepare_push = local.preview_push, local.prepare_push
        self.push, self.differences = local.push, local.differences
        self.merge_pushed, self.observe_remote = local.merge_pushed, local.observe_remote

    # The sandbox

    @property
    def running(self) -> bool:
        return bool(self._link and self._link.running and self._link.pod.is_ready)

    @property
    def refused_hosts(self) -> list[str]:
        return self._local.refused_hosts

    async def has_background_processes(self) -> bool:
        with suppress(ConnectionLost):
            if self._link and self.running:
                return await self._link.remote.call(Workspace.has_background_processes)
        return False

    async def prepare(self) -> None:
        async def prepare_in(link: PodLink) -> None:
            if not link.running:
                await link.pod.shipper.send_skills()
            await link.remote.call(Workspace.prepare)

        await self._retrying(prepare_in)

    async def close(self) -> None:
        async with self._local.bot.delivering():
            with anyio.move_on_after(_CLOSE_SECONDS, shield=True), suppress(ConnectionLost):
                if link := self._link:
                    await link.remote.call(Workspace.close)
        if link:
            link.running = False

    async def discard(self) -> None:
        """Delete a temporary workspace."""
        if link := self._link:
            link.pod.folders.pop(self.spec.folder, None)
            async with self._local.bot.delivering():
                await link.discard()

    async def close_if_skills_changed(self) -> None:
        with suppress(ConnectionLost):
            if link := self._link:
                await link.pod.shipper.send_skills()
                await link.remote.call(Workspace.close_if_skills_changed)

    def hosts_allowed(self, hosts: Sequence[str]) -> None:
        self._local.hosts_allowed(hosts)
        if (pod := self._pool.find(self.spec.owner.session)) and pod.is_ready:
            pod.peer.remote(0).post(PodApi.hosts_allowed, self.spec.folder, hosts)

    async def read(self, path: str, *, skip_lines: int = 0, max_bytes: int) -> Excerpt:
        return await self._ask(Workspace.read, path, skip_lines=skip_lines, max_bytes=max_bytes)

    async def write(self, path: str, data: bytes) -> None:
        await self._change(Workspace.write, path, data)

    async def run(self, command: str, timeout: float) -> AsyncGenerator[Printed, None]:
        async with (
            self.in_pod(writes=True) as link,
            link.remote.open(WorkspaceInPod.run, command, timeout) as channel,
        ):
            while (printed := await channel.receive(Printed)).type == "running":
                yield printed
            await channel.result()
        yield printed

    @asynccontextmanager
    async def open_program(self, command: Sequence[str]) -> AsyncIterator[Program]:
        async with self.in_pod(writes=True) as link:
            remote = link.remote  # from then on, it counts as a background process
        async with remote.open(WorkspaceInPod.run_program, command) as channel:
            await channel.receive(NoneType)
            yield RunningProgram(ChannelBytes(channel))

    async def look(self, paths: Sequence[str]) -> list[Found]:
        return await self._ask(Workspace.look, paths)

    async def folders_holding(self, paths: Sequence[str], names: Sequence[str]) -> list[str]:
        return await self._ask(Workspace.folders_holding, paths, names)

    def add_note(self, note: str) -> None:
        self._notes.add(note)

    def take_notes(self) -> list[str]:
        return self._notes.take()

    # The files and their checkpoints

    async def exists(self) -> bool:
        return await self._is_in_pod() or self._local.folders.is_filled()

    async def fill(self) -> None:
        await self._ask(Workspace.fill)

    async def take_over(self, folder: str) -> None:
        await self.forget_recovery()  # an undo wants a checkpoint's files, and none that were lost
        if self._pool.find(self.spec.owner.session):  # or no pod need start for it
            await self._ask(Workspace.take_over, folder)

    async def clone_warnings(self) -> list[str]:
        return await self._ask(Workspace.clone_warnings)

    async def checkpoint(self, *, thorough: bool = False) -> SavedCheckpoint | None:
        if await self._is_in_pod():
            with suppress(PodLost):
                async with self.in_pod() as link:
                    return await self._checkpoint_in(link, thorough=thorough)
        await self._refuse_after_loss()
        return await self._local.checkpoint(thorough=thorough)

    async def _checkpoint_in(self, link: PodLink, *, thorough: bool) -> SavedCheckpoint | None:
        folder, folders = self._folder, self._local.folders
        changes = folder.changes
        saved = await link.remote.call(Workspace.checkpoint, thorough=thorough)
        if not self._shares_session:
            return saved
        if saved:
            await self._fetch_session(link)
            await link.pod.shipper.fetch_checkpoint(saved.files, folders.store, folders.mirror)
            self._origin = saved.files
            if folder.is_also_in_bot:
                await folders.remove()
                folder.is_also_in_bot = False
        folder.saved_changes = None if saved and saved.left_out else changes
        return saved

    async def recover(self) -> Recovery | None:
        return None if await self._is_in_pod() else await self._local.recover()

    async def forget_recovery(self) -> None:
        if not await self._is_in_pod():
            await self._local.forget_recovery()

    @asynccontextmanager
    async def in_flux(self) -> AsyncIterator[None]:
        async with self.in_pod() as link, link.remote.open(WorkspaceInPod.stay_in_flux) as channel:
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
        if await self._is_in_pod():
            with suppress(PodLost):
                async with self.in_pod() as link:
                    await link.remote.call(Workspace.remove)
                    link.pod.folders.pop(self.spec.folder, None)
                self._link = None
                await link.discard()
                self._pool.release_if_empty(link.pod)
        await self._local.remove()

    # Snapshots

    async def snapshot(self, since: str | None, pushes: Pushes | None = None) -> Snapshot:
        async def snapshot_in(link: PodLink) -> Snapshot:
            await link.remote.call(Workspace.fill)  # this may be a new pod
            snapshot = await link.remote.call(Workspace.snapshot, since, pushes)
            if self._shares_session:
                await self._fetch_session(link)
            return snapshot

        return await self._retrying(snapshot_in)

    async def diff(self, old: str | None, new: str | None, secrets: Sequence[str] = ()) -> Diff:
        if self._shares_session:  # so it needs no pod, and no pod learns the secrets
            return await self._local.diff(old, new, secrets)
        assert not secrets, "only a pod has these snapshots"
        return await self._ask(Workspace.diff, old, new)

    async def list_changes(self, old: str | None, new: str | None, lines: str) -> list[ChangedPath]:
        if self._shares_session:
            return await self._local.list_changes(old, new, lines)
        return await self._ask(Workspace.list_changes, old, new, lines)

    async def overlay(
        self, theirs: str | None, ours: str | None, paths: Sequence[str] | None
    ) -> None:
        await self._change(Workspace.overlay, theirs, ours, paths)

    async def merge(self, base: str | None, theirs: str | None, *, label: str) -> Merged:
        return await self._change(Workspace.merge, base, theirs, label=label)

    async def replace(self, theirs: str | None, *, label: str) -> Merged:
        return await self._change(Workspace.replace, theirs, label=label)

    # The way to the pod

    @asynccontextmanager
    async def in_pod(self, *, writes: bool = False) -> AsyncIterator[PodLink]:
        """Yield the workspace's link to the session's pod, for one operation."""
        if not await self._is_in_pod():
            await self._refuse_after_loss()
        pod = self._pool.assign(self.spec.owner.session, self.spec.config.repo, self._warm_up)
        async with self._local.bot.delivering():
            with pod.in_use():
                try:
                    link = await self._open_in(pod)
                    async with self._folder.changing() if writes else nullcontext():
                        yield link
                except ConnectionLost:
                    await pod.wait_if_ending()
                    raise PodLost(f"This session's pod {pod.end}") from None
                finally:
                    self._folder.last_used = anyio.current_time()

    async def _retrying(self, operation: Callable[[PodLink], Awaitable[R]]) -> R:
        """Do something that changes no file. If the pod is lost, try a new one."""
        with suppress(PodLost):
            async with self.in_pod() as link:
                return await operation(link)
        async with self.in_pod() as link:
            return await operation(link)

    async def _ask(
        self,
        method: Callable[Concatenate[Any, P], Awaitable[R]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        return await self._retrying(lambda link: link.remote.call(method, *args, **kwargs))

    async def _change(
        self,
        method: Callable[Concatenate[Any, P], Awaitable[R]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        async with self.in_pod(writes=True) as link:
            return await link.remote.call(method, *args, **kwargs)

    async def _is_in_pod(self) -> bool:
        if pod := self._pool.find(self.spec.owner.session):
            await pod.wait_if_ending()
        return pod is not None and self.spec.folder in pod.folders

    async def _refuse_after_loss(self) -> None:
        recovery = None if self._kind else await self._local.recover()
        if cause := self._folder.loss if self._kind else recovery and recovery.cause:
            raise PodLost(cause)

    async def _open_in(self, pod: Pod) -> PodLink:
        async with self._opening:
            if self._link and self._link.pod is pod:
                return self._link
            if self._link and self._link.running and not self._folder.loss:
                self.add_note(
                    "[Your sandbox has a new pod, so its background processes have ended.]"
                )
            local, self._link = self._local, None
            await pod.wait_until_ready(lambda text: local.bot.notify(SandboxTrouble(text)))
            link, known = self._new_link(pod), pod.folders.get(self.spec.folder)
            # The data folder has the files if they were last used without Kubernetes.
            moves = local.folders.is_filled() and not (known and known.is_also_in_bot)
            if moves and (saved := await replace(local.folders, budget=sys.maxsize).save()):
                self._origin = saved.files
            await link.open(self._origin, self._kind)
            await pod.shipper.send_skills()
            if self._shares_session:
                await pod.shipper.send_session(local, self._origin)
            if moves and known:
                await link.remote.call(Workspace.remove)
            if pod.end:
                raise ConnectionLost
            new = PodFolder(None if self._kind else local.folders.recovery_file)
            self._folder = pod.folders.setdefault(self.spec.folder, new)
            self._folder.is_also_in_bot |= moves
            self._link = link
            return link

    def _new_link(self, pod: Pod) -> PodLink:
        local, setup = self._local, self.spec.config.setup
        environment = PodEnvironment(self._pool, self._workspaces, local) if setup else None
        permit = local.bot.may_reach
        if setup and setup.is_withdrawn:
            environment = None
        elif setup and setup.is_adopted and self._kind == "trial":
            environment, permit = None, allow_everything if setup.hosts is None else permit
        return PodLink(pod, self._workspaces, local, permit, environment, self._notes)

    async def _fetch_session(self, link: PodLink) -> None:
        is_new = self._local.setup.stored_start() is None
        start = await link.remote.call(WorkspaceInPod.stored_start) if is_new else None
        await link.pod.shipper.fetch_session(self._local, start)

    async def _warm_up(self, pod: Pod) -> None:
        await warm_up(pod, self._pool, self._workspaces, self.spec)


@dataclass(frozen=True)
class _CloneInPod:
    """Implements `clone.Clone`. The bot speaks with the worker, and checks all that it sends."""

    workspace: PodWorkspace

    @asynccontextmanager
    async def worker(self, *, writable: bool) -> AsyncIterator[Worker]:
        await self.see_mirror()
        async with (
            self.workspace.in_pod(writes=writable) as link,
            link.remote.open(WorkspaceInPod.clone_worker, writable) as channel,
        ):
            await channel.receive(NoneType)
            yield worker_on(channel, PUSH_WORKER_SECONDS)

    async def leftovers(self) -> list[str]:
        return await self.workspace._ask(WorkspaceInPod.leftovers)

    async def see_mirror(self) -> None:
        await self.workspace._retrying(PodLink.send_mirror)
