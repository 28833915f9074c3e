"""Serves `api.Workspaces` on this machine, from one data folder.

That folder holds `mirrors/` and `environments/` for each repository, and `workspaces/`,
`checkpoints/`, `changes/` and `outboxes/` for each session. Temporary workspaces are in
`temporary/`, and the commits that threads on other repositories read are in `checkouts/`.
"""

import glob
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self
from weakref import WeakSet

import anyio
from cachetools import LRUCache

from bot.disk import erase, is_free
from bot.git_urls import Login
from bot.problem import Problem
from bot.tasks import BackgroundTasks
from bot.workspace.api import (
    BranchChange,
    CloneProgress,
    DiskRoom,
    Fetched,
    Found,
    Owner,
    Program,
    QuestionAnswer,
    SandboxConfig,
    SandboxFacts,
    StartPoint,
    WorkspaceEvent,
    WorkspaceNotice,
    WorkspaceSpec,
)
from bot.workspace.clone import LocalClone
from bot.workspace.environments import Environment, SetupRunner, environment_folder
from bot.workspace.events import BotLink, EventQueue
from bot.workspace.folders import Folders, UnsyncedMarker, explained, idle_seconds
from bot.workspace.git.mirror import Mirror
from bot.workspace.inside.lfs import LfsPointer
from bot.workspace.launcher import NetworkAudit, SandboxLauncher
from bot.workspace.proxy.rules import Resolve, has_private_address, look_up
from bot.workspace.remedies import require_recent
from bot.workspace.sandbox.channel import RequestRefused
from bot.workspace.sandbox.rootfs import main_programs
from bot.workspace.sandbox.usage import DiskSpace
from bot.workspace.settings import SandboxSettings
from bot.workspace.setup import SessionSetup
from bot.workspace.spares import Spares
from bot.workspace.stdio import isolated_program
from bot.workspace.temporary import TemporaryFolders
from bot.workspace.tool_sandbox import FindSkills, ToolSandbox
from bot.workspace.trials import TrialSetup
from bot.workspace.workspace import LocalWorkspace

if TYPE_CHECKING:  # only the operator's commands need these, so `serve` does not load them
    from bot.workspace.related import RelatedMounts
    from bot.workspace.sizes import Sizes
    from bot.workspace.storage import Storage

_DEFAULT_SETTINGS = SandboxSettings()
_CHECK_SECONDS = 30

TemporaryKind = Literal["temporary", "trial", "fresh"]
"""Which of `open_temporary`, `open_trial` and `open_fresh` a workspace is from."""


async def _no_skills() -> Mapping[str, Path]:
    return {}


class LocalWorkspaces:
    """Implements `api.Workspaces`, which describes each method.

    Commands run only within `async with workspaces.running()`, which owns the tasks of the proxies,
    the watchdogs and the host calls.
    """

    def __init__(
        self,
        data_dir: Path,
        hidden: Sequence[Path] = (),
        *,
        checkpoint_budget: int = 2 << 30,
        sandbox: SandboxSettings = _DEFAULT_SETTINGS,
        variables: Mapping[str, str] = {},
        logins: Sequence[Login] = (),
        pull_refs_of: Callable[[str], str | None] = lambda url: None,
        find_skills: FindSkills = _no_skills,
        resolve: Resolve = look_up,
        audit: NetworkAudit | None = None,
    ) -> None:
        """No sandbox sees `hidden` or the data folder, even under a folder that it mounts.

        `variables` are the operator's. They name the upstream proxy and the CA bundle, and no
        sandbox gets them. Raises a `Problem` if those or the toolchains are unusable.

        `pull_refs_of` tells where the forge at an address has the refs of its pull requests.
        """
        self.data_dir = data_dir = data_dir.absolute()
        self.checkpoint_budget = checkpoint_budget
        self._logins = logins
        self._pull_refs_of = pull_refs_of
        self.find_skills = find_skills
        self._resolve = resolve
        self._checkouts = data_dir / "checkouts"
        self._has_worked = False
        self._held = LRUCache[tuple[str, frozenset[str]], set[str]](256)
        self._mirrors: dict[str, Mirror] = {}
        self._opened: WeakSet[LocalWorkspace] = WeakSet()
        self.event_queue = EventQueue()
        self.launcher = SandboxLauncher(
            sandbox, data_dir, variables, [data_dir, *hidden], resolve, BackgroundTasks(), audit
        )
        self.spares = Spares(
            data_dir / "environments", sandbox.spares, self.launcher.limits.keep_free
        )
        self._temporary = TemporaryFolders(data_dir / "temporary", self.launcher.tasks)
        self._programs = main_programs(self.launcher.toolchains)
        self.sandbox_facts = SandboxFacts(
            keeps_folders=True,
            variables=tuple(sandbox.env),
            allow_hosts=sandbox.allow_hosts,
            listed_hosts=tuple(sandbox.listed_hosts),
            package_mirrors=tuple(sandbox.mirrors.addresses),
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Serve workspaces for the length of the block. At its end, every open handle is closed."""
        async with self.launcher.tasks.running():
            try:
                yield self
            finally:
                with anyio.CancelScope(shield=True):
                    for workspace in list(self._opened):
                        await workspace.close()

    async def check(self, repo: str | None = None, owner: Owner | None = None) -> None:
        if not self._has_worked:  # a failure is not kept, so a mended host needs no restart
            await self._try_sandbox()
            self._has_worked = True

    def programs(self, repo: str) -> Mapping[str, bool]:
        return self._programs

    async def _try_sandbox(self) -> None:
        await require_recent("bwrap")
        await require_recent("git")
        with suppress(RequestRefused):
            ran = await self.launcher.run_once("git version", _CHECK_SECONDS, ignores_modes=True)
            if ran.code == 0:
                return
        raise Problem(
            "The sandbox cannot run bash and git. It sees only the programs under /usr, "
            "so install both with the system's package manager."
        )

    def events(self) -> AbstractAsyncContextManager[AsyncIterator[WorkspaceEvent]]:
        return self.event_queue.subscribe()

    def answer(self, question: int, answer: QuestionAnswer) -> None:
        self.event_queue.answer(question, answer)

    async def has_private_address(self, host: str) -> bool:
        return await has_private_address(host, self._resolve)

    # Mirrors

    def mirror(self, url: str) -> Mirror:
        if url not in self._mirrors:
            self._mirrors[url] = self._new_mirror(self.data_dir / "mirrors", url)
        return self._mirrors[url]

    async def fetch(self, url: str, ref: str | None, owner: Owner | None = None) -> StartPoint:
        return await self._fetch(url, ref, owner, on_stale=None)

    async def fetch_or_reuse(
        self, url: str, ref: str | None, owner: Owner | None = None
    ) -> Fetched:
        warnings: list[str] = []
        start = await self._fetch(url, ref, owner, on_stale=warnings.append)
        return Fetched(start, warnings[0] if warnings else None)

    async def _fetch(
        self, url: str, ref: str | None, owner: Owner | None, on_stale: Callable[[str], None] | None
    ) -> StartPoint:
        def show(progress: str | None) -> None:
            if owner:
                self.event_queue.send(WorkspaceNotice(owner, CloneProgress(progress)))

        try:
            return await self.mirror(url).fetch(ref, show, on_stale)
        finally:
            await self.event_queue.flush()

    async def refresh(self, url: str, pull: int | None = None) -> None:
        await self.mirror(url).refresh(pull)

    async def fetch_lfs(self, url: str, pointers: Sequence[tuple[str, int]]) -> str | None:
        return await self.mirror(url).fetch_lfs([LfsPointer(*pointer) for pointer in pointers])

    async def latest_commits(self, url: str, git_branch: str) -> set[str]:
        mirror = self.mirror(url)
        own = (await mirror.tips()).get(f"refs/heads/{git_branch}")
        return {(await mirror.default()).commit, *([own] if own else [])}

    async def held_in(self, url: str, commit: str, values: Collection[str]) -> set[str]:
        key = commit, frozenset(values)
        if key not in self._held:
            self._held[key] = await self.mirror(url).held_in(commit, values)
        return self._held[key]

    async def look_in_commit(self, url: str, commit: str, paths: Sequence[str]) -> list[Found]:
        return await self.mirror(url).look(commit, paths)

    async def branch_change(self, url: str, base: str, commit: str) -> BranchChange:
        return await self.mirror(url).branch_change(base, commit)

    # Workspaces

    def open(self, spec: WorkspaceSpec, bot: BotLink | None = None) -> LocalWorkspace:
        """`bot` takes the workspace's notices and questions, in place of `events`."""
        root = self.data_dir / "workspaces" / spec.owner.session / spec.folder
        return self._open_at(root, spec, self.data_dir, bot)

    def open_temporary(self, spec: WorkspaceSpec) -> AbstractAsyncContextManager[LocalWorkspace]:
        return self.open_for_block(spec, "temporary")

    def open_trial(self, spec: WorkspaceSpec) -> AbstractAsyncContextManager[LocalWorkspace]:
        return self.open_for_block(spec, "trial")

    def open_fresh(self, spec: WorkspaceSpec) -> AbstractAsyncContextManager[LocalWorkspace]:
        return self.open_for_block(spec, "fresh")

    @asynccontextmanager
    async def open_for_block(
        self, spec: WorkspaceSpec, kind: TemporaryKind, bot: BotLink | None = None
    ) -> AsyncIterator[LocalWorkspace]:
        async with AsyncExitStack() as stack:
            with explained("make a temporary workspace"):
                folder = await stack.enter_async_context(self._temporary.hold())
            spec = replace(spec, owner=replace(spec.owner, is_temporary=True), folder=folder.name)
            stores = self.data_dir if kind == "temporary" else folder
            workspace = self._open_at(folder / "files", spec, stores, bot, is_trial=kind == "trial")
            try:
                yield workspace
            finally:
                with anyio.CancelScope(shield=True):
                    await workspace.close()

    @asynccontextmanager
    async def open_isolated(
        self, command: Sequence[str], config: SandboxConfig
    ) -> AsyncIterator[Program]:
        async with AsyncExitStack() as stack:
            with explained("make a sandbox for the program"):
                folder = await stack.enter_async_context(self._temporary.hold())
                running = isolated_program(self.launcher, folder, command, config)
                program = await stack.enter_async_context(running)
            yield program

    async def remove_abandoned(self) -> None:
        await self._temporary.remove_abandoned()

    def _open_at(
        self,
        root: Path,
        spec: WorkspaceSpec,
        stores: Path,
        bot: BotLink | None,
        *,
        is_trial: bool = False,
    ) -> LocalWorkspace:
        session, config, mirror = spec.owner.session, spec.config, self.mirror(spec.url)
        store = stores / "checkpoints" / f"{session}.git"
        bot = bot or BotLink(self.event_queue, spec.owner)
        launcher, environment = self._launcher_for(bot), None
        if config.setup:
            runner = SetupRunner(config.setup, launcher, bot.report_refusal)
            folder = environment_folder(self.data_dir, mirror, config.setup.name)
            environment = self._environment(folder, mirror, config, runner, bot)
        make_setup = TrialSetup if is_trial else SessionSetup
        setup = make_setup(store / "start", spec.folder, config, environment, self.spares, bot)
        folders = Folders(
            root=root,
            store=store,
            mirror=mirror,
            start=spec.start,
            origin=spec.origin,
            session_start=setup,
            launch=self.launcher.launch,
            budget=self.checkpoint_budget,
            limits=self.launcher.limits,
            make_room=bot.make_room,
        )
        related = self._related_mounts(spec, bot) if spec.related else None
        sandbox = ToolSandbox(folders, setup, config, launcher, self.find_skills, bot, related)
        staging_folder = self.data_dir / "outboxes" / session
        workspace = LocalWorkspace(
            spec, folders, setup, sandbox, bot, LocalClone(folders), staging_folder, self._logins
        )
        self._opened.add(workspace)
        return workspace

    def _related_mounts(self, spec: WorkspaceSpec, bot: BotLink) -> "RelatedMounts":
        from bot.workspace.related import RelatedMounts

        return RelatedMounts(self._checkouts, spec.related, self.mirror, self.launcher, bot)

    # A pod overrides these three.

    def _new_mirror(self, folder: Path, url: str) -> Mirror:
        return Mirror(folder, url, self._logins, self._pull_refs_of(url))

    def _launcher_for(self, bot: BotLink) -> SandboxLauncher:
        return self.launcher

    def _environment(
        self, root: Path, mirror: Mirror, config: SandboxConfig, runner: SetupRunner, bot: BotLink
    ) -> Environment:
        return Environment(root, mirror, config, runner)

    # The disk

    def sizes(self) -> "Sizes":
        from bot.workspace.sizes import Sizes

        return Sizes(self.data_dir)

    def storage(self) -> "Storage":
        from bot.workspace.storage import Storage

        return Storage(self.data_dir, lambda url: self.mirror(url).id, self.launcher.launch)

    async def disk_room(self) -> DiskRoom:
        space = DiskSpace.at(self.data_dir, self.launcher.limits.keep_free)
        return "low" if space.is_low else "short" if space.is_short else "ample"

    async def repack(self) -> None:
        for mirror in list(self._mirrors.values()):
            await mirror.repack()

    async def maintain_spares(self, active_seconds: float) -> None:
        await self.spares.maintain(active_seconds)

    async def discard_spare(self) -> bool:
        if await self.spares.discard_one():
            return True
        if not self._checkouts.exists():
            return False
        from bot.workspace.related import remove_oldest

        return await remove_oldest(self._checkouts)

    async def remove_idle_checkouts(self, seconds: float) -> None:
        if self._checkouts.exists():
            from bot.workspace.related import remove_idle

            await remove_idle(self._checkouts, seconds)

    async def idle_folders(self, seconds: float) -> list[tuple[str, str]]:
        idle = {root: idle_seconds(root) for root in self._in_workspaces("*/*")}
        oldest_first = sorted(idle, key=idle.__getitem__, reverse=True)
        return [(root.parent.name, root.name) for root in oldest_first if idle[root] > seconds]

    def unsaved_folders(self) -> list[tuple[str, str]]:
        return []

    async def sync_idle_folders(self, seconds: float, in_use: Collection[tuple[str, str]]) -> None:
        markers = self._in_workspaces(f"*/*/{UnsyncedMarker.PATTERN}")
        idle = []
        for root in {marker.parent for marker in markers}:
            session = root.parent.name
            if (session, root.name) in in_use or idle_seconds(root) < seconds:
                continue
            # Another process locks a session's log for as long as it works in that session.
            log = self.data_dir / "sessions" / f"{session}.jsonl"
            if log.exists() and is_free(log):
                idle.append(UnsyncedMarker(root))
        with suppress(OSError):  # they stay marked, which is safe
            await UnsyncedMarker.sync_and_remove(idle)

    def _in_workspaces(self, pattern: str) -> list[Path]:
        # `Path.glob` raises if an undo or an eviction removes a folder while it is being listed.
        root = self.data_dir / "workspaces"
        return [root / found for found in glob.glob(pattern, root_dir=root)]  # noqa: PTH207

    async def delete_session(self, session: str) -> None:
        if session in ("", ".", "..") or "/" in session:
            raise Problem(f"`{session}` is not the id of a session.")
        folders = self.data_dir / "workspaces" / session
        try:  # the mirror stays, because other sessions borrow from it
            for ready in list(folders.glob("*/ready")):
                ready.unlink()
            await erase(folders)
            await self.remove_abandoned()
            await erase(self.data_dir / "outboxes" / session)
            for kind in ("checkpoints", "changes"):
                await erase(self.data_dir / kind / f"{session}.git")
        except OSError as error:
            raise Problem(
                f"Could not delete the files of session {session} ({error}). "
                "Check that nothing still runs in it, then try again."
            ) from None
