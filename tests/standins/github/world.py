"""What the stand-in holds. Branches and commits are read from real bare repositories."""

import os
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

OWNER_OF_TOKEN = "forkbot-operator"
_ids, _seconds = count(5_000_000_001), count()  # GitHub's ids have outgrown 32 bits


def now():
    """Return a time that is never the same twice, so that times show the order of things."""
    moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=next(_seconds))
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def let_pass(minutes):
    for _ in range(minutes * 60):
        next(_seconds)


@dataclass(eq=False, kw_only=True)
class Thing:
    id: int = field(default_factory=_ids.__next__)
    time: str = field(default_factory=now)


@dataclass(eq=False)
class Repo(Thing):
    name: str
    url: str
    folder: Path
    public: bool = False
    parent: "Repo | None" = None
    writable: bool = True  # by the token's account, as far as the API is concerned

    @property
    def owner(self):
        return self.name.partition("/")[0]

    def git(self, *arguments, check=True):
        identity = ["-c", "user.name=GitHub", "-c", "user.email=noreply@example.com"]
        command = ["git", "--git-dir", self.folder, *identity, *arguments]
        env = {"PATH": os.environ["PATH"]}
        ran = subprocess.run(command, env=env, check=check, capture_output=True, text=True)
        return ran.stdout.strip()

    def tip(self, branch):
        return self.git("show-ref", "--verify", "--hash", f"refs/heads/{branch}", check=False)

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


@dataclass(eq=False)
class Review(Thing):
    author: str
    text: str
    state: str
    lines: list[Comment]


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
    commit: str = ""
    files: list[tuple[str, int, int]] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)

    @property
    def url(self):
        return f"{self.repo.url}/pull/{self.number}"

    def follow(self):
        """Catch up with pushes to the branch."""
        tip = self.head_repo.tip(self.head) if self.state == "open" else ""
        if tip and tip != self.commit:
            self.commit, ref = tip, f"refs/pull/{self.number}/head"
            if self.head_repo is not self.repo:
                self.repo.git("fetch", self.head_repo.folder, tip)
            self.repo.git("update-ref", ref, tip)
            changes = self.repo.git("diff", "--numstat", f"refs/heads/{self.base}...{tip}")
            rows = (line.split("\t") for line in changes.splitlines())
            self.files = [(path, _lines(added), _lines(gone)) for added, gone, path in rows]
        return self


def _lines(number):
    return 0 if number == "-" else int(number)  # a binary file has none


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
