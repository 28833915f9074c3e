"""What a session remembers of a `setup` that failed, so that it outlives an idle spell.

A session's start: a plain clone, or a copy of the prepared environment. It is made once.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from bot.agent.messages import Frozen
from bot.workspace.checkpointer import Checkpointer
from bot.workspace.checkpoints import Folders, explained, is_disk_full
from bot.workspace.config import SandboxConfig, Verdict
from bot.workspace.diffs import Changes
from bot.workspace.environments import Environment, SetupFailed, Show, SingleFlight, run_setup
from bot.workspace.git.submodules import Submodule
from bot.workspace.manifests import fingerprint
from bot.workspace.sandbox.backend import SandboxEnded


class Reruns:
    def __init__(self, folder: Path, branch: str) -> None:
        self._hosts = folder / "awaited"
        self._due = folder / f"{branch}.due"
        self._begun = folder / f"{branch}.begun"
        self._worked = folder / f"{branch}.worked"
        self._note = folder / f"{branch}.note"

    def await_host(self, host: str) -> None:
        self._hosts.mkdir(exist_ok=True)
        (self._hosts / host).touch()

    def succeed(self, without: Iterable[str]) -> None:
        """The command has worked in this branch. No branch needs the hosts that it did without."""
        self._worked.touch()
        self.due = False
        for host in without:
            (self._hosts / host).unlink(missing_ok=True)

    @property
    def awaited(self) -> set[str]:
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
        """A run that is due stays so until it ends, and another can become due meanwhile."""
        with suppress(FileNotFoundError):
            self._due.replace(self._begun)

    def end(self) -> None:
        self._begun.unlink(missing_ok=True)

    def leave_note(self, note: str) -> None:
        """For this branch's model, in place of any that it has not had yet."""
        self._note.write_text(note, "utf-8")

    def take_note(self) -> str | None:
        if not self._note.exists():
            return None
        note = self._note.read_text("utf-8")
        self._note.unlink()
        return note


_SETUP = "The repository's `setup` command"


class _Made(Frozen):
    checkpoint: str | None = None
    """None for a plain clone, which can be made again."""
    trouble: str | None = None


class SessionSetup:
    """Serves one branch. `folder` is its session's, and `environment` None without a `setup`."""

    def __init__(
        self, folder: Path, branch: str, outfit: SandboxConfig, environment: Environment | None
    ) -> None:
        self.tell: Callable[[str], None] = lambda text: None
        self.show: Callable[[str | None], None] = lambda output: None
        self._turns = SingleFlight(folder)
        self._reruns = Reruns(folder, branch)
        self._outfit = outfit
        self._environment = environment

    async def fill(self, folders: Folders) -> None:
        with self._showing() as show:
            async with self._turns.take(show) as show_all:
                earlier = self._turns.result(_Made)
                made = earlier or await self._make(folders, show_all)
                await self._turns.leave(made)
        if earlier and earlier.checkpoint:
            await folders.keeper.restore(earlier.checkpoint)
        elif earlier:
            await folders.keeper.clone(await self._submodules(folders))
        if made.trouble:
            self._report(made.trouble, to_thread=not earlier)
        for host in sorted(self._reruns.awaited) if earlier else ():  # this copy needs them too
            if await self._outfit.permit(host) == "allow":
                self._reruns.due = True
        if made.checkpoint:
            await Changes(folders).mark_start()

    def checkpoint(self) -> str | None:
        made = self._turns.result(_Made)
        return made.checkpoint if made else None

    def allowed(self, hosts: Iterable[str]) -> None:
        """If a run of `setup` was refused one of these for want of an answer, another is due."""
        if not self._reruns.awaited.isdisjoint(hosts):
            self._reruns.due = True

    @property
    def is_rerun_due(self) -> bool:
        return self._environment is not None and self._reruns.due

    async def rerun(self, keeper: Checkpointer) -> None:
        with explained("run `setup` again"), self._showing() as show:
            if trouble := await self._run_privately(keeper, show):
                self._report(trouble, to_thread=True)
            else:
                self._reruns.leave_note(f"[{_SETUP} ran again, and worked this time.]")

    def take_note(self) -> str | None:
        """What the model has yet to learn."""
        return self._reruns.take_note() if self._environment else None

    async def _make(self, folders: Folders, show: Show) -> _Made:
        keeper, submodules = folders.keeper, await self._submodules(folders)
        if self._environment is None:
            await keeper.clone(submodules)
            return _Made()
        try:
            async with self._environment.held(show) as (template, manifests):
                try:
                    await keeper.copy(self._environment.root, template, submodules)
                except SandboxEnded as error:
                    if is_disk_full(error):  # no fault of `setup`, and gone once there is room
                        raise
                    raise SetupFailed(f"made something that cannot be copied ({error}).") from None
        except SetupFailed as failure:
            await keeper.clone(submodules)
            return _Made(trouble=f"{_SETUP} {failure}\nThis thread works on a plain clone.")

        command, trouble = self._environment.setup.command, None
        if await fingerprint(folders.mirror, folders.start.commit, command) != manifests:
            trouble = await self._run_privately(keeper, show)
        return _Made(checkpoint=(await keeper.save()).files, trouble=trouble)

    async def _submodules(self, folders: Folders) -> list[Submodule]:
        extras = await folders.mirror.extras(folders.start.commit, self._outfit.submodules)
        folders.keep_notes(extras.notes)
        return extras.submodules

    async def _run_privately(self, keeper: Checkpointer, show: Show) -> str | None:
        """With no more than the agent has. Returns what went wrong."""
        assert self._environment
        setup, outfitter = self._environment.setup, self._environment.outfitter
        pending: set[str] = set()

        async def permit(host: str) -> Verdict:
            verdict = await self._outfit.permit(host)
            if verdict == "pending":
                pending.add(host)
                self._reruns.await_host(host)  # at once: the answer may come before the run ends
            return verdict

        self._reruns.begin()
        try:
            await run_setup(setup, keeper, outfitter, replace(self._outfit, permit=permit), show)
        except SetupFailed as failure:
            self._reruns.end()
            sequel = "It runs again once the hosts are allowed." if pending else ""
            return (
                f"{_SETUP} ran for this branch's own manifests, and {failure}\n"
                f"What is installed may be the default branch's. {sequel}"
            ).rstrip()
        self._reruns.succeed(without=pending)
        return None

    def _report(self, trouble: str, *, to_thread: bool) -> None:
        if self._environment:
            command = self._environment.setup.command
            self._reruns.leave_note(f"[{trouble}\nThe command is: {command}]")
        if to_thread:
            self.tell(trouble)

    @contextmanager
    def _showing(self) -> Iterator[Show]:
        shown = False

        def show(output: str) -> None:
            nonlocal shown
            shown = True
            self.show(output)

        try:
            yield show
        finally:
            if shown:
                self.show(None)
