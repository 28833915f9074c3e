"""One workspace on this machine. It joins the folders, the sandbox, the snapshots and pushes."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bot.git_urls import Login
from bot.workspace.api import (
    Authorship,
    ChangedPath,
    Diff,
    Excerpt,
    Found,
    Merged,
    PreparedPush,
    Preview,
    Printed,
    Program,
    Pushes,
    PushRequest,
    Recovery,
    SavedCheckpoint,
    Snapshot,
    WorkspaceSpec,
)
from bot.workspace.clone import Clone
from bot.workspace.diffs import Changes
from bot.workspace.events import BotLink
from bot.workspace.folders import Folders
from bot.workspace.setup import SessionSetup
from bot.workspace.tool_sandbox import ToolSandbox

if TYPE_CHECKING:
    from bot.workspace.push.publisher import Publisher


@dataclass(eq=False)
class LocalWorkspace:
    """Implements `api.Workspace`, which describes each method.

    Whatever may fill the folders runs in `bot.delivering`, since filling them may run `setup`.
    """

    spec: WorkspaceSpec
    folders: Folders
    setup: SessionSetup
    sandbox: ToolSandbox
    bot: BotLink
    clone: Clone
    staging_folder: Path
    """Holds the repositories in which the session's commits wait to be pushed."""
    logins: Sequence[Login]

    # The sandbox

    @property
    def running(self) -> bool:
        return self.sandbox.running

    @property
    def refused_hosts(self) -> list[str]:
        return [*self.bot.refused_hosts]

    async def has_background_processes(self) -> bool:
        processes = self.sandbox.background
        return bool(processes and processes.ids())

    async def prepare(self) -> None:
        await self.sandbox.prepare()

    async def close(self) -> None:
        async with self.bot.delivering():
            await self.sandbox.close()

    async def close_if_skills_changed(self) -> None:
        await self.sandbox.close_if_skills_changed()

    def hosts_allowed(self, hosts: Sequence[str]) -> None:
        self.setup.hosts_allowed(hosts)

    async def read(self, path: str, *, skip_lines: int = 0, max_bytes: int) -> Excerpt:
        return await self.sandbox.read(path, skip_lines=skip_lines, max_bytes=max_bytes)

    async def write(self, path: str, data: bytes) -> None:
        await self.sandbox.write(path, data)

    def run(self, command: str, timeout: float) -> AsyncGenerator[Printed, None]:
        return self.sandbox.run(command, timeout)

    def open_program(self, command: Sequence[str]) -> AbstractAsyncContextManager[Program]:
        return self.sandbox.open_program(command)

    async def look(self, paths: Sequence[str]) -> list[Found]:
        return await self.sandbox.look(paths)

    async def folders_holding(self, paths: Sequence[str], names: Sequence[str]) -> list[str]:
        return await self.sandbox.folders_holding(paths, names)

    def add_note(self, note: str) -> None:
        self.sandbox.notes.add(note)

    def take_notes(self) -> list[str]:
        return self.sandbox.notes.take()

    # The files and their checkpoints

    async def exists(self) -> bool:
        return self.folders.root.exists()

    async def fill(self) -> None:
        async with self.bot.delivering():
            await self.folders.fill()

    async def take_over(self, folder: str) -> None:
        donor = None if folder == self.spec.folder else self.folders.root.with_name(folder)
        if self.spec.origin or self.setup.checkpoint():
            async with self.bot.delivering():
                await replace(self.folders, donor=donor).fill()

    async def clone_warnings(self) -> list[str]:
        return self.folders.clone_warnings()

    async def checkpoint(self, *, thorough: bool = False) -> SavedCheckpoint | None:
        if thorough:
            self.folders.checkpointer.unchanged.remove()
        async with self.bot.delivering():
            return await self.folders.save(self.sandbox.background)

    async def recover(self) -> Recovery | None:
        async with self.bot.delivering():
            return await self.folders.recover()

    async def forget_recovery(self) -> None:
        self.folders.forget_recovery()

    @asynccontextmanager
    async def in_flux(self) -> AsyncIterator[None]:
        with self.folders.in_flux():
            yield

    async def remove(self) -> None:
        await self.folders.remove()

    # Snapshots

    async def snapshot(self, since: str | None, pushes: Pushes | None = None) -> Snapshot:
        return await Changes(self.folders).snapshot(since, pushes)

    async def diff(self, old: str | None, new: str | None, secrets: Sequence[str] = ()) -> Diff:
        return await Changes(self.folders).diff(old, new, secrets)

    async def list_changes(self, old: str | None, new: str | None, lines: str) -> list[ChangedPath]:
        return await Changes(self.folders).list_changes(old, new, lines)

    async def overlay(
        self, theirs: str | None, ours: str | None, paths: Sequence[str] | None
    ) -> None:
        with self.folders.changing():
            await Changes(self.folders).overlay(theirs, ours, paths)

    async def merge(self, base: str | None, theirs: str | None, *, label: str) -> Merged:
        with self.folders.changing():
            return await Changes(self.folders).merge(base, theirs, label=label)

    async def replace(self, theirs: str | None, *, label: str) -> Merged:
        with self.folders.changing():
            return await Changes(self.folders).replace(theirs, label=label)

    # Pushes

    async def preview_push(self, request: PushRequest) -> Preview:
        async with self.bot.delivering():
            return await self.publisher(request).preview()

    async def prepare_push(
        self, request: PushRequest, message: str, authorship: Authorship
    ) -> PreparedPush:
        async with self.bot.delivering():
            return await self.publisher(request).prepare(message, authorship)

    async def push(self, request: PushRequest, commit: str) -> None:
        async with self.bot.delivering():
            await self.publisher(request).push(commit)

    async def differences(self, request: PushRequest, commit: str) -> list[str]:
        async with self.bot.delivering():
            return await self.publisher(request).differences(commit)

    async def merge_pushed(self, request: PushRequest, message: str) -> int:
        async with self.bot.delivering():
            return await self.publisher(request).merge_pushed(message)

    async def observe_remote(self, request: PushRequest) -> None:
        await self.publisher(request).observe()

    def publisher(self, request: PushRequest) -> "Publisher":
        from bot.workspace.push.publisher import Publisher  # an idle bot does without it

        mirror, start = self.folders.mirror, self.spec.start.commit
        submodules = self.spec.config.submodules
        return Publisher(
            self.staging_folder, self.clone, mirror, start, submodules, self.logins, request
        )
