"""Runs the repository's check, or another command, on saved files in a temporary fork.

Each result is logged, so that work which a restart has cut off runs nothing twice.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256

import anyio

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.history import saved_point, source_tree
from bot.branches.records import Checkpoint, CheckRun
from bot.branches.settings import RepoSettings
from bot.coding import output
from bot.coding.changed_tests import LINES_OF_INTEREST, SortedChange, sort_change
from bot.coding.proof import CheckProgress, failing_lines
from bot.phrases import paths_named
from bot.problem import Problem
from bot.sessions.tree import EntryList
from bot.workspace.api import Printed, Workspace

NO_CHECK = "This repository has no `check`, so there is nothing to run. `!setup` finds one."


@dataclass(frozen=True)
class SavedFiles:
    """The files at one moment of a session. The defaults stand for its start."""

    checkpoint: str | None = None
    tree: str | None = None
    """The snapshot of the source files."""
    left_out: tuple[str, ...] = ()
    """What was too big for the checkpoint."""
    commit: str | None = None
    """If set, the files are a fresh clone of this fetched commit, and `tree` is the commit's."""


@dataclass(frozen=True)
class Overlay:
    """Some source files of another snapshot, which take the place of a fork's own."""

    tree: str | None
    paths: tuple[str, ...] | None = None
    """None takes all of them, with whatever they have from upstream."""


async def files_at(branch: Branch, number: int) -> SavedFiles:
    """Return the files as they were at an answer, or raise a `Problem` if they were not saved."""
    point = branch.log.tree.entries[await saved_point(branch, number)]
    if saved := EntryList([point]).latest(Checkpoint):
        return SavedFiles(saved.files, await source_tree(branch, number), saved.left_out)
    return SavedFiles()


def check_of(branch: Branch) -> str:
    """Return the repository's check, or raise a `Problem` if it has none."""
    if not (branch.repo and branch.repo.check):
        raise Problem(NO_CHECK)
    return branch.repo.check


def failing_lines_of(branch: Branch, entry: str) -> str:
    """Return what was kept of the output of the session's failed check with this entry."""
    if run := branch.log.tree.everything.records(CheckRun).get(entry):
        return run.lines
    raise Problem("That check is not this thread's.")


async def sorted_change(branch: Branch, old: SavedFiles, new: SavedFiles) -> SortedChange:
    """Return what differs between two moments, sorted into tests and other files."""
    repo, listing = _repo(branch), files.workspace_of(branch).list_changes
    changed = await listing(old.tree, new.tree, LINES_OF_INTEREST) if old.tree != new.tree else []
    return sort_change(changed, repo.check or "", repo.test_files)


class CheckRunner:
    """Runs one command for one piece of work, on any saved files of a branch's session."""

    def __init__(
        self,
        branch: Branch,
        command: str,
        *,
        work: str,
        payer: str | None,
        on_progress: Callable[[CheckProgress], None],
        reuse: bool = False,
    ) -> None:
        """`work` names the job, so that its next try finds the results of this one.

        With `reuse`, a clear result that other work got on the very same files counts too.
        """
        self.branch = branch
        self.shown_command = branch.secrets.mask(command)
        self._command = command
        self._work = work
        self._payer = payer
        self._on_progress = on_progress
        self._reuse = reuse

    async def run(
        self, label: str, saved: SavedFiles, overlay: Overlay | None = None, *, attempt: int = 1
    ) -> tuple[str, CheckRun]:
        """Return the entry and the record of a run. Raise a `Problem` if none was seen to its end.

        `label` tells people what it is for. A higher `attempt` runs the same thing again.
        """
        if saved.left_out:
            raise Problem(
                f"A fork would lack what is too big to save: {paths_named(saved.left_out)}."
            )
        subject = self._subject(saved, overlay, attempt)
        if earlier := self._earlier(subject):
            return earlier
        progress = CheckProgress(label, self.shown_command)
        return await self.branch.services.slots.in_background(
            self._payer,
            partial(self._run_and_record, subject, saved, overlay, progress),
            on_wait=partial(self._on_progress, progress),
        )

    def logged_pass(self, saved: SavedFiles) -> CheckRun | None:
        """Return a logged run that passed on these files, at a first or a second attempt."""
        found = filter(None, (self._earlier(self._subject(saved, None, each)) for each in (1, 2)))
        return next((run for _, run in found if run.outcome == "passed"), None)

    def _subject(self, saved: SavedFiles, overlay: Overlay | None, attempt: int) -> str:
        origin = saved.commit or saved.checkpoint
        parts = self._command, origin, overlay and (overlay.tree, overlay.paths), attempt
        return sha256(ascii(parts).encode()).hexdigest()

    def _earlier(self, subject: str) -> tuple[str, CheckRun] | None:
        runs = self.branch.log.tree.everything.records(CheckRun)
        same = [(entry, run) for entry, run in reversed(runs.items()) if run.subject == subject]
        own = [(entry, run) for entry, run in same if run.work == self._work]
        others = [(entry, run) for entry, run in same if self._reuse and run.is_clear]
        return next(iter(own or others), None)

    async def _run_and_record(
        self, subject: str, saved: SavedFiles, overlay: Overlay | None, progress: CheckProgress
    ) -> tuple[str, CheckRun]:
        progress = replace(progress, started=anyio.current_time())
        self._on_progress(progress)
        async with self._fork(saved, overlay) as fork:
            started = anyio.current_time()
            printed = await self._run_in(fork, progress)
            seconds = round(anyio.current_time() - started, 1)
            mask, passed = self.branch.secrets.mask, printed.code == 0
            text = "\n".join([output.format_command_output(printed, mask), *fork.take_notes()])
            run = CheckRun(
                work=self._work,
                subject=subject,
                outcome="passed" if passed else "timed_out" if printed.code is None else "failed",
                lines="" if passed else failing_lines(mask(text)),
                hosts=tuple(map(mask, fork.refused_hosts)),
                seconds=seconds,
            )
            return self.branch.record(run), run

    @asynccontextmanager
    async def _fork(self, saved: SavedFiles, overlay: Overlay | None) -> AsyncIterator[Workspace]:
        if saved.commit:
            opening = files.fresh_fork(self.branch, saved.commit)
        else:
            opening = files.temporary_fork(self.branch, saved.checkpoint)
        async with opening as fork:
            await fork.fill()
            if overlay:  # before the sandbox starts, so that the services of `start` have it too
                await fork.overlay(overlay.tree, saved.tree, overlay.paths)
            await fork.prepare()
            yield fork

    async def _run_in(self, fork: Workspace, progress: CheckProgress) -> Printed:
        seconds, mask = _repo(self.branch).check_minutes * 60, self.branch.secrets.mask
        async with aclosing(fork.run(self._command, seconds)) as reports:
            async for printed in reports:
                self._on_progress(replace(progress, output=output.format_progress(printed, mask)))
        if printed.flooded:
            raise Problem("The command was stopped for printing too much.")
        return printed


def _repo(branch: Branch) -> RepoSettings:
    return branch.repo or RepoSettings(url="unknown")
