"""What the stand-in holds. Branches and commits are read from real bare repositories."""

import os
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from .diffs import File, changed_files

OWNER_OF_TOKEN = "forkbot-operator"
_ids = count(5_000_000_001)  # GitHub's ids have outgrown 32 bits


class Clock:
    """The real time, but never the same twice, so that times show the order of things."""

    def __init__(self):
        self.reset()

    def reset(self):
        self._ahead, self._last = timedelta(), datetime.now(UTC)

    def now(self):
        self._last = max(datetime.now(UTC) + self._ahead, self._last + timedelta(microseconds=1))
        return f"{self._last:%Y-%m-%dT%H:%M:%S.%fZ}"

    def let_pass(self, minutes):
        self._ahead += timedelta(minutes=minutes)


CLOCK = Clock()
now, let_pass = CLOCK.now, CLOCK.let_pass


@dataclass(eq=False, kw_only=True)
class Thing:
    id: int = field(default_factory=_ids.__next__)
    time: str = field(default_factory=now)
    edited_at: str | None = None


@dataclass(eq=False)
class Repo(Thing):
    name: str
    url: str
    folder: Path
    public: bool = False
    parent: "Repo | None" = None
    writable: bool = True  # by the token's account, as far as the API is concerned
    _merges: dict = field(default_factory=dict)

    @property
    def owner(self):
        return self.name.partition("/")[0]

    def git(self, *arguments, check=True):
        identity = ["-c", "user.name=GitHub", "-c", "user.email=noreply@example.com"]
        command = ["git", "--git-dir", self.folder, *identity, *arguments]
        env = {"PATH": os.environ["PATH"]}
        ran = subprocess.run(command, env=env, check=check, capture_output=True)
        return ran.stdout.decode(errors="replace").strip()

    def tip(self, branch):
        return self.git("show-ref", "--verify", "--hash", f"refs/heads/{branch}", check=False)

    def merges_cleanly(self, *commits):
        if commits not in self._merges:
            merged = self.git("merge-tree", "--write-tree", "--no-messages", *commits, check=False)
            self._merges[commits] = "\n" not in merged  # the files in conflict follow the tree
        return self._merges[commits]

    @property
    def default_branch(self):
        return (self.folder / "HEAD").read_text().strip().removeprefix("ref: refs/heads/")


@dataclass(eq=False)
class Comment(Thing):
    author: str | None
    text: str
    hidden: bool = False
    path: str | None = None
    line: int | None = None
    hunk: str = "@@ -1 +1 @@"
    answers: "Comment | None" = None
    is_outdated: bool = False


@dataclass(eq=False)
class Review(Thing):
    author: str
    text: str
    state: str
    lines: list[Comment]
    commit: str


@dataclass(eq=False)
class Event(Thing):
    kind: str
    actor: str
    label: str | None = None


@dataclass(eq=False)
class Issue(Thing):
    repo: Repo
    number: int
    title: str
    body: str | None
    author: str | None
    labels: tuple[str, ...] = ()
    comments: list[Comment] = field(default_factory=list)
    state: str = "open"
    """Or closed, or merged."""
    ended_at: str | None = None
    ended_by: str | None = None
    moved_to: "Issue | None" = None
    events: list[Event] = field(default_factory=list)
    updated_at: str = field(default_factory=now)

    def add_comment(self, comment):
        self.comments.append(comment)
        self.updated_at = now()
        return comment

    def add_event(self, kind, actor, label=None):
        self.events.append(Event(kind, actor, label))
        self.updated_at = now()

    @property
    def url(self):
        return f"{self.repo.url}/issues/{self.number}"


@dataclass(eq=False, kw_only=True)
class Pull(Issue):
    head_repo: Repo
    head: str
    base: str
    base_commit: str
    draft: bool = False
    reviewed_at: str = ""
    """A review is reported to leave the issue's `updated_at` alone, and a reply the pull's too."""
    commit: str = ""
    files: list[File] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)

    @property
    def url(self):
        return f"{self.repo.url}/pull/{self.number}"

    @property
    def lines(self):
        return [line for review in self.reviews for line in review.lines]

    @property
    def is_mergeable(self):
        if self.state != "open":
            return None
        return self.repo.merges_cleanly(self.repo.tip(self.base), self.commit)

    def files_at(self, commit):
        return changed_files(self.repo, f"refs/heads/{self.base}...{commit}")

    def add_review(self, author, text, state, lines, commit=None):
        for line in lines:
            hunks = (file.hunk_to(line.line) for file in self.files if file.path == line.path)
            line.hunk = next(hunks, None) or line.hunk
        self.reviews.append(review := Review(author, text, state, lines, commit or self.commit))
        if not (lines and lines[0].answers):
            self.reviewed_at = now()
        return review

    def add_reply(self, first, author, text):
        """GitHub puts each reply in a review of its own."""
        place = {"path": first.path, "line": first.line, "is_outdated": first.is_outdated}
        reply = Comment(author, text, hunk=first.hunk, answers=first, **place)
        return self.add_review(author, "", "COMMENTED", [reply])

    def follow(self):
        """Catch up with pushes to the branch."""
        tip = self.head_repo.tip(self.head) if self.state == "open" else ""
        if tip and tip != self.commit:
            self.commit, ref = tip, f"refs/pull/{self.number}/head"
            if self.head_repo is not self.repo:
                self.repo.git("fetch", self.head_repo.folder, tip)
            self.repo.git("update-ref", ref, tip)
            before, self.files, self.updated_at = self.files, self.files_at(tip), now()
            changed = {file.path for file in before if file not in self.files}
            for line in self.lines:
                line.is_outdated |= line.path in changed
        return self


@dataclass(eq=False)
class Environment(Thing):
    name: str
    reviewers: tuple[str, ...]
    wait_timer: int


@dataclass(eq=False)
class Check(Thing):
    """A job of a run, or without one the check of another app."""

    repo: Repo
    commit: str
    name: str
    conclusion: str | None
    log: str | None
    """None once it has expired."""
    run: "Run | None" = None
    attempt: int = 1
    errors: tuple[str, ...] = ()
    """Its annotations of the level `failure`."""
    environment: "Environment | None" = None
    """One whose protection rules it waits for."""

    @property
    def status(self):
        return "completed" if self.conclusion else "waiting" if self.environment else "in_progress"

    @property
    def url(self):
        if self.run:
            return f"{self.run.url}/job/{self.id}"
        return f"{self.repo.url}/runs/{self.id}"


@dataclass(eq=False)
class Run(Thing):
    repo: Repo
    commit: str
    branch: str
    name: str
    jobs: list[Check] = field(default_factory=list)
    attempt: int = 1
    ending: str | None = None
    """Its conclusion, where that does not follow from its jobs."""

    @property
    def url(self):
        return f"{self.repo.url}/actions/runs/{self.id}"

    def jobs_of(self, attempt):
        return [job for job in self.jobs if job.attempt == attempt]

    def conclusion(self, attempt):
        ends = {job.conclusion for job in self.jobs_of(attempt)} or {"startup_failure"}
        worst_first = [None, "startup_failure", "failure", "timed_out", "cancelled"]
        return self.ending or next((end for end in worst_first if end in ends), "success")

    def status(self, attempt):
        statuses = {job.status for job in self.jobs_of(attempt)}
        return next((each for each in ("in_progress", "waiting") if each in statuses), "completed")


@dataclass(eq=False)
class Status(Thing):
    commit: str
    context: str
    state: str
    description: str
