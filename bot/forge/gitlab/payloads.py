"""The parts of GitLab's answers that forkbot reads."""

import re
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict

from bot.forge.gitlab.quick_actions import restore

Text = Annotated[str, BeforeValidator(lambda text: text or "")]
Markdown = Annotated[Text, AfterValidator(restore)]

# The author of a note comes without its `bot` field, but GitLab chooses these names itself.
_BOT = re.compile(r"(project|group)_\d+_bot|service_account_|(support-bot|alert-bot|GitLabDuo)$")


class Payload(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class User(Payload):
    id: int
    username: str

    @property
    def is_bot(self) -> bool:
        return bool(_BOT.match(self.username))


class Member(Payload):
    access_level: int
    state: str
    membership_state: str = "active"


class ProjectLink(Payload):
    id: int


class Project(Payload):
    id: int
    path_with_namespace: str
    default_branch: str | None = None
    archived: bool = False
    merge_requests_enabled: bool = True
    forked_from_project: ProjectLink | None = None


class Commit(Payload):
    id: str
    parent_ids: tuple[str, ...] | None = None


class Branch(Payload):
    commit: Commit


class Topic(Payload):
    iid: int
    web_url: str
    title: str
    description: Markdown = ""
    author: User
    created_at: AwareDatetime
    state: str
    labels: tuple[str, ...] = ()
    user_notes_count: int = 0
    confidential: bool = False


class Issue(Topic):
    moved_to_id: int | None = None


class Pipeline(Payload):
    id: int
    project_id: int
    sha: str
    ref: str
    status: str
    web_url: str
    created_at: AwareDatetime
    yaml_errors: Text = ""
    user: User | None = None


class DiffRefs(Payload):
    base_sha: str | None
    start_sha: str | None
    head_sha: str | None


class MergeRequest(Topic):
    source_branch: str
    target_branch: str
    source_project_id: int | None
    """None once the fork is deleted."""
    target_project_id: int
    sha: str | None
    draft: bool = False
    merge_status: str
    detailed_merge_status: str = ""
    merged_at: AwareDatetime | None = None
    closed_at: AwareDatetime | None = None
    merge_user: User | None = None
    closed_by: User | None = None
    # A list of merge requests lacks the rest.
    changes_count: Text = ""
    diff_refs: DiffRefs | None = None
    head_pipeline: Pipeline | None = None


class Diff(Payload):
    old_path: str
    new_path: str
    diff: Text
    new_file: bool
    renamed_file: bool
    deleted_file: bool


class LinePair(Payload):
    old_line: int | None = None
    new_line: int | None = None


class LineRange(Payload):
    start: LinePair | None = None


class Position(LinePair):
    head_sha: str | None = None
    old_path: Text = ""
    new_path: Text = ""
    line_range: LineRange | None = None


class Note(Payload):
    id: int
    body: Markdown
    author: User
    created_at: AwareDatetime
    updated_at: AwareDatetime
    system: bool
    internal: bool | None = None
    confidential: bool | None = None
    """The older name of `internal`."""
    position: Position | None = None

    @property
    def is_internal(self) -> bool:
        return bool(self.internal or self.confidential)


class Discussion(Payload):
    id: str
    notes: tuple[Note, ...]


class DraftNote(Payload):
    id: int
    note: Text
    line_code: str | None = None
    """None if the diff has no line at its position."""


class Label(Payload):
    name: str


class LabelEvent(Payload):
    id: int
    action: str
    created_at: AwareDatetime
    user: User | None = None
    label: Label | None = None


class Status(Payload):
    """A commit's status. GitLab lists its own jobs among those of outside services."""

    id: int
    name: str
    status: str
    allow_failure: bool = False
    created_at: AwareDatetime
    description: Text = ""
    target_url: Text = ""


class Job(Status):
    web_url: str
    failure_reason: Text = ""
    pipeline: Pipeline


class Bridge(Job):
    """A job that triggers another pipeline."""

    downstream_pipeline: Pipeline | None = None
