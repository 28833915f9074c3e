"""The parts of GitHub's answers that forkbot reads. Enterprise Server leaves some fields out.

What people see of the markdown on GitHub.

Long text, cut to a number of characters.
"""

from datetime import datetime
from itertools import accumulate
from typing import Annotated, Generic, TypeVar

from markdown_it import MarkdownIt
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

T = TypeVar("T")


class Payload(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class User(Payload):
    login: str = "ghost"  # GitHub's name for a deleted account
    type: str = "User"


Text = Annotated[str, BeforeValidator(lambda text: text or "")]
Author = Annotated[User, BeforeValidator(lambda user: user or {})]


class Page(Payload, Generic[T]):
    items: list[T]

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, data: object) -> object:
        if isinstance(data, dict):
            keys = ("check_runs", "workflow_runs", "jobs", "statuses")
            data = next((data[key] for key in keys if key in data), None)
        return {"items": data}


class Fault(Payload):
    message: Text = ""
    field: Text = ""
    code: Text = ""

    def __str__(self) -> str:
        return self.message or f"`{self.field}` is {self.code.replace('_field', '')}"


class Complaint(Payload):
    message: Text = ""
    errors: list[Fault | str] | str = []

    def __str__(self) -> str:
        faults = self.errors if isinstance(self.errors, str) else "; ".join(map(str, self.errors))
        return f"{self.message}: {faults}" if faults else self.message


class Repository(Payload):
    full_name: str


class Rights(Payload):
    """Those of the token's account. An app has no account, and is given none of them."""

    pull: bool = False
    push: bool = False


class RepositoryDetails(Repository):
    default_branch: str
    permissions: Rights = Field(default_factory=Rights)
    source: Repository | None = None
    """Of a fork, the root of its network."""


class Account(Payload):
    id: int
    login: str


class Permission(Payload):
    permission: str


class Label(Payload):
    name: Text = ""


class Topic(Payload):
    """What an issue and a pull request have in common."""

    number: int
    html_url: str
    title: str
    body: Text = ""
    state: str
    user: Author
    labels: list[Label | str]
    created_at: datetime
    closed_at: datetime | None
    comments: int = 0


class Issue(Topic):
    state_reason: Text = ""
    closed_by: User | None = None
    pull_request: Payload | None = None


class Tip(Payload):
    ref: str
    sha: str
    repo: Repository | None
    """None once a fork is deleted."""


class Pull(Topic):
    draft: bool = False
    head: Tip
    base: Tip
    merged_at: datetime | None
    merged_by: User | None = None
    changed_files: int = 0


class File(Payload):
    filename: str
    status: str
    additions: int
    deletions: int


class Comment(Payload):
    id: int
    html_url: str
    user: Author
    body: Text = ""
    created_at: datetime
    minimized: Payload | None = None


class LineComment(Comment):
    pull_request_review_id: int | None
    path: str
    start_line: int | None = None
    line: int | None = None
    original_line: int | None = None
    side: Text = ""


class Review(Payload):
    id: int
    html_url: str
    user: Author
    body: Text
    state: str
    submitted_at: datetime | None = None


class Output(Payload):
    title: Text = ""
    summary: Text = ""
    text: Text = ""


class App(Payload):
    slug: Text = ""


class Outcome(Payload):
    id: int
    name: Text = ""
    html_url: Text
    head_sha: str
    status: Text
    conclusion: Text

    @property
    def result(self) -> str:
        return self.conclusion or self.status

    @property
    def failed(self) -> bool:
        return self.conclusion in ("failure", "timed_out", "startup_failure")


class Job(Outcome):
    started_at: datetime | None
    completed_at: datetime | None


class CheckRun(Job):
    app: App | None
    output: Output

    @property
    def is_of_actions(self) -> bool:
        return self.app is not None and self.app.slug == "github-actions"


class Annotation(Payload):
    annotation_level: Text
    message: Text


class Run(Outcome):
    head_branch: Text
    workflow_id: int
    run_attempt: int = 1
    actor: User | None = None
    created_at: datetime
    updated_at: datetime


class Environment(Payload):
    name: Text = ""


class Deployment(Payload):
    """One that an environment's protection rules hold up."""

    environment: Environment
    wait_timer: int
    """In minutes."""
    reviewers: list[Payload]


class Status(Payload):
    id: int
    state: str
    context: str
    description: Text
    target_url: Text


def visible(markdown: str) -> str:
    """Without HTML comments, where words for a model could hide. In a code block they show."""
    text = markdown.replace("\r\n", "\n").replace("\r", "\n")
    if "<!--" not in text:
        return text.strip()
    starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    blocks = [
        (token.type, range(starts[token.map[0]], starts[token.map[1]]))
        for token in MarkdownIt().disable("inline").parse(text)
        if token.map and token.type in ("fence", "code_block", "html_block")
    ]
    kept, position = [], 0
    while (opening := text.find("<!--", position)) >= 0:
        block = next((kind for kind, span in blocks if opening in span), "text")
        closing = text.find("-->", opening + 2)
        if block == "html_block" or (block == "text" and closing >= 0):
            kept.append(text[position:opening])
            position = closing + 3 if closing >= 0 else len(text)
        else:
            kept.append(text[position : opening + 4])
            position = opening + 4
    return "".join([*kept, text[position:]]).strip()


_GAP = "\n[…]\n"


def shortened(text: str, limit: int) -> str:
    """The middle goes, since a trace ends in its error and a description in its credits."""
    if len(text) <= limit:
        return text
    end = limit // 4
    return text[: limit - end - len(_GAP)] + _GAP + text[-end:]


def last_lines(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return text[-limit - 1 :].partition("\n")[2] or text[-limit:]
