"""The pod's side of `protocol.py`."""

import math
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path
from types import NoneType
from typing import Any

import anyio

from bot.problem import Problem
from bot.tasks import BackgroundTasks
from bot.workspace.api import Workspace, WorkspaceSpec
from bot.workspace.checkpointer import Template
from bot.workspace.folders import explained
from bot.workspace.git.command import create_bare_repository
from bot.workspace.local import TemporaryKind
from bot.workspace.manifests import fingerprint
from bot.workspace.pods import file_sync
from bot.workspace.pods.cache import CachedWorkspaces, RemoteBotLink
from bot.workspace.pods.file_sync import FileSet
from bot.workspace.pods.protocol import PodApi, PodSettings, WorkspaceInBot, WorkspaceInPod
from bot.workspace.pods.rpc import Channel, ChannelBytes, Peer, pump
from bot.workspace.pods.transfer import store_worker
from bot.workspace.sandbox.programs import program_files
from bot.workspace.settings import SandboxSettings, default_disk_mb
from bot.workspace.setup import Reruns, StoredStart
from bot.workspace.spares import Spares
from bot.workspace.worker import Worker
from bot.workspace.workspace import LocalWorkspace


class PodServer(PodApi):
    """The pod as a whole. The Protocol describes each method."""

    def __init__(self, peer: Peer, data_dir: Path) -> None:
        self._peer = peer
        self._data_dir = data_dir
        self._tasks = BackgroundTasks()
        self._skills: dict[str, Path] = {}
        self._opened: dict[int, tuple[ServedWorkspace, AsyncExitStack]] = {}
        peer.before_outcome = self._report

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._tasks.running():
            yield

    async def configure(self, settings: PodSettings) -> dict[str, bool]:
        sandbox = SandboxSettings.model_validate_json(settings.sandbox)
        if settings.disk_limit and sandbox.disk_mb is None:
            sandbox = sandbox.model_copy(update={"disk_mb": default_disk_mb(settings.disk_limit)})
        bundle = self._data_dir / "authorities.pem"
        if settings.authorities:
            bundle.write_bytes(settings.authorities)
        files = (bundle,) if settings.authorities else ()
        workspaces = self._workspaces = CachedWorkspaces(
            self._data_dir,
            checkpoint_budget=settings.checkpoint_budget,
            sandbox=sandbox.model_copy(update={"ca_files": files}),
            variables={name: str(file) for name in settings.bundle_variables for file in files},
            find_skills=self._find_skills,
        )
        workspaces.spares.disk_limit = settings.disk_limit
        workspaces.bot, is_running = self._peer.remote(0), anyio.Event()

        async def run() -> None:
            async with workspaces.running():
                is_running.set()
                await workspaces.maintain_spares(math.inf)

        self._tasks.start(run, "workspaces")
        await is_running.wait()
        await workspaces.check()
        return dict(workspaces.programs(""))

    async def open(self, number: int, spec: WorkspaceSpec, kind: TemporaryKind | None) -> None:
        workspaces, stack = self._workspaces, AsyncExitStack()
        for url in (spec.url, *(each.url for each in spec.related)):
            await create_bare_repository(workspaces.mirror(url).path)
        bot = RemoteBotLink(self._peer, number, spec.owner, workspaces.spares)
        if kind:
            local = await stack.enter_async_context(workspaces.open_for_block(spec, kind, bot))
        else:
            stack.push_async_callback((local := workspaces.open(spec, bot)).close)
        served = ServedWorkspace(local, bot, workspaces.spares)
        self._opened[number] = served, stack
        self._peer.expose(number, Workspace, local)
        self._peer.expose(number, WorkspaceInPod, served)

    async def discard(self, number: int) -> None:
        self._peer.withdraw(number, Workspace)
        self._peer.withdraw(number, WorkspaceInPod)
        if opened := self._opened.pop(number, None):
            await opened[1].aclose()

    def use_skills(self, folders: dict[str, str]) -> None:
        self._skills = {target: self._data_dir / folder for target, folder in folders.items()}

    def hosts_allowed(self, folder: str, hosts: Sequence[str]) -> None:
        for start in self._data_dir.glob("checkpoints/*.git/start"):  # that of the one session
            Reruns(start, folder).hosts_allowed(hosts)

    async def receive_files(self, channel: Channel[Any], folder: str, files: FileSet) -> None:
        await file_sync.receive_files(channel, self._data_dir / folder, files)

    async def send_files(self, channel: Channel[Any], folder: str, files: FileSet) -> None:
        await file_sync.send_files(channel, self._data_dir / folder, files)

    async def store_worker(self, channel: Channel[Any], url: str, store: str) -> None:
        mirror, launch = self._workspaces.mirror(url), self._workspaces.launcher.launch
        async with store_worker(self._data_dir / store, mirror, launch) as worker:
            await _connect(channel, worker)

    async def _find_skills(self) -> Mapping[str, Path]:
        return self._skills

    def _report(self, number: int) -> None:
        if opened := self._opened.get(number):
            opened[0].report()


class ServedWorkspace(WorkspaceInPod):
    """One open workspace. The Protocol describes each method."""

    def __init__(self, local: LocalWorkspace, bot: RemoteBotLink, spares: Spares) -> None:
        self._local = local
        self._bot = bot
        self._spares = spares
        self._was_running = False

    def report(self) -> None:
        """Bring up to date what the bot's handle must know without asking."""
        running, notes = self._local.running, self._local.take_notes()
        if notes or running != self._was_running:
            self._was_running = running
            texts = [note[:10_000].encode(errors="replace").decode() for note in notes]
            self._bot.remote.post(WorkspaceInBot.report, running, texts)

    async def run(self, channel: Channel[Any], command: str, timeout: float) -> None:
        async with aclosing(self._local.run(command, timeout)) as reports:
            async for printed in reports:
                self.report()
                await channel.send(printed)

    async def run_program(self, channel: Channel[Any], command: Sequence[str]) -> None:
        async with self._local.open_program(command) as program:
            self.report()
            await channel.send(None)
            await pump(ChannelBytes(channel), program.stream)

    async def stay_in_flux(self, channel: Channel[Any]) -> None:
        async with self._local.in_flux():
            await channel.send(None)
            await channel.receive(NoneType)

    async def clone_worker(self, channel: Channel[Any], writable: bool) -> None:
        async with self._local.clone.worker(writable=writable) as worker:
            await channel.send(None)
            await _connect(channel, worker)

    async def leftovers(self) -> list[str]:
        return await self._local.clone.leftovers()

    async def stored_start(self) -> StoredStart | None:
        return self._local.setup.stored_start()

    async def build_environment(self, channel: Channel[Any]) -> Template:
        environment = self._local.setup.environment
        assert environment, "the spec has a `setup`"
        environment.root.mkdir(parents=True)
        with explained("run `setup`"):
            return await environment.build(self._local.spec.start, channel.send_now)

    async def warm_up(self) -> None:
        program_files("worker")
        if environment := self._local.setup.environment:
            async with environment.held(lambda output: None):
                self._spares.keep_for(environment)
            command = environment.runner.setup.command
            await fingerprint(environment.mirror, self._local.spec.start.commit, command)


async def _connect(channel: Channel[Any], worker: Worker) -> None:
    """Pass bytes between a channel and a worker, until cancelled or until the worker ends."""
    sandbox, tasks = worker.channel.sandbox, BackgroundTasks()

    async def pass_requests() -> None:
        with suppress(Problem):  # the other direction tells the bot why
            while True:
                await sandbox.send(await channel.receive(bytes))

    async with tasks.running():
        tasks.start(pass_requests, "worker's requests")
        while True:
            await channel.send(await sandbox.receive())
