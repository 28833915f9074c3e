"""Runs a repository's `start` command in each new sandbox, and reports what goes wrong.

Tells the model, and at times the thread, what a limit or a kill did to a branch's sandbox.

One branch's files, and the sandbox in which its tools run.
"""

import os
import shlex
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace

import anyio

from bot.agent.messages import JsonObject
from bot.problem import Problem
from bot.workspace.checkpointer import SavedCheckpoint
from bot.workspace.checkpoints import Folders
from bot.workspace.config import Notes, SandboxConfig
from bot.workspace.diffs import Changes
from bot.workspace.files import MAX_BYTES, Found, as_found
from bot.workspace.host_calls import HostCallHandler
from bot.workspace.launcher import SandboxLauncher
from bot.workspace.proxy.clients import explain_direct_connection
from bot.workspace.remedies import first_few, plain
from bot.workspace.sandbox.backend import LimitReached, Mount, SandboxEnded, SandboxLimits
from bot.workspace.sandbox.channel import (
    PATIENCE_SECONDS,
    Channel,
    Data,
    Done,
    Excerpt,
    Printed,
    RequestRefused,
    last_lines,
)
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.setup import SessionSetup

LOG = "/tmp/start.log"
_EXIT_CODE = "/run/start.code"
_LOG_LINES = 15

# Job control gives each level a process group. The time-out then ends only the wait,
# and a `kill 0` in the command spares the shell that records its exit code.
_SCRIPT = f"""
set -m
(set -m; bash -c "$command" & set +m; wait $!; echo $? > {_EXIT_CODE}) > {LOG} 2>&1 &
wait
"""


class StartCommand:
    def __init__(self, outfit: SandboxConfig, notes: Notes, tell: Callable[[str], None]) -> None:
        self._outfit = outfit
        self._notes = notes
        self._tell = tell
        self._unfinished = False
        self._failed_last_time = False

    async def start(self, helper: Channel) -> None:
        if not self._outfit.start:
            return
        seconds = self._outfit.start_seconds
        async with helper.turn():
            try:
                await helper.run(f"command={shlex.quote(self._outfit.start)}{_SCRIPT}", seconds)
            except RequestRefused as refusal:
                self._report(f"could not be run: {refusal}.")
                return
            self._unfinished = True
            await self.check(helper)
        if self._unfinished:
            self._notes.add(
                f"[The repository's `start` command is still running after {seconds:g} s, "
                f"so its services may not be ready yet. Its log is {LOG}.]"
            )

    def give_up(self) -> None:
        """The command took its sandbox past a limit."""
        self._unfinished = False
        self._report("went past a limit, so this sandbox runs without its services.")

    async def check(self, helper: Channel) -> None:
        """See whether the command has ended since. The caller holds the helper's turn."""
        if not self._unfinished or not (code := await _exit_code(helper)):
            return
        self._unfinished = False
        if code == "0":
            self._failed_last_time = False
            return
        log = await self._end_of_log(helper)
        ending = f"The end of {LOG}:\n```\n{log}\n```" if log else "It printed nothing."
        self._report(f"failed with exit code {code}. {ending}")

    def _report(self, what: str) -> None:
        text = f"The repository's `start` command {what}"
        self._notes.add(f"[{text}]")
        if not self._failed_last_time:  # every stop and idle spell brings a new sandbox
            self._tell(text)
        self._failed_last_time = True

    async def _end_of_log(self, helper: Channel) -> str:
        secrets = self._outfit.secrets
        # A generous part, since a progress bar of any length comes out as one line.
        printed = await helper.run(f"tail -c 8M {LOG}", PATIENCE_SECONDS, secrets=secrets)
        return last_lines(printed, secrets, _LOG_LINES)


async def _exit_code(helper: Channel) -> str:
    """Empty while the command runs."""
    try:
        excerpt = await helper.read(_EXIT_CODE, max_bytes=4)
    except RequestRefused:
        return ""
    return excerpt.body.decode(errors="replace").strip()


class StopReporter:
    def __init__(self, limits: SandboxLimits, notes: Notes, tell: Callable[[str], None]) -> None:
        self._limits = limits
        self._notes = notes
        self._tell = tell
        self._unheard: str | None = None

    def stopped(self, reason: str) -> None:
        self._unheard = reason
        self._tell(f"The sandbox was stopped: {reason}. Its files are kept.")

    def heard(self) -> None:
        """A tool's error has given the model the reason."""
        self._unheard = None

    async def restarted(self, helper: Channel) -> None:
        """Nothing has run in the new sandbox yet, so no process can hold a lock."""
        if reason := self._unheard:
            self._notes.add(f"[The sandbox was stopped, with its background processes: {reason}.]")
            self.heard()
        try:
            async with helper.turn():
                reply = await helper.ask({"type": "mend"}, Data)
        except (
            RequestRefused
        ):  # the model has made the workspace unreadable, and can mend that itself
            return
        locks, _, journals = reply.body.decode(errors="replace").partition("\0\0")
        if locks:
            self._notes.add(f"[A git that was killed had left locks, now removed: {_some(locks)}.]")
        if journals:
            self._notes.add(
                "[An adoption was cut short and could not be taken back. "
                f"The files that it displaced are in {_some(journals)}.]"
            )

    def finished(self, printed: Printed) -> None:
        if note := explain_direct_connection(printed.body):
            self._notes.add(note)
        if printed.flooded:
            self._report(f"A command was stopped: {self._limits.too_much_output}.")
        if printed.flooded_earlier:
            self._report(f"A background process lost its output: {self._limits.too_much_output}.")
        if printed.outgrew_a_file:
            self._report(f"A command was stopped: {self._limits.too_big_a_file}.")

    def _report(self, text: str) -> None:
        self._notes.add(f"[{text}]")
        self._tell(text)


def _some(joined: str) -> str:
    return first_few([plain(name) for name in joined.split("\0")])


class Workspace:
    """An operation that is cancelled kills the sandbox, and the next one starts another."""

    def __init__(
        self,
        folders: Folders,
        beginning: SessionSetup,
        outfitter: SandboxLauncher,
        outfit: SandboxConfig,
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
        self._aftermath = StopReporter(folders.limits, self.notes, lambda text: self.tell(text))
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

    async def save(self) -> SavedCheckpoint | None:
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
            attendant = HostCallHandler(helper, self.outfit.attend)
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
    except RequestRefused as refusal:
        raise Problem(f"Cannot {action}: {refusal}.") from None
    except SandboxEnded as end:
        raise Problem(
            f"The sandbox ended ({end}), and its background processes with it. "
            "The files are kept, and the next call starts a new one."
        ) from None
