"""One branch's files, and the sandbox in which its tools run."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace

import anyio

from bot.agent.messages import JsonObject
from bot.problem import Problem
from bot.workspace.checkpoints.changes import Changes
from bot.workspace.checkpoints.folders import Folders
from bot.workspace.checkpoints.keeper import Kept
from bot.workspace.environments.session_start import Beginning
from bot.workspace.running.errand_tasks import Attendant
from bot.workspace.running.notes import Notes
from bot.workspace.running.outfit import Outfit
from bot.workspace.running.outfitter import Outfitter
from bot.workspace.running.start_command import StartCommand
from bot.workspace.running.stop_reports import Aftermath
from bot.workspace.sandbox.channel import (
    PATIENCE_SECONDS,
    Channel,
    Data,
    Done,
    Excerpt,
    Printed,
    Refused,
)
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.sandbox.protocol import LimitReached, Mount, SandboxEnded
from bot.workspace.small_files import MAX_BYTES, Found, as_found


class Workspace:
    """An operation that is cancelled kills the sandbox, and the next one starts another."""

    def __init__(
        self, folders: Folders, beginning: Beginning, outfitter: Outfitter, outfit: Outfit
    ) -> None:
        self.folders = folders
        self.outfit = outfit
        self.notes = Notes()
        """What the model must learn with its next tool result."""
        self.tell: Callable[[str], None] = lambda text: None
        """Gets what the people in the thread must learn."""
        self.show_setup: Callable[[str | None], None] = lambda output: None
        """Gets the latest lines of a setup that it waits for, and None once that is over."""
        self._beginning = beginning
        beginning.tell = lambda text: self.tell(text)
        beginning.show = lambda output: self.show_setup(output)
        self._launch = outfitter.outfitted(folders.launch, outfit, self.notes)
        self._start_command = StartCommand(outfit, self.notes, lambda text: self.tell(text))
        self._aftermath = Aftermath(folders.limits, self.notes, lambda text: self.tell(text))
        self._lent: dict[Mount, int] = {}
        self._helper: Channel | None = None
        self._starting = anyio.Lock()

    @property
    def running(self) -> bool:
        return self._helper is not None and self._helper.sandbox.running

    @property
    def has_background_processes(self) -> bool:
        return bool(self._background and self._background.ids())

    @property
    def _background(self) -> BackgroundProcesses | None:
        return self._helper.sandbox.background if self._helper and self.running else None

    async def prepare(self) -> None:
        """Put the files in place and start the sandbox, as far as that is still to do."""
        with _explained("start the sandbox"):
            if self.running:  # another process may have synced the folders, and taken their marker
                await self.folders.fill()
            await self._running_helper()

    def allowed(self, hosts: Iterable[str]) -> None:
        """If `setup` failed for want of one of these, it runs again before the next operation."""
        self._beginning.allowed(hosts)

    async def close(self) -> None:
        """Kill the sandbox with all its processes. The files stay."""
        if self._helper:
            await self._helper.sandbox.kill()

    async def save(self) -> Kept | None:
        """Take a checkpoint of one instant. Returns None if the files were never put in place."""
        return await self.folders.save(self._background)

    async def renew_loans(self) -> None:
        """A running sandbox can be given no other mounts, so it ends if it lacks today's."""
        if _by_inode(await self.outfit.lend()) != self._lent:
            await self.close()

    async def look(self, paths: Sequence[str]) -> list[Found]:
        """The workspace as a `Shelf`."""
        found = []
        async with self._turn("look at the files") as helper:
            for path in paths:
                request: JsonObject = {"type": "look", "path": path, "max_bytes": MAX_BYTES}
                reply = await helper.ask(request, Data)
                found.append(as_found(reply.body))
        return found

    async def holders(self, paths: Sequence[str], names: Sequence[str]) -> list[str]:
        """The subfolders, at or above a path, with a file of such a name. Outer ones come first."""
        async with self._turn("look at the folders") as helper:
            request: JsonObject = {"type": "holders", "paths": [*paths], "names": [*names]}
            reply = await helper.ask(request, Data)
        return [os.fsdecode(folder) for folder in reply.body.split(b"\0") if folder]

    async def read(self, path: str, *, skip_lines: int = 0, max_bytes: int) -> Excerpt:
        async with self._turn(f"read {path}") as helper:
            return await helper.read(path, skip_lines=skip_lines, max_bytes=max_bytes)

    async def write(self, path: str, data: bytes) -> None:
        async with self._turn(f"write {path}") as helper:
            await helper.ask({"type": "write", "path": path}, Done, data)

    async def run(self, command: str, timeout: float) -> AsyncGenerator[Printed, None]:
        """Yields the output so far a few times a second, and once more when it has finished."""
        async with AsyncExitStack() as after_turn, self._turn("run the command") as helper:
            attendant = Attendant(helper, self.outfit.attend)
            after_turn.push_async_callback(attendant.leave)
            request: JsonObject = {"type": "run", "command": command, "timeout": timeout}
            request |= {"errands": True, "max_output": self.folders.limits.output}
            await helper.send(request | {"secrets": [*self.outfit.secrets]})
            deadline = anyio.current_time() + timeout + PATIENCE_SECONDS
            while True:
                patience = deadline - anyio.current_time()
                printed = await helper.receive(Printed, patience=patience, on_call=attendant.take)
                if printed.type == "finished":
                    break
                yield printed
        self._aftermath.finished(printed)
        yield printed

    async def _running_helper(self) -> Channel:
        async with self._starting:
            helper = self._helper
            if helper is None or not helper.sandbox.running or self._beginning.is_rerun_due:
                await self.close()
                await self.folders.fill()
                while self._beginning.is_rerun_due:
                    async with Changes(self.folders).rerunning_setup():
                        await self._beginning.rerun(self.folders.keeper)
                helper = await self._new_helper()
                try:
                    await self._start_command.start(helper)
                except LimitReached:
                    helper = await self._new_helper()
                    self._start_command.give_up()
            return helper

    async def _new_helper(self) -> Channel:
        plan = self.folders.keeper.plan_for_tools(self.folders.limits, self._aftermath.stopped)
        self._lent = _by_inode(await self.outfit.lend())
        plan = replace(plan, mounts=[*plan.mounts, *self._lent])
        helper = self._helper = await Channel.open(self._launch, plan)
        await self._aftermath.restarted(helper)
        return helper

    @asynccontextmanager
    async def _turn(self, action: str) -> AsyncIterator[Channel]:
        with _explained(action):
            helper = await self._running_helper()
            if note := self._beginning.take_note():
                self.notes.add(note)
            async with helper.turn():
                try:
                    await self._start_command.check(helper)
                    yield helper
                except LimitReached:
                    self._aftermath.heard()
                    raise


def _by_inode(mounts: Iterable[Mount]) -> dict[Mount, int]:
    """A mount goes on showing a folder that has since been replaced."""
    return {mount: mount.source.stat().st_ino for mount in mounts}


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise Problem(f"Cannot {action}: {refusal}.") from None
    except SandboxEnded as end:
        raise Problem(
            f"The sandbox ended ({end}), and its background processes with it. "
            "The files are kept, and the next call starts a new one."
        ) from None
