"""What the stand-in holds, named as in GitLab's app/models."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from hashlib import sha1
from itertools import count

from ..github.world import Repo

GUEST, REPORTER, DEVELOPER = 10, 20, 30
DRAFT = re.compile(r"\A(\[draft\]|\(draft\)|draft:)+\s*", re.I)
_IDS = count(1000)
_PLAIN_PATHS = ("-c", "core.quotePath=false")


def now():
    return datetime.now(UTC)


@cache
def user_id(login):
    return next(_IDS)


@dataclass(eq=False, kw_only=True)
class Record:
    id: int = field(default_factory=lambda: next(_IDS))
    created_at: datetime = field(default_factory=now)


@dataclass(eq=False)
class Project(Record):
    path: str
    url: str
    repo: Repo
    members: dict[str, int]
    is_public: bool = False
    parent: "Project | None" = None
    old_paths: list[str] = field(default_factory=list)
    has_issues: bool = True
    shows_jobs: bool = True
    is_archived: bool = False

    @property
    def origin(self):
        return self.parent.origin if self.parent else self


@dataclass(eq=False)
class Note(Record):
    author: str
    body: str
    system: bool = False
    internal: bool = False
    position: dict | None = None
    discussion: str = field(default_factory=lambda: sha1(b"%d" % next(_IDS)).hexdigest())
    updated_at: datetime | None = None


@dataclass(eq=False)
class LabelEvent(Record):
    user: str
    name: str


@dataclass(eq=False)
class Issue(Record):
    project: Project
    iid: int
    title: str
    description: str | None
    author: str
    state: str = "opened"
    confidential: bool = False
    notes: list[Note] = field(default_factory=list)
    label_events: list[LabelEvent] = field(default_factory=list)
    updated_at: datetime = field(default_factory=now)
    ended_at: datetime | None = None
    ended_by: str | None = None

    KIND = "issues"

    @property
    def url(self):
        return f"{self.project.url}/-/{self.KIND}/{self.iid}"

    def add_note(self, note):
        self.notes.append(note)
        if now() - self.updated_at > timedelta(minutes=1):  # ThrottledTouch
            self.updated_at = now()
        return note

    def add_label(self, user, name):
        self.label_events.append(LabelEvent(user, name))
        self.updated_at = now()

    def end(self, state, by):
        self.state, self.ended_by = state, by
        self.ended_at = self.updated_at = now()
        self.add_note(Note(by, state, system=True))


@dataclass(frozen=True)
class Diff:
    old_path: str
    new_path: str
    status: str
    text: str

    def lines(self):
        """Yield the (old, new) numbers of each line. One that is on one side only has a None."""
        old = new = 0
        for line in self.text.split("\n"):
            if hunk := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
                old, new = map(int, hunk.groups())
            elif line[:1] in (" ", "+", "-"):
                yield (None if line[0] == "+" else old, None if line[0] == "-" else new)
                old, new = old + (line[0] != "+"), new + (line[0] != "-")


@dataclass(eq=False, kw_only=True)
class MergeRequest(Issue):
    source: Project
    source_branch: str
    target_branch: str
    sha: str = ""
    diff_refs: dict = field(default_factory=dict)
    diffs: list[Diff] = field(default_factory=list)
    drafts: list[Note] = field(default_factory=list)
    head_pipeline: "Pipeline | None" = None
    is_prepared: bool = True

    KIND = "merge_requests"

    def refresh(self):
        """Follow a push, as MergeRequests::RefreshService does."""
        tip = self.state == "opened" and self.source.repo.tip(self.source_branch)
        if not tip or tip == self.sha:
            return self
        git, ref = self.project.repo.git, f"refs/merge-requests/{self.iid}/head"
        if self.source is self.project:
            git("update-ref", ref, tip)
        else:
            git("fetch", "-q", self.source.repo.folder, f"+refs/heads/{self.source_branch}:{ref}")
        start, earlier = self.project.repo.tip(self.target_branch), self.sha
        base = git("merge-base", start, tip)
        self.diff_refs = {"base_sha": base, "head_sha": tip, "start_sha": start}
        self.diffs = _diffs(git(*_PLAIN_PATHS, "diff", "-M", "--no-color", base, tip, "--"))
        self.sha, self.updated_at = tip, now()
        if earlier:
            changed = git(*_PLAIN_PATHS, "diff", "--name-only", earlier, tip, "--").split("\n")
            # GitLab traces single lines. Here a note is outdated once its file has changed.
            for at in (note.position for note in self.notes if note.position):
                if at["head_sha"] == earlier and at["new_path"] not in changed:
                    at.update(self.diff_refs)
            self.add_note(Note(self.author, "added 1 commit", system=True))
        return self

    def line_code(self, position):
        """Return None for a position that is not exactly that of a line of the diff."""
        if any(position[key] != sha for key, sha in self.diff_refs.items()):
            return None
        lines = position.get("old_line"), position.get("new_line")
        paths = position.get("old_path"), position.get("new_path")
        for diff in self.diffs:
            if (diff.old_path, diff.new_path) == paths and lines in diff.lines():
                return f"{sha1(diff.new_path.encode()).hexdigest()}_{lines[0] or 0}_{lines[1] or 0}"
        return None

    def merge(self, by):
        git, target = self.refresh().project.repo.git, f"refs/heads/{self.target_branch}"
        tree = git("merge-tree", "--write-tree", target, self.sha)
        merged = git("commit-tree", tree, "-p", target, "-p", self.sha, "-m", f"Merge !{self.iid}")
        git("update-ref", target, merged)
        self.end("merged", by)


@dataclass(eq=False)
class Job(Record):
    pipeline: "Pipeline"
    name: str
    status: str
    kind: str = "build"
    """Or `bridge`, or `generic` for an outside service's status."""
    log: str = ""
    allow_failure: bool = False
    failure_reason: str | None = None
    description: str | None = None
    downstream: "Pipeline | None" = None


@dataclass(eq=False)
class Pipeline(Record):
    project: Project
    sha: str
    ref: str
    jobs: list[Job] = field(default_factory=list)
    yaml_errors: str | None = None

    @property
    def url(self):
        return f"{self.project.url}/-/pipelines/{self.id}"

    @property
    def latest(self):
        """The jobs that were not retried."""
        return list({job.name: job for job in self.jobs}.values())

    @property
    def status(self):
        found = {job.status for job in self.latest if not job.allow_failure}
        order = ("running", "pending", "manual", "failed", "canceled")
        return "failed" if self.yaml_errors else next((s for s in order if s in found), "success")

    def add(self, name, status, **details):
        self.jobs.append(job := Job(self, name, status, **details))
        return job


def _diffs(output):
    diffs = []
    for part in re.split(r"^diff --git ", output, flags=re.M)[1:]:
        header, found, hunks = part.partition("\n@@")
        old, new = re.match(r"a/(.*) b/(.*)", header).groups()
        status = re.search(r"^(new file|deleted file|rename)|\Z", header, re.M)[0]
        diffs.append(Diff(old, new, status, f"@@{hunks.rstrip(chr(10))}\n" if found else ""))
    return diffs
