"""The parts of Gitea's responses that forkbot reads. An empty list often comes as null."""

from datetime import datetime
from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict

T = TypeVar("T")

WRITE_LEVELS = ("write", "admin", "owner")
_ACTIONS_USER = -2


class Payload(BaseModel):
    """The base of every response model. It ignores the fields that it does not declare."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class GiteaUser(Payload):
    id: int = -1
    login: str = "Ghost"  # Gitea's name for a deleted account

    @property
    def is_bot(self) -> bool:
        """Whether it is Actions. The API shows no other account to be a bot."""
        return self.id == _ACTIONS_USER


_Author = Annotated[GiteaUser, BeforeValidator(lambda user: user or {})]
_List = Annotated[list[T], BeforeValidator(lambda items: items or [])]


class RepositoryName(Payload):
    full_name: str


class RepositoryRights(Payload):
    push: bool = False


class GiteaRepository(RepositoryName):
    default_branch: str
    has_pull_requests: bool
    permissions: RepositoryRights
    parent: RepositoryName | None = None


class Permission(Payload):
    permission: str


class GiteaTeam(Permission):
    id: int
    name: str
    units_map: dict[str, str] | None = None

    @property
    def writes_code(self) -> bool:
        is_admin = self.permission in ("admin", "owner")
        return is_admin or (self.units_map or {}).get("repo.code") in WRITE_LEVELS


class GiteaLabel(Payload):
    name: str


class Written(Payload):
    """Anything that has an author and a text."""

    id: int
    html_url: str
    user: _Author
    body: str
    created_at: datetime
    updated_at: datetime


class GiteaTopic(Written):
    """An issue or a pull request."""

    number: int
    title: str
    state: str
    labels: _List[GiteaLabel]
    comments: int = 0
    closed_at: datetime | None = None
    pull_request: Payload | None = None
    """Set if a pull request was read as an issue."""


class PullSide(Payload):
    """The head or the base of a pull request."""

    label: str
    """The branch's name, also after its deletion. It is empty for the head of an AGit request."""
    ref: str
    sha: str
    repo: RepositoryName | None = None


class GiteaPull(GiteaTopic):
    draft: bool = False
    head: PullSide
    base: PullSide
    merge_base: str
    mergeable: bool
    merged: bool
    merged_at: datetime | None = None
    merged_by: GiteaUser | None = None
    changed_files: int | None = None


class GiteaFile(Payload):
    filename: str
    previous_filename: str = ""
    status: str
    additions: int
    deletions: int


class CommitFile(Payload):
    status: str
    """A file that was renamed is listed twice, as `removed` and as `added`."""


class GiteaCommit(Payload):
    files: _List[CommitFile]


class TimelineEntry(Written):
    type: str
    label: GiteaLabel | None = None
    review_id: int = 0


class GiteaReview(Payload):
    id: int
    html_url: str
    user: _Author
    body: str
    state: str
    dismissed: bool = False
    commit_id: str
    comments_count: int
    submitted_at: datetime
    """In truth when it was begun."""


class ReviewComment(Written):
    path: str
    position: int
    """The line in the new file, or else 0."""
    original_position: int
    """The line in the old file, or else 0."""
    diff_hunk: str


class Posted(Payload):
    html_url: str


class GiteaStatus(Payload):
    id: int
    status: str
    context: str
    description: str
    target_url: str


class ActionsResult(Payload):
    """What a run and a job of Actions have in common."""

    id: int
    html_url: str
    head_sha: str = ""
    status: str
    conclusion: str = ""
    started_at: datetime | None = None


class ActionsRun(ActionsResult):
    display_title: str = ""
    head_branch: str = ""
    actor: GiteaUser | None = None


class ActionsJob(ActionsResult):
    name: str


class RunPage(Payload):
    workflow_runs: _List[ActionsRun]


class JobPage(Payload):
    jobs: _List[ActionsJob]
    total_count: int
