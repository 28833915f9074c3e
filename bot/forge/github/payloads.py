"""The parts of GitHub's responses that forkbot reads.

Many fields have defaults, because Enterprise Server leaves some out.
"""

from datetime import datetime
from typing import Annotated, Generic, TypeVar

from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

T = TypeVar("T")


class Payload(BaseModel):
    """The base of every response model. It ignores the fields that it does not declare."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class GitHubUser(Payload):
    login: str = "ghost"  # GitHub's name for a deleted account
    type: str = "User"

    @property
    def is_bot(self) -> bool:
        return self.type == "Bot"


_Text = Annotated[str, BeforeValidator(lambda text: text or "")]
_Author = Annotated[GitHubUser, BeforeValidator(lambda user: user or {})]


class ListPage(Payload, Generic[T]):
    """One page of a list, which GitHub sends either bare or under a key of an object."""

    items: list[T]

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, data: object) -> object:
        if isinstance(data, dict):
            keys = ("check_runs", "workflow_runs", "jobs", "statuses")
            data = next((data[key] for key in keys if key in data), None)
        return {"items": data}


class FieldError(Payload):
    """One entry of an error's `errors`."""

    message: _Text = ""
    field: _Text = ""
    code: _Text = ""

    def __str__(self) -> str:
        return self.message or f"`{self.field}` is {self.code.replace('_field', '')}"


class ErrorBody(Payload):
    """The body of a failed response."""

    message: _Text = ""
    errors: list[FieldError | str] | str = []

    def __str__(self) -> str:
        details = self.errors if isinstance(self.errors, str) else "; ".join(map(str, self.errors))
        return f"{self.message}: {details}" if details else self.message


class GraphQlError(Payload):
    type: _Text = ""
    message: _Text = ""

    def __str__(self) -> str:
        return " ".join(self.message.split())[:500].rstrip(".")


class GraphQlReply(Payload):
    """The GraphQL API reports most failures here, under the status 200."""

    errors: list[GraphQlError] = []


class EditedText(Payload):
    id: str
    last_edited_at: datetime | None = Field(alias="lastEditedAt")


class LastEdits(GraphQlReply):
    texts: list[EditedText | None] = Field([], validation_alias=AliasPath("data", "nodes"))


class Posted(Payload):
    """A comment or a review that was just made."""

    html_url: str


class RepositoryName(Payload):
    """A repository as other objects refer to it."""

    full_name: str


class RepositoryPermissions(Payload):
    """What the token's account may do. An app has no account, so both are false for it."""

    pull: bool = False
    push: bool = False


class RepositoryDetails(RepositoryName):
    default_branch: str
    permissions: RepositoryPermissions = Field(default_factory=RepositoryPermissions)
    source: RepositoryName | None = None
    """For a fork, the repository at the root of its network."""


class TokenAccount(Payload):
    """The account that the token belongs to."""

    id: int
    login: str


class CollaboratorPermission(Payload):
    permission: str


class IssueLabel(Payload):
    name: _Text = ""


class IssueOrPull(Payload):
    """What an issue and a pull request have in common."""

    node_id: str
    number: int
    html_url: str
    title: str
    body: _Text = ""
    state: str
    user: _Author
    labels: list[IssueLabel | str]
    created_at: datetime
    updated_at: datetime
    closed_at: datetime | None
    comments: int = 0

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(label if isinstance(label, str) else label.name for label in self.labels)


class Issue(IssueOrPull):
    state_reason: _Text = ""
    closed_by: GitHubUser | None = None
    pull_request: Payload | None = None


class IssueEvent(Payload):
    """A change to an issue or a pull request, such as a new label."""

    id: int
    event: str
    actor: _Author
    created_at: datetime
    issue: Issue | None = None
    label: IssueLabel | None = None

    @property
    def updated_at(self) -> datetime:
        return self.created_at


class PullBranch(Payload):
    """The head or the base of a pull request."""

    ref: str
    sha: str
    repo: RepositoryName | None
    """None once a fork is deleted."""


class PullDetails(IssueOrPull):
    draft: bool = False
    head: PullBranch
    base: PullBranch
    merged_at: datetime | None
    merged_by: GitHubUser | None = None
    changed_files: int | None = None
    mergeable: bool | None = None


class PullFile(Payload):
    """A file that a pull request changes."""

    filename: str
    status: str
    additions: int
    deletions: int
    previous_filename: str | None = None
    patch: _Text = ""


class IssueComment(Payload):
    """A comment under an issue or a pull request."""

    id: int
    node_id: str
    html_url: str
    user: _Author
    body: _Text = ""
    created_at: datetime
    updated_at: datetime
    minimized: Payload | None = None


class LineComment(IssueComment):
    """A review's comment on a line or a file."""

    pull_request_review_id: int | None
    path: str
    start_line: int | None = None
    line: int | None = None
    original_line: int | None = None
    side: _Text = ""
    diff_hunk: _Text = ""
    in_reply_to_id: int | None = None


class ReviewDetails(Payload):
    id: int
    node_id: str
    html_url: str
    user: _Author
    body: _Text
    state: str
    submitted_at: datetime | None = None


class CheckOutput(Payload):
    title: _Text = ""
    summary: _Text = ""
    text: _Text = ""


class CheckApp(Payload):
    slug: _Text = ""


class CiResult(Payload):
    """What a workflow run, a job and a check run have in common."""

    id: int
    name: _Text = ""
    html_url: _Text
    head_sha: str
    status: _Text
    conclusion: _Text

    @property
    def result(self) -> str:
        return self.conclusion or self.status

    @property
    def failed(self) -> bool:
        return self.conclusion in ("failure", "timed_out", "startup_failure")


class WorkflowJob(CiResult):
    started_at: datetime | None
    completed_at: datetime | None


class CheckRun(WorkflowJob):
    """A check. Each job of Actions has one with the same id, and other apps make their own."""

    app: CheckApp | None
    output: CheckOutput

    @property
    def is_from_actions(self) -> bool:
        return self.app is not None and self.app.slug == "github-actions"


class CheckAnnotation(Payload):
    annotation_level: _Text
    message: _Text


class WorkflowRun(CiResult):
    head_branch: _Text
    workflow_id: int
    run_attempt: int = 1
    actor: GitHubUser | None = None
    created_at: datetime
    updated_at: datetime


class DeploymentEnvironment(Payload):
    name: _Text = ""


class PendingDeployment(Payload):
    """A deployment that an environment's protection rules hold up."""

    environment: DeploymentEnvironment
    wait_timer: int
    """In minutes."""
    reviewers: list[Payload]


class CommitStatus(Payload):
    id: int
    state: str
    context: str
    description: _Text
    target_url: _Text
