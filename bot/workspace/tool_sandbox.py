"""The sandbox in which a branch's tools run: starting it, restarting it, and reporting on it."""

import os
import shlex
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from bot.agent.messages import JsonObject
from bot.phrases import first_few, plain
from bot.problem import Problem
from bot.workspace.api import (
    MAX_LOOK_BYTES,
    START_LOG,
    Excerpt,
    Found,
    Listing,
    Printed,
    Program,
    SandboxConfig,
    SandboxTrouble,
    Unreadable,
)
from bot.workspace.diffs import Changes
from bot.workspace.events import BotLink
from bot.workspace.folders import Folders
from bot.workspace.launcher import ModelNotes, SandboxLauncher
from bot.workspace.proxy.clients import explain_direct_connection
from bot.workspace.sandbox.backend import LimitReached, Mount, SandboxEnded, SandboxLimits
from bot.workspace.sandbox.channel import (
    REPLY_SECONDS,
    DataFrame,
    DoneFrame,
    RequestRefused,
    SandboxChannel,
    last_lines,
)
from bot.workspace.sandbox.pausing import BackgroundProcesses
from bot.workspace.setup import SessionSetup
from bot.workspace.stdio import RunningProgram, StdioSocket

if TYPE_CHECKING:
    from bot.workspace.related import RelatedMounts

_START_EXIT_CODE = "/run/start.code"
_START_LOG_LINES = 15
# Job control gives each level a process group. The time-out then ends only the wait,
# and a `kill 0` in the command spares the shell that records its exit code.
_START_SCRIPT = f"""
set -m
(set -m; bash -c "$command" & set +m; wait $!; echo $? > {_START_EXIT_CODE}) > {START_LOG} 2>&1 &
wait
"""

FindSkills = Callable[[], Awaitable[Mapping[str, Path]]]
"""Returns the host's folder of each of the operator's skills, by its path in a sandbox."""


class ToolSandbox:
    """Runs one operation at a time, and starts a new sandbox whenever the last one is gone."""

    def __init__(
        self,
        folders: Folders,
        setup: SessionSetup,
        config: SandboxConfig,
        launcher: SandboxLauncher,
        find_skills: FindSkills,
        bot: BotLink,
        related: "RelatedMounts | None" = None,
    ) -> None:
        self.notes = ModelNotes()
        self._folders = folders
        self._setup = setup
        self._config = config
        self._find_skills = find_skills
        self._bot = bot
        self._tasks = launcher.tasks
        self._launch = launcher.for_tools(config, self.notes, bot.may_reach, bot.report_refusal)
        if related:
            self._launch = related.added_to(self._launch, self.notes)
        self._stdio = StdioSocket(self._launch)
        if config.runs_programs:
            self._launch = self._stdio.launch
        self._start_command = _StartCommand(config, self.notes, bot)
        self._stops = _StopReporter(folders.limits, self.notes, bot)
        self._skills: dict[Mount, int] = {}
        self._channel: SandboxChannel | None = None
        self._starting = anyio.Lock()

    @property
    def running(self) -> bool:
        return self._channel is not None and self._channel.sandbox.running

    @property
    def background(self) -> BackgroundProcesses | None:
        return self._channel.sandbox.background if self._channel and self.running else None

    async def prepare(self) -> None:
        async with self._bot.delivering():
            with _explained("start the sandbox"):
                if self.running:  # another process may have synced the folders, and unmarked them
                    await self._folders.fill()
                await self._ensure_running()

    async def close(self) -> None:
        if self._channel:
            await self._channel.sandbox.kill()
        await self._stdio.close()

    async def close_if_skills_changed(self) -> None:
        if await self._skill_mounts() != self._skills:
            await self.close()

    async def look(self, paths: Sequence[str]) -> list[Found]:
        found = []
        async with self._turn("look at the files") as channel:
            for path in paths:
                request: JsonObject = {"type": "look", "path": path, "max_bytes": MAX_LOOK_BYTES}
                found.append(_parse_found((await channel.ask(request, DataFrame)).body))
        return found

    async def folders_holding(self, paths: Sequence[str], names: Sequence[str]) -> list[str]:
        async with self._turn("look at the folders") as channel:
            request: JsonObject = {"type": "folders_holding", "paths": [*paths], "names": [*names]}
            reply = await channel.ask(request, DataFrame)
        return [os.fsdecode(folder) for folder in reply.body.split(b"\0") if folder]

    async def read(self, path: str, *, skip_lines: int, max_bytes: int) -> Excerpt:
        async with self._turn(f"read {path}") as channel:
            return await channel.read(path, skip_lines=skip_lines, max_bytes=max_bytes)

    async def write(self, path: str, data: bytes) -> None:
        async with self._writing_turn(f"write {path}") as channel:
            await channel.ask({"type": "write", "path": path}, DoneFrame, data)

    async def run(self, command: str, timeout: float) -> AsyncGenerator[Printed, None]:
        from bot.workspace.host_calls import HostCallHandler  # an idle bot does without it

        async with AsyncExitStack() as after_turn, self._writing_turn("run the command") as channel:
            calls = HostCallHandler(channel, self._bot, self._tasks)
            after_turn.push_async_callback(calls.aclose)
            request: JsonObject = {"type": "run", "command": command, "timeout": timeout}
            request |= {"host_calls": True, "max_output": self._folders.limits.output}
            await channel.send(request | {"secrets": [*self._config.secrets]})
            deadline = anyio.current_time() + timeout + REPLY_SECONDS
            while True:
                max_wait = deadline - anyio.current_time()
                printed = await channel.receive(Printed, max_wait=max_wait, on_call=calls.start)
                if printed.type == "finished":
                    break
                yield printed
            self._stops.command_finished(printed)
        yield printed

    @asynccontextmanager
    async def open_program(self, command: Sequence[str]) -> AsyncIterator[Program]:
        if not self.running:  # if it is, a command may be going on, which `prepare` could end
            await self.prepare()
        with self._folders.changing():  # from then on, it counts as a background process
            stream = await self._stdio.start(command)
        async with stream:
            yield RunningProgram(stream)

    @asynccontextmanager
    async def _turn(self, action: str) -> AsyncIterator[SandboxChannel]:
        """Hold a running sandbox for one operation. `action` names that in a `Problem`."""
        async with self._bot.delivering():
            with _explained(action):
                channel = await self._ensure_running()
                if note := self._setup.take_note():
                    self.notes.add(note)
                async with channel.turn():
                    try:
                        await self._start_command.check(channel)
                        yield channel
                    except LimitReached:
                        self._stops.model_was_told()
                        raise

    @asynccontextmanager
    async def _writing_turn(self, action: str) -> AsyncIterator[SandboxChannel]:
        async with self._turn(action) as channel:
            with self._folders.changing():
                yield channel

    async def _ensure_running(self) -> SandboxChannel:
        async with self._starting:
            channel = self._channel
            if channel is None or not channel.sandbox.running or self._setup.is_rerun_due:
                await self.close()
                await self._folders.fill()
                while self._setup.is_rerun_due:
                    async with Changes(self._folders).rerunning_setup():
                        await self._setup.rerun(self._folders.checkpointer)
                with self._folders.changing():
                    channel = await self._start()
                    try:
                        await self._start_command.run(channel)
                    except LimitReached:
                        channel = await self._start()
                        self._start_command.give_up()
            return channel

    async def _start(self) -> SandboxChannel:
        spec = self._folders.checkpointer.tool_server_spec(
            self._folders.limits, self._stops.stopped
        )
        self._skills = await self._skill_mounts()
        spec = replace(spec, mounts=[*spec.mounts, *self._skills])
        channel = self._channel = await SandboxChannel.open(self._launch, spec)
        await self._stops.restarted(channel)
        return channel

    async def _skill_mounts(self) -> dict[Mount, int]:
        """Return each skill's mount and inode. A mount goes on showing a replaced folder."""
        skills = (await self._find_skills()).items()
        return {Mount(folder, target): folder.stat().st_ino for target, folder in skills}


class _StartCommand:
    """Runs a repository's `start` command in each new sandbox, and reports what goes wrong."""

    def __init__(self, config: SandboxConfig, notes: ModelNotes, bot: BotLink) -> None:
        self._config = config
        self._notes = notes
        self._bot = bot
        self._unfinished = False
        self._failed_last_time = False

    async def run(self, channel: SandboxChannel) -> None:
        """Run the command, and wait for a while. One that takes longer goes on beside the tools."""
        if not (command := self._config.start):
            return
        seconds = self._config.start_seconds
        async with channel.turn():
            try:
                await channel.run(f"command={shlex.quote(command)}{_START_SCRIPT}", seconds)
            except RequestRefused as refusal:
                self._report(f"could not be run: {refusal}.")
                return
            self._unfinished = True
            await self.check(channel)
        if self._unfinished:
            self._notes.add(
                f"[The repository's `start` command is still running after {seconds:g} s, "
                f"so its services may not be ready yet. Its log is {START_LOG}.]"
            )

    def give_up(self) -> None:
        """Report that the command took its sandbox past a limit."""
        self._unfinished = False
        self._report("went past a limit, so this sandbox runs without its services.")

    async def check(self, channel: SandboxChannel) -> None:
        """Report the command if it has failed since. The caller holds the channel's turn."""
        if not self._unfinished or not (code := await self._exit_code(channel)):
            return
        self._unfinished = False
        if code == "0":
            self._failed_last_time = False
            return
        log = await self._end_of_log(channel)
        ending = f"The end of {START_LOG}:\n```\n{log}\n```" if log else "It printed nothing."
        self._report(f"failed with exit code {code}. {ending}")

    def _report(self, what: str) -> None:
        text = f"The repository's `start` command {what}"
        self._notes.add(f"[{text}]")
        if not self._failed_last_time:  # every stop and idle spell brings a new sandbox
            self._bot.notify(SandboxTrouble(text))
        self._failed_last_time = True

    async def _exit_code(self, channel: SandboxChannel) -> str:
        """Return the command's exit code, or an empty text while it runs."""
        try:
            excerpt = await channel.read(_START_EXIT_CODE, max_bytes=4)
        except RequestRefused:
            return ""
        return excerpt.body.decode(errors="replace").strip()

    async def _end_of_log(self, channel: SandboxChannel) -> str:
        secrets = self._config.secrets
        # A generous part, since a progress bar of any length comes out as one line.
        printed = await channel.run(f"tail -c 8M {START_LOG}", REPLY_SECONDS, secrets=secrets)
        return last_lines(printed, secrets, _START_LOG_LINES)


class _StopReporter:
    """Tells the model, and at times the thread, what a limit or a kill did to the sandbox."""

    def __init__(self, limits: SandboxLimits, notes: ModelNotes, bot: BotLink) -> None:
        self._limits = limits
        self._notes = notes
        self._bot = bot
        self._untold_reason: str | None = None

    def stopped(self, reason: str) -> None:
        self._untold_reason = reason
        self._bot.notify(SandboxTrouble(f"The sandbox was stopped: {reason}. Its files are kept."))

    def model_was_told(self) -> None:
        """Record that a tool's error has given the model the reason for the stop."""
        self._untold_reason = None

    async def restarted(self, channel: SandboxChannel) -> None:
        """Explain the last stop, and clear up after it. No process can hold a lock yet."""
        if reason := self._untold_reason:
            self._notes.add(f"[The sandbox was stopped, with its background processes: {reason}.]")
            self.model_was_told()
        try:
            async with channel.turn():
                reply = await channel.ask({"type": "repair"}, DataFrame)
        except RequestRefused:
            return  # the model has made the workspace unreadable, and can mend that itself
        locks, _, journals = reply.body.decode(errors="replace").partition("\0\0")
        if locks:
            self._notes.add(f"[A git that was killed had left locks, now removed: {_some(locks)}.]")
        if journals:
            self._notes.add(
                "[An adoption was cut short and could not be taken back. "
                f"The files that it displaced are in {_some(journals)}.]"
            )

    def command_finished(self, printed: Printed) -> None:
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
        self._bot.notify(SandboxTrouble(text))


def _some(joined: str) -> str:
    return first_few([plain(name) for name in joined.split("\0")])


def _parse_found(reply: bytes) -> Found:
    """Read the tool server's reply to a `look`: a letter for what is there, and then the rest."""
    match reply[:1], reply[1:]:
        case b"f", content:
            return content
        case b"d", names:
            return Listing([os.fsdecode(name) for name in names.split(b"\0") if name])
        case b"!", reason:
            return Unreadable(reason.decode(errors="replace"))
    return None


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
