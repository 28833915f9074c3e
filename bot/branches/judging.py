"""Judges a race or a comparison: proves each contender's change, and tries it with others' tests.

A contender's tests are run on other code only if they pass on its own. In such a trial the other's
own test changes are taken out, so that the suite is exactly the author's.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

import anyio

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.checks import CheckRunner, Overlay, SavedFiles, files_at
from bot.branches.history import answer_entry
from bot.branches.proof import Prover
from bot.branches.records import Answer, CheckRun, RequestCost
from bot.branches.run import StopSignal
from bot.coding.changed_tests import LINES_OF_INTEREST, SortedChange, sort_change
from bot.coding.ranking import Contender, Trial
from bot.problem import Problem, explain
from bot.sessions.tree import EntryList
from bot.workspace.api import Diff, Size

_FORKS_AT_ONCE = 3  # for the contenders' own checks, and as many again for the trials
_CUT_SHORT = "Not all of its checks were run."
_NO_DIFF = Diff(size=Size(), files=(), patch=b"")
_RAN_TO_ITS_END = ("passed", "failed", "already_failing", "flaky")


@dataclass(frozen=True)
class _Entrant:
    """A contender with its files."""

    contender: Contender
    saved: SavedFiles
    change: SortedChange
    tests: Hashable
    code: Hashable
    """These two are equal for entrants whose test files, or whose other files, are the same."""

    @property
    def has_usable_tests(self) -> bool:
        return self.contender.passed and self.change.has_new_tests and not self.change.mixed


class Judging:
    """Fills in the contenders of one board. After a restart, it finds its results in the log."""

    def __init__(
        self,
        branch: Branch,
        *,
        work: str,
        payer: str | None,
        stop: StopSignal,
        on_change: Callable[[], None],
    ) -> None:
        """The runs are logged in `branch`, which may be any branch of the contenders' session."""
        self._branch = branch
        self._command = (branch.repo and branch.repo.check) or ""
        self._on_change = on_change
        # With a runner for each, a late contender's check does not wait behind many trials.
        self._checks = _BoundedRunner(branch, self._command, work, payer, stop)
        self._trials = _BoundedRunner(branch, self._command, work, payer, stop)
        self._entrants: list[_Entrant] = []
        self._forks: dict[Hashable, tuple[SavedFiles, Overlay | None]] = {}
        """For each pair of tests and code, the one fork in which it is run."""

    @property
    def has_check(self) -> bool:
        return bool(self._command)

    @property
    def was_cut_short(self) -> bool:
        """Whether a run is missing because the work was stopped, paused or given up."""
        return self._checks.was_cut_short or self._trials.was_cut_short

    def give_up(self, reason: str) -> None:
        """Start no more runs. The results that the log has still count."""
        for runner in self._checks, self._trials:
            runner.give_up(reason)

    async def judge(self, contender: Contender, branch: Branch, since: int, number: int) -> None:
        """Judge what a branch changed from one answer to another. One not finished is only sized.

        The trials between two contenders are run by whichever of them is checked later.
        """
        _add_up_effort(contender, branch, since, number)
        try:
            before, after = await files_at(branch, since), await files_at(branch, number)
            entrant = await self._measure(contender, before, after)
            self._on_change()
            if contender.is_finished and self.has_check:
                contender.proof = await Prover(self._checks).prove(before, after)
                self._on_change()
                if entrant and contender.proof.check in _RAN_TO_ITS_END:
                    await self._run_trials(entrant)
        except Exception as error:  # the others are judged all the same
            contender.trouble = self._branch.secrets.mask(explain(error))

    async def _measure(
        self, contender: Contender, before: SavedFiles, after: SavedFiles
    ) -> _Entrant | None:
        """Fill in what the contender changed. Return None if that cannot be listed."""
        repo, mask = self._branch.repo, self._branch.secrets.mask
        workspace, trees = files.workspace_of(self._branch), (before.tree, after.tree)
        has_changed = before.tree != after.tree
        try:
            diff = await workspace.diff(*trees) if has_changed else _NO_DIFF
            contender.size = diff.size
            changed = await workspace.list_changes(*trees, LINES_OF_INTEREST) if has_changed else []
        except Problem as problem:  # its own check can still run
            contender.trouble = mask(f"{problem} So it is not compared with the others' files.")
            return None
        change = sort_change(changed, self._command, repo.test_files if repo else ())
        blobs = {file.path: None if file.is_deleted else file.blob for file in changed}
        source = (file for file in diff.files if file.path in change.others)
        contender.source_lines = sum(file.added + file.removed for file in source)
        contender.changes_source = bool(change.others)
        contender.has_mixed_tests = bool(change.mixed)
        contender.contents = {mask(path): blobs[path] for path in (*change.others, *change.tests)}
        tests, code = (
            (diff.upstream, *((path, blobs[path]) for path in paths))
            for paths in (change.tests, change.others)
        )
        return _Entrant(contender, after, change, tests, code)

    async def _run_trials(self, entrant: _Entrant) -> None:
        """Try an entrant with the tests of those that were checked before, and them with its."""
        earlier = [*self._entrants]
        self._entrants.append(entrant)
        self._forks.setdefault((entrant.tests, entrant.code), (entrant.saved, None))
        async with anyio.create_task_group() as tasks:
            for other in earlier:
                for author, tried in (entrant, other), (other, entrant):
                    if author.has_usable_tests:
                        tasks.start_soon(self._run_trial, author, tried)

    async def _run_trial(self, author: _Entrant, tried: _Entrant) -> None:
        try:
            trial = await self._trial_in(*self._fork_for(author, tried))
        except Problem:
            if self._trials.was_cut_short:
                return
            trial = Trial("unclear")
        tried.contender.trials[author.contender.number] = trial
        self._on_change()

    def _fork_for(self, author: _Entrant, tried: _Entrant) -> tuple[SavedFiles, Overlay | None]:
        """Return the files with one's tests and another's code. Equal pairs get the same files."""
        if author.tests == tried.tests:
            return tried.saved, None
        paths = tuple(sorted({*author.change.tests, *tried.change.tests}))
        fork = tried.saved, Overlay(author.saved.tree, paths)
        return self._forks.setdefault((author.tests, tried.code), fork)

    async def _trial_in(self, saved: SavedFiles, overlay: Overlay | None) -> Trial:
        """Run the check. A failure counts only if it comes a second time."""
        entry, run = await self._trials.run("Trying", saved, overlay)
        if run.outcome == "passed":
            return Trial("passed")
        if run.hosts:
            return Trial("unclear", entry)
        if run.outcome == "timed_out":
            return Trial("timed_out", entry)
        _, again = await self._trials.run("Trying once more", saved, overlay, attempt=2)
        return Trial("unclear" if again.outcome == "passed" else "failed", entry)


def _add_up_effort(contender: Contender, branch: Branch, since: int, number: int) -> None:
    """Fill in the time and the cost of the answers that lead from one answer to another."""
    tree = branch.log.tree
    path = EntryList(tree.path_to(answer_entry(branch, number)))
    runs = {each.run: each for each in path.records(Answer).values() if each.number > since}
    spent = tree.everything.records(RequestCost).values()
    contender.seconds = sum(answer.seconds for answer in runs.values())
    contender.costs = tuple(each.amount for each in spent if each.run in runs)


class _BoundedRunner(CheckRunner):
    """Serves many tasks with a few forks at once, and runs once what several of them ask for.

    After a stop it still returns what the log has, and raises a `Problem` for anything else.
    """

    def __init__(
        self, branch: Branch, command: str, work: str, payer: str | None, stop: StopSignal
    ) -> None:
        super().__init__(
            branch, command, work=work, payer=payer, on_progress=lambda progress: None, reuse=True
        )
        self.was_cut_short = False
        self._stop = StopSignal(stop)
        self._stop_reason = _CUT_SHORT
        self._free_forks = anyio.Semaphore(_FORKS_AT_ONCE)
        self._locks: defaultdict[Hashable, anyio.Lock] = defaultdict(anyio.Lock)

    def give_up(self, reason: str) -> None:
        self._stop_reason = reason
        self._stop.cancel()

    async def run(
        self, label: str, saved: SavedFiles, overlay: Overlay | None = None, *, attempt: int = 1
    ) -> tuple[str, CheckRun]:
        subject = saved.checkpoint, overlay, attempt
        with self._stop.scope():
            # A stop ends the block at its first wait, and a logged result needs none.
            async with nullcontext() if self._stop.cancelled else self._turn(subject):
                return await super().run(label, saved, overlay, attempt=attempt)
        self.was_cut_short = True
        raise Problem(self._stop_reason)

    @asynccontextmanager
    async def _turn(self, subject: Hashable) -> AsyncIterator[None]:
        async with self._locks[subject], self._free_forks:
            yield
