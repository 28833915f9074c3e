"""The records of a review, the findings that the agent reports, and their reproduction.

A review is named by the id of the job that started it.
"""

from datetime import UTC, datetime
from itertools import dropwhile
from posixpath import normpath

from pydantic import Field

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.checks import CheckRunner, SavedFiles
from bot.branches.records import Answer, CheckRun
from bot.coding.changed_tests import USUAL_TEST_FILES, matcher
from bot.coding.proof import CheckProgress
from bot.coding.review import (
    MOST_FINDINGS,
    Finding,
    Reproduction,
    Review,
    is_same_failure,
    surroundings_of,
)
from bot.phrases import paths_named, plain
from bot.problem import Problem
from bot.sessions.entries import Entry, MessageEntry, Record
from bot.sessions.tree import EntryList
from bot.workspace.api import MAX_LOOK_BYTES, WORKSPACE, Printed, ReportFinding, Workspace

_LONGEST_TEXT = 1500  # characters
_LONGEST_COMMAND = 3000
_OUTPUT_LINES = 15
_SETUP_NOTE = (
    "[The repository's `setup` command"  # a fresh clone has this note only after a failure
)


class ReviewAskedElsewhere(Record):
    """Records that a message in another thread began this session, so that it begins no other."""

    kind = "review_asked_elsewhere"
    origin: str

    def key(self) -> str:
        return self.origin


class ReviewStarted(Record):
    """Records what a review is of, in one write with its prompt."""

    kind = "review_started"
    review: str
    number: int
    commit: str
    tree: str
    merge_base: str
    base_tree: str
    since: str | None
    folder: str
    """Where in the sandbox the commit is checked out."""
    prompt: str
    """The entry of the accepted message."""
    known: tuple[Finding, ...] = ()
    """The findings of earlier reviews."""

    @property
    def head_files(self) -> SavedFiles:
        return SavedFiles(tree=self.tree, commit=self.commit)

    @property
    def base_files(self) -> SavedFiles:
        return SavedFiles(tree=self.base_tree, commit=self.merge_base)


class FindingReported(Record):
    """Records a finding. A later one on the same line replaces it."""

    kind = "finding_reported"
    review: str
    finding: Finding


class ReviewMade(Record):
    """Records a review as the thread shows it."""

    kind = "review_made"
    review: str
    content: Review
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class ReviewPosted(ReviewMade):
    """Records that a review is on the forge. Only then do other threads take account of it."""

    kind = "review_posted"
    pull: str
    """The pull request's web address."""
    url: str

    def key(self) -> str:
        return f"{self.pull} {self.review}"


def started_review(branch: Branch, review: str) -> ReviewStarted | None:
    return next(
        (each for each in branch.own(ReviewStarted).values() if each.review == review), None
    )


def is_review_prompt(branch: Branch, prompt: str) -> bool:
    return any(each.prompt == prompt for each in branch.own(ReviewStarted).values())


def made_review(branch: Branch, review: str) -> ReviewMade | None:
    return next((each for each in branch.own(ReviewMade).values() if each.review == review), None)


def posted_review(branch: Branch, review: str) -> ReviewPosted | None:
    return next((each for each in branch.own(ReviewPosted).values() if each.review == review), None)


def answer_of(branch: Branch, started: ReviewStarted) -> Answer | None:
    """Return how the run ended that gave the model a review's prompt, if it has."""

    def is_earlier(entry: Entry) -> bool:
        return not (isinstance(entry, MessageEntry) and started.prompt in entry.sources)

    later = EntryList(dropwhile(is_earlier, branch.own_entries))
    return next(iter(later.records(Answer).values()), None)


# Findings


def findings_of(branch: Branch, review: str) -> list[Finding]:
    """Return a review's findings, with the last one for each line."""
    reported = (each for each in branch.own(FindingReported).values() if each.review == review)
    return [*{(each.finding.path, each.finding.line): each.finding for each in reported}.values()]


async def record_finding(branch: Branch, report: ReportFinding) -> str:
    """Record a finding from the sandbox, and return what `forkbot finding` prints."""
    started = branch.own_entries.latest(ReviewStarted)
    if not started or started.prompt not in branch.path.sources or answer_of(branch, started):
        raise Problem("That works only during `!review`. Describe the defect in your answer.")
    finding = await _checked_finding(branch, started, report)
    if any(map(finding.repeats, started.known)):
        return (
            "An earlier review has reported that already, so it is left out. If this is another "
            "defect, report it on another of its lines."
        )
    places = {(each.path, each.line) for each in findings_of(branch, started.review)}
    replaces = (finding.path, finding.line) in places
    if len(places) >= MOST_FINDINGS and not replaces:
        raise Problem(f"A review has at most {MOST_FINDINGS} findings, so this one is left out.")
    branch.record(FindingReported(review=started.review, finding=finding))
    done = "Recorded, in place of your earlier finding on that line." if replaces else "Recorded."
    if finding.command:
        return f"{done} forkbot runs the command after your answer."
    return f"{done} It has no command, so it will be marked as not reproduced."


async def _checked_finding(
    branch: Branch, started: ReviewStarted, report: ReportFinding
) -> Finding:
    """Return a report as a finding, or raise a `Problem` that tells the agent what to mend."""
    text, command = report.text.strip(), report.command.strip()
    if not 0 < len(text) <= _LONGEST_TEXT:
        raise Problem(f"Say what goes wrong, in at most {_LONGEST_TEXT:,} characters.")
    if len(command) > _LONGEST_COMMAND:
        raise Problem(f"The command may have {_LONGEST_COMMAND:,} characters. Make it smaller.")
    path = normpath(report.path).removeprefix(f"{started.folder}/").removeprefix(f"{WORKSPACE}/")
    is_inside = path.split("/")[0] not in ("", "..")
    [content] = await _look(branch, started.commit, [path]) if is_inside else [None]
    if content is None:
        raise Problem(
            f"Commit {started.commit[:12]} has no file `{plain(path)}`. Name a file that it has, "
            "by its path from the repository's root."
        )
    lines = content.decode(errors="replace").removesuffix("\n").split("\n")
    if report.line < 1 or (report.line > len(lines) and len(content) < MAX_LOOK_BYTES):
        raise Problem(f"At commit {started.commit[:12]}, that file has lines 1 to {len(lines)}.")
    # Only the start of a huge file is read, so a line beyond that is known by its number.
    near = surroundings_of(lines, report.line) if report.line <= len(lines) else str(report.line)
    return Finding(path=path, line=report.line, text=text, command=command, surroundings=near)


async def _look(branch: Branch, commit: str, paths: list[str]) -> list[bytes | None]:
    """Return the start of each file of a commit, or None where it has none."""
    assert branch.base
    url = files.url_of(branch, branch.base)
    found = await branch.services.workspaces.look_in_commit(url, commit, paths)
    return [each if isinstance(each, bytes) else None for each in found]


# Reproduction


def judge_reproduction(head: CheckRun, base: CheckRun | None) -> Reproduction:
    """Return what a command's runs show. It has run on the base only if it failed at the head."""
    output = "\n".join(head.lines.splitlines()[-_OUTPUT_LINES:])
    if base is None:
        is_passed = head.outcome == "passed"
        return Reproduction(outcome="passed" if is_passed else "timed_out", output=output)
    # A host is not to blame if the command can pass without it.
    if {*head.hosts} - {*(base.hosts if base.outcome == "passed" else ())}:
        trouble = f"It was refused {paths_named(head.hosts)}."
        return Reproduction(outcome="needs_host", output=output, trouble=trouble)
    if base.outcome == "passed":
        return Reproduction(outcome="reproduced", output=output)
    if base.outcome == "timed_out":
        return Reproduction(outcome="not_run", output=output, trouble="The base ran out of time.")
    is_alike = is_same_failure(head.lines, base.lines)
    return Reproduction(outcome="fails_alike" if is_alike else "fails_on_both", output=output)


class _SourceEdited(Problem):
    """A command failed on other source files than those of the commit."""


class ReproductionRunner(CheckRunner):
    """Runs a finding's command. A failure does not count if the command has edited the source."""

    async def reproduce(self, started: ReviewStarted, place: str) -> Reproduction:
        """Run the command at the head and, if it fails, on the base. `place` names the finding."""
        try:
            _, head = await self.run(f"Reproducing {place}", started.head_files)
            base = None
            if head.outcome == "failed":
                _, base = await self.run(f"Trying {place} on the base", started.base_files)
        except Problem as problem:
            return Reproduction(
                outcome="edits_source" if isinstance(problem, _SourceEdited) else "not_run",
                trouble=self.branch.secrets.mask(str(problem)),
            )
        return judge_reproduction(head, base)

    async def _run_in(self, fork: Workspace, progress: CheckProgress) -> Printed:
        before = (await fork.snapshot(None)).tree
        printed = await super()._run_in(fork, progress)
        notes = fork.take_notes()  # they are not for the forge, so they must not join the output
        if printed.code:
            if any(note.startswith(_SETUP_NOTE) for note in notes):
                raise Problem("`setup` failed there, so the command may have lacked a package.")
            await self._require_same_source(fork, before)
        return printed

    async def _require_same_source(self, fork: Workspace, before: str) -> None:
        """Raise unless the commit's files are as they were. New files and tests may be written."""
        after = (await fork.snapshot(before)).tree
        if after == before:
            return
        diff, repo = await fork.diff(before, after), self.branch.repo
        if diff.upstream:
            raise _SourceEdited("It checks out another commit.")
        is_test = matcher((repo and repo.test_files) or USUAL_TEST_FILES)
        paths = [each.path for each in diff.files if not is_test(each.path)]
        contents = await _look(self.branch, fork.spec.start.commit, paths) if paths else []
        if edited := [path for path, old in zip(paths, contents, strict=True) if old is not None]:
            raise _SourceEdited(f"It edits {paths_named(edited)}.")
