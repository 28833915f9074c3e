"""Makes a session's start, once: a plain clone, or a copy of the prepared environment.

If the session's manifests differ from the default branch's, `setup` runs again in the copy. If it
fails there for want of a host, it runs once more when people have allowed that host.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bot.agent.messages import Frozen
from bot.workspace.api import SandboxConfig, SandboxTrouble, SetupProgress, Verdict
from bot.workspace.checkpointer import Checkpointer, Template
from bot.workspace.diffs import Changes
from bot.workspace.environments import Environment, SetupFailed, Show, SingleFlight
from bot.workspace.events import BotLink
from bot.workspace.folders import Folders, explained, is_disk_full
from bot.workspace.git.submodules import Submodule
from bot.workspace.manifests import fingerprint
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.spares import Spares
from bot.workspace.worker import ObjectId

_SETUP = "The repository's `setup` command"
_PLAIN_CLONE = "This thread works on a plain clone."


class StoredStart(Frozen):
    """The stored result of making a session's start."""

    checkpoint: ObjectId | None = None
    """None for a plain clone that is incomplete or slow to save. That can be made again."""
    is_plain: bool = False
    """Whether the checkpoint is of a plain clone, to which a spare is no nearer than nothing."""
    has_leftovers: bool = True
    """Whether `setup` may have changed source files, which diffs must then leave out."""
    trouble: str | None = None
    """What went wrong with `setup`, for the model of each branch that gets this start."""


class SessionSetup:
    """Fills one branch's folders with the session's start, and runs `setup` again when due."""

    def __init__(
        self,
        folder: Path,
        branch: str,
        config: SandboxConfig,
        environment: Environment | None,
        spares: Spares,
        bot: BotLink,
    ) -> None:
        """`folder` is shared by the session's branches. `environment` is None without a `setup`."""
        self._flight = SingleFlight(folder)
        self._reruns = Reruns(folder, branch)
        self._config = config
        self.environment = environment
        self._spares = spares
        self._bot = bot

    async def fill(self, folders: Folders) -> None:
        """Put the start into the folders. The session's first call makes it."""
        with self._showing() as show:
            async with self._flight.hold(show) as show_all:
                earlier = self.stored_start()
                made, trouble = (earlier, None) if earlier else await self._make(folders, show_all)
                if not earlier:
                    await self._flight.store(made)
        if earlier and earlier.checkpoint:
            await folders.restore(earlier.checkpoint)
        elif earlier:
            await folders.checkpointer.clone(await self._submodules(folders))
        if made.trouble:
            self._note_for_model(made.trouble)
        if trouble:
            self._bot.notify(trouble)
        for host in sorted(self._reruns.awaited) if earlier else ():  # this copy needs them too
            if await self._bot.may_reach(host) == "allow":
                self._reruns.due = True
        if made.checkpoint and made.has_leftovers:
            await Changes(folders).mark_start()

    def stored_start(self) -> StoredStart | None:
        return self._flight.result(StoredStart)

    async def keep_start(self, made: StoredStart) -> None:
        """Store a start that was made on another machine. The store must have its checkpoint."""
        async with self._flight.hold(lambda progress: None):
            await self._flight.store(made)

    def checkpoint(self) -> str | None:
        """Return the checkpoint of the session's start, if one has been made."""
        made = self.stored_start()
        return made.checkpoint if made else None

    def take_spare(self, checkpointer: Checkpointer) -> None:
        made, shared = self.stored_start(), self.environment
        if shared and shared.runner.setup.is_withdrawn:
            return
        if shared and made and made.checkpoint and not made.is_plain:
            self._spares.take(shared, checkpointer)

    def hosts_allowed(self, hosts: Iterable[str]) -> None:
        self._reruns.hosts_allowed(hosts)

    @property
    def is_rerun_due(self) -> bool:
        return self.environment is not None and self._reruns.due

    async def rerun(self, checkpointer: Checkpointer) -> None:
        with explained("run `setup` again"), self._showing() as show:
            if trouble := await self._run_untrusted(checkpointer, show):
                self._note_for_model(trouble)
                self._bot.notify(SandboxTrouble(trouble))
            else:
                self._reruns.leave_note(f"[{_SETUP} ran again, and worked this time.]")

    def take_note(self) -> str | None:
        """Return and forget what the model has yet to learn about `setup`."""
        return self._reruns.take_note() if self.environment else None

    async def _make(
        self, folders: Folders, show: Show
    ) -> tuple[StoredStart, SandboxTrouble | None]:
        """Make the start in the folders. Return what to store, and what to tell the thread."""
        checkpointer, submodules = folders.checkpointer, await self._submodules(folders)
        if self.environment is None:
            return await _plain_clone(folders, submodules), None
        if self.environment.runner.setup.is_withdrawn:
            await checkpointer.clone(submodules)
            return await self._make_here(checkpointer, show)
        try:
            async with self.environment.held(show) as (template, manifests):
                is_contained = await self._copy(template, checkpointer, submodules)
                since = template.checkpoint if is_contained else None
                saved = await checkpointer.save(since=since)
        except SetupFailed as failure:
            text = f"{_SETUP} {failure}"
            made = await _plain_clone(folders, submodules, f"{text}\n{_PLAIN_CLONE}")
            return made, SandboxTrouble(text, _PLAIN_CLONE)

        command = self.environment.runner.setup.command
        if await fingerprint(folders.mirror, folders.start.commit, command) == manifests:
            has_leftovers = template.has_leftovers or not is_contained
            return StoredStart(checkpoint=saved.files, has_leftovers=has_leftovers), None
        return await self._make_here(checkpointer, show)

    async def _make_here(
        self, checkpointer: Checkpointer, show: Show
    ) -> tuple[StoredStart, SandboxTrouble | None]:
        """Run `setup` in the session's own folders, and save the result as its start."""
        trouble = await self._run_untrusted(checkpointer, show)
        made = StoredStart(checkpoint=(await checkpointer.save()).files, trouble=trouble)
        return made, SandboxTrouble(trouble) if trouble else None

    async def _copy(
        self, template: Template, checkpointer: Checkpointer, submodules: list[Submodule]
    ) -> bool:
        """Fill the folders from the template. Return whether the move to `start` was contained."""
        assert self.environment
        await checkpointer.erase()
        try:
            if not self._spares.take(self.environment, checkpointer):
                await checkpointer.copy(self.environment.root, template)
            return await checkpointer.move_checkout(template, submodules)
        except SandboxEnded as error:
            if is_disk_full(error):  # no fault of `setup`, and gone once there is room
                raise
            raise SetupFailed(f"made something that cannot be copied ({error}).") from None

    async def _submodules(self, folders: Folders) -> list[Submodule]:
        extras = await folders.mirror.extras(folders.start.commit, self._config.submodules)
        folders.store_clone_warnings(extras.notes)
        return extras.submodules

    async def _run_untrusted(self, checkpointer: Checkpointer, show: Show) -> str | None:
        """Run `setup` with no more variables and hosts than the agent has. Return any trouble."""
        assert self.environment
        pending: set[str] = set()

        async def permit(host: str) -> Verdict:
            verdict = await self._bot.may_reach(host)
            if verdict == "pending":
                pending.add(host)
                self._reruns.await_host(host)  # at once: the answer may come before the run ends
            return verdict

        self._reruns.begin()
        try:
            await self.environment.runner.run(checkpointer, self._config, permit, show)
        except SetupFailed as failure:
            self._reruns.end()
            sequel = "It runs again once the hosts are allowed." if pending else ""
            return (
                f"{_SETUP} ran for this branch's own manifests, and {failure}\n"
                f"What is installed may be the default branch's. {sequel}"
            ).rstrip()
        self._reruns.succeed(without=pending)
        return None

    def _note_for_model(self, trouble: str) -> None:
        if self.environment:
            command = self.environment.runner.setup.command
            self._reruns.leave_note(f"[{trouble}\nThe command is: {command}]")

    @contextmanager
    def _showing(self) -> Iterator[Show]:
        """Yield a function that shows progress. If it was used, report the end of the block."""
        shown = False

        def show(output: str) -> None:
            nonlocal shown
            shown = True
            self._bot.notify(SetupProgress(output))

        try:
            yield show
        finally:
            if shown:
                self._bot.notify(SetupProgress(None))


async def _plain_clone(
    folders: Folders, submodules: list[Submodule], trouble: str | None = None
) -> StoredStart:
    # A clone that lacks something is not kept as the start, so that the next one tries again.
    checkpoint = await folders.checkpointer.clone(submodules, save=not folders.clone_warnings())
    return StoredStart(checkpoint=checkpoint, is_plain=True, has_leftovers=False, trouble=trouble)


class Reruns:
    """Marker files that say whether `setup` must run again in a branch, across restarts."""

    def __init__(self, folder: Path, branch: str) -> None:
        self._hosts = folder / "awaited"
        self._due = folder / f"{branch}.due"
        self._begun = folder / f"{branch}.begun"
        self._worked = folder / f"{branch}.worked"
        self._note = folder / f"{branch}.note"

    def await_host(self, host: str) -> None:
        """Record that a run was refused a host on which people have yet to decide."""
        self._hosts.mkdir(exist_ok=True)
        (self._hosts / host).touch()

    def hosts_allowed(self, hosts: Iterable[str]) -> None:
        """Make `setup` due again if it was refused one of these hosts before people had decided."""
        if not self.awaited.isdisjoint(hosts):
            self.due = True

    def succeed(self, without: Iterable[str]) -> None:
        """Record that `setup` worked here, and stop waiting for the hosts in `without`."""
        self._worked.touch()
        self.due = False
        for host in without:
            (self._hosts / host).unlink(missing_ok=True)

    @property
    def awaited(self) -> set[str]:
        """The hosts that `setup` was refused before people decided. Empty once it has worked."""
        return set() if self._worked.exists() else {path.name for path in self._hosts.glob("*")}

    @property
    def due(self) -> bool:
        """Whether the command must run in this branch before its next tool call."""
        return self._due.exists() or self._begun.exists()

    @due.setter
    def due(self, due: bool) -> None:
        if due:
            self._due.touch()
        else:
            self._due.unlink(missing_ok=True)
            self.end()

    def begin(self) -> None:
        """Record that a run began. It stays due until it ends, and another can become due."""
        with suppress(FileNotFoundError):
            self._due.replace(self._begun)

    def end(self) -> None:
        self._begun.unlink(missing_ok=True)

    def leave_note(self, note: str) -> None:
        """Keep a note for this branch's model, in place of any that it has not had yet."""
        self._note.write_text(note, "utf-8")

    def take_note(self) -> str | None:
        if not self._note.exists():
            return None
        note = self._note.read_text("utf-8")
        self._note.unlink()
        return note
