"""Serves `api.Workspaces` with a pod for each session. The data folder is as on one machine."""

import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio

from bot.disk import replace_text, sync_paths
from bot.problem import Problem
from bot.workspace.api import (
    Fetched,
    Owner,
    SandboxTrouble,
    StartPoint,
    WorkspaceNotice,
    WorkspaceSpec,
)
from bot.workspace.folders import explained
from bot.workspace.local import LocalWorkspaces, TemporaryKind
from bot.workspace.pods.cluster import Cluster, KubernetesCluster
from bot.workspace.pods.connection import ConnectionLost
from bot.workspace.pods.folder import PodFolder
from bot.workspace.pods.listener import PodListener
from bot.workspace.pods.pod import PodFactory
from bot.workspace.pods.pool import IdleTimes, PodPool
from bot.workspace.pods.protocol import PodSettings
from bot.workspace.pods.workspace import PodWorkspace
from bot.workspace.settings import KubernetesSettings, SandboxSettings

__all__ = ["IdleTimes", "PodWorkspaces", "in_pods"]


@asynccontextmanager
async def in_pods(
    local: LocalWorkspaces,
    sandbox: SandboxSettings,
    settings: KubernetesSettings,
    repos: Mapping[str, KubernetesSettings],
    idle: IdleTimes,
    cluster: Cluster | None = None,
) -> AsyncIterator["PodWorkspaces"]:
    """Serve workspaces from pods for the block, with `local` running. Then delete all the pods.

    `repos` has the settings for each repository's pods, by the name of its table.
    """
    if settings.address is None:
        raise Problem(
            "Pods need an address at which to dial forkbot. Set `address` in [kubernetes], "
            "or the variable POD_IP."
        )
    listener, launcher = PodListener(settings.address, settings.port), local.launcher
    for_pods = PodSettings(
        sandbox=sandbox.model_dump_json(exclude_defaults=True),
        checkpoint_budget=local.checkpoint_budget,
        authorities=launcher.authorities,
        bundle_variables=tuple(launcher.named_bundles),
    )
    async with (
        aclosing(cluster or KubernetesCluster(settings.namespace)) as cluster,
        listener.listening(),
    ):
        factory = PodFactory(cluster, listener, await _bot_id(local.data_dir), for_pods, local)
        pool = PodPool(factory, sandbox, settings, repos, idle)
        async with pool.running():
            yield PodWorkspaces(local, pool)


async def _bot_id(data_dir: Path) -> str:
    """Return the id by which a bot knows the pods that it has left, and no other bot's."""
    file = data_dir / "bot-id"
    with explained("name this bot's pods"):
        if not (file.exists() and file.read_bytes().isalnum()):
            replace_text(file, secrets.token_hex(8))
            await sync_paths(file, data_dir)
        return file.read_text("ascii")


class PodWorkspaces:
    """Implements `api.Workspaces`, which describes each method."""

    def __init__(self, local: LocalWorkspaces, pool: PodPool) -> None:
        self.pool = pool
        self._local = local
        self._programs: dict[str, Mapping[str, bool]] = {}
        """By image."""
        self.sandbox_facts = replace(local.sandbox_facts, keeps_folders=False)

        # These need only the bot's own disk.
        self.events, self.answer = local.events, local.answer
        self.refresh, self.fetch_lfs = local.refresh, local.fetch_lfs
        self.latest_commits, self.held_in = local.latest_commits, local.held_in
        self.look_in_commit, self.branch_change = local.look_in_commit, local.branch_change
        self.has_private_address = local.has_private_address
        self.disk_room, self.repack = local.disk_room, local.repack
        self.remove_abandoned, self.discard_spare = local.remove_abandoned, local.discard_spare
        self.maintain_spares = local.maintain_spares
        self.remove_idle_checkouts = local.remove_idle_checkouts
        self.sync_idle_folders = local.sync_idle_folders
        self.open_isolated = local.open_isolated  # such a program holds a credential

    async def check(self, repo: str | None = None, owner: Owner | None = None) -> None:
        await self._local.check()  # the bot verifies checkpoints in sandboxes of its own
        if repo is None or (image := self.pool.settings_of(repo).image) in self._programs:
            return

        def tell(delay: str) -> None:
            if owner:
                self._local.event_queue.send(WorkspaceNotice(owner, SandboxTrouble(delay)))

        pod = self.pool.first_warm(repo)
        with pod.in_use():
            await pod.wait_until_ready(tell)
        self._programs[image] = pod.programs

    async def fetch(self, url: str, ref: str | None, owner: Owner | None = None) -> StartPoint:
        start = await self._local.fetch(url, ref, owner)
        await self._update_mirror(url, owner)
        return start

    async def fetch_or_reuse(
        self, url: str, ref: str | None, owner: Owner | None = None
    ) -> Fetched:
        fetched = await self._local.fetch_or_reuse(url, ref, owner)
        await self._update_mirror(url, owner)
        return fetched

    async def _update_mirror(self, url: str, owner: Owner | None) -> None:
        """Let the open workspaces of the owner's session see what was fetched for it."""
        if owner and (pod := self.pool.find(owner.session)) and pod.is_ready:
            with suppress(ConnectionLost):  # the next pod gets the mirror as it is then
                await pod.shipper.update_mirror(self._local.mirror(url))

    def programs(self, repo: str) -> Mapping[str, bool]:
        return self._programs.get(self.pool.settings_of(repo).image, {})

    def open(self, spec: WorkspaceSpec) -> PodWorkspace:
        return PodWorkspace(self.pool, self._local, spec)

    def open_temporary(self, spec: WorkspaceSpec) -> AbstractAsyncContextManager[PodWorkspace]:
        return self._open_for_block(spec, "temporary")

    def open_trial(self, spec: WorkspaceSpec) -> AbstractAsyncContextManager[PodWorkspace]:
        return self._open_for_block(spec, "trial")

    def open_fresh(self, spec: WorkspaceSpec) -> AbstractAsyncContextManager[PodWorkspace]:
        return self._open_for_block(spec, "fresh")

    @asynccontextmanager
    async def _open_for_block(
        self, spec: WorkspaceSpec, kind: TemporaryKind
    ) -> AsyncIterator[PodWorkspace]:
        owner, folder = replace(spec.owner, is_temporary=True), f"temporary-{secrets.token_hex(6)}"
        spec = replace(spec, owner=owner, folder=folder)
        workspace = PodWorkspace(self.pool, self._local, spec, kind)
        try:
            yield workspace
        finally:
            await workspace.discard()

    async def idle_folders(self, seconds: float) -> list[tuple[str, str]]:
        """Those in pods come last, and count as idle when their sandboxes do."""
        in_pods = self._folders_in_pods()
        in_bot = [key for key in await self._local.idle_folders(seconds) if key not in in_pods]
        idle_since = anyio.current_time() - self.pool.idle.saved
        return [*in_bot, *(key for key, each in in_pods.items() if each.last_used < idle_since)]

    def unsaved_folders(self) -> list[tuple[str, str]]:
        return [key for key, folder in self._folders_in_pods().items() if folder.is_unsaved]

    async def delete_session(self, session: str) -> None:
        if pod := self.pool.find(session):
            pod.discard()
        await self._local.delete_session(session)

    def _folders_in_pods(self) -> dict[tuple[str, str], PodFolder]:
        return {
            (session, name): folder
            for session, pod in self.pool.sessions.items()
            for name, folder in pod.folders.items()
            if not folder.is_temporary
        }
